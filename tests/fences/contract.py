"""What every fence must do. A `resource` fixture says which fence, where, and how to see its writes."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

import pytest

from chaos.clock import until
from tests.effects.workers import write_through
from worker_sdk import NotPerformed, Permit
from worker_sdk._threads import on_thread
from worker_sdk.fences import Fenced


class Resource(NamedTuple):
    kind: str
    where: str
    writes: Callable[[], list[int]]

    def write(self, token, key, fence_key="account é"):
        return on_thread(lambda: write_through(self.kind, self.where, Permit(key, token, fence_key, "run", None, 1)))


class FenceContract:
    async def test_a_stale_token_is_refused_and_a_duplicate_replayed(self, resource):
        big = 1_800_000_000_000_001  # As after a restore.
        first = await resource.write(big, "a")
        assert await resource.write(big + 1, "a") == first
        for key in "ab":
            with pytest.raises(Fenced):
                await resource.write(big, key)
        await resource.write(big + 1, "b")
        await resource.write(1, "c", fence_key="another")
        assert resource.writes() == [big, big + 1, 1]

    async def test_concurrent_duplicates_write_once(self, resource):
        await asyncio.gather(*(resource.write(5, "a") for _ in range(6)), return_exceptions=True)
        assert resource.writes() == [5]

    async def test_a_worker_frozen_after_its_last_check_is_stopped(self, resource, stage, client):
        frozen = stage.worker("frozen", "tests.effects.workers:worker", lease_ttl_s=1.5)
        await client.enqueue("fenced", [resource.kind, resource.where], id="job")
        await until(frozen.is_frozen)
        stage.worker("replacement", "tests.effects.workers:worker")
        run = await client.wait("job")
        frozen.thaw()
        [refusal] = await until(lambda: stage.provider.entries("fenced"))
        assert (run.state, refusal.worker, resource.writes()) == ("SUCCEEDED", "frozen", [run.token])


class SqlFenceContract(FenceContract):
    def test_a_failed_write_leaves_no_trace_and_old_keys_can_be_pruned(self, resource, fence):
        def permit(token):
            return Permit("a", token, "k", "run", None, 1)

        def write(db):
            return db.execute("INSERT INTO writes VALUES (7)").rowcount

        with pytest.raises(NotPerformed, match="ZeroDivisionError"):
            fence.run(permit(9), lambda db: write(db) / 0)
        fence.run(permit(5), write)
        fence.prune(older_than=3600)
        fence.run(permit(5), write)
        assert resource.writes() == [7]
        fence.prune(older_than=0)
        fence.run(permit(4), write)
        assert resource.writes() == [7, 7]

    def test_parts_are_written_once_each_until_their_key_is_released(self, resource, fence):
        def write(value, part):
            permit = Permit("a", 5, "k", "run", None, 1)
            fence.run(permit, lambda db: db.execute(f"INSERT INTO writes VALUES ({value})").rowcount, part=part)

        for value, part in enumerate(["debit", "credit", "debit"]):
            write(value, part)
        fence.release("a")
        write(9, "debit")
        assert resource.writes() == [0, 1, 9]

    async def test_a_lease_fences_without_deduplicating(self, resource, fence, client):
        async with client.lease("profile") as old:
            pass
        async with client.lease("profile") as new:
            for _ in range(2):
                fence.run(new, lambda db: db.execute("INSERT INTO writes VALUES (1)"))
        with pytest.raises(Fenced):
            fence.run(old, lambda db: db.execute("INSERT INTO writes VALUES (2)"))
        assert resource.writes() == [1, 1]
