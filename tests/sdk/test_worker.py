"""The SDK against a real authority."""

import asyncio
import contextlib
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime

import pytest

from chaos.clock import until
from chaos.processes import free_port
from tests.helpers import cli, listed, reaches
from worker_sdk import (
    Client,
    DoNotRetry,
    InvalidRequest,
    NotFound,
    NotPerformed,
    Retry,
    RunExpired,
    SyncClient,
    Unavailable,
    Worker,
)

QUICKLY = Retry(max_attempts=3, base_delay=0.01)


@pytest.fixture
def worker(stage, client):
    return Worker(stage.address)


async def outcome(client, worker, handler, payload=None, **options):
    worker.handler("job")(handler)
    async with worker:
        return await client.wait((await client.enqueue("job", payload, **{"retry": QUICKLY} | options)).run_id)


async def test_an_async_handler_gets_its_run_and_a_permit(client, worker):
    async def handler(run):
        permit = await run.effect("e", lambda p: [p.run_id, p.token, p.fence_key, p.authority_version])
        return [run.payload, run.attempt, run.token, permit]

    run = await outcome(client, worker, handler, {"é": 1}, id="one")
    assert run.result == [{"é": 1}, 1, run.token, ["one", run.token, "one", 1]]
    assert run.clock.source == "ntp"
    assert run.not_before <= run.claimed_at <= run.finished_at


async def test_a_plain_handler_runs_on_a_thread_without_awaits(client, worker):
    def handler(run):
        return [
            threading.current_thread() is threading.main_thread(),
            run.effect("e", lambda p: 7),
            run.client.get_run(run.id).state,
        ]

    assert (await outcome(client, worker, handler)).result == [False, 7, "RUNNING"]


async def test_a_failure_is_retried_and_replays_its_finished_effect(client, worker):
    sent = []

    async def handler(run):
        receipt = await run.effect("email", lambda permit: sent.append(permit) or "receipt")
        raise ValueError(f"{receipt} {run.attempt}")

    run = await outcome(client, worker, handler)
    assert (run.state, run.error, len(sent)) == ("FAILED", "ValueError: receipt 3", 1)
    tokens = [claim.token for claim in run.claims]
    assert tokens == sorted(set(tokens))


async def test_an_effect_that_was_not_performed_is_tried_again_under_the_same_key(client, worker):
    keys = []

    async def send(permit):
        keys.append(permit.idempotency_key)
        if len(keys) == 1:
            raise NotPerformed("429")

    async def handler(run):
        await run.effect("email", send)

    assert (await outcome(client, worker, handler)).state == "SUCCEEDED"
    assert keys == [keys[0]] * 2


async def test_an_unknown_outcome_leaves_the_run_in_doubt(client, worker):
    calls = []

    async def handler(run):
        await run.effect("email", lambda permit: calls.append(1) or 1 / 0)

    run = await outcome(client, worker, handler)
    assert (run.state, calls) == ("IN_DOUBT", [1])
    assert "ZeroDivisionError" in run.error


async def test_an_expired_run_does_not_call_the_function(client, worker):
    seen = []

    async def handler(run):
        await until(lambda: datetime.now(UTC) >= run.expires_at)
        with pytest.raises(RunExpired) as refusal:
            await run.effect("email", seen.append)
        seen.append(refusal.type)

    assert (await outcome(client, worker, handler, expires_in=1.5)).state == "EXPIRED"
    assert seen == [RunExpired]


@pytest.mark.parametrize(
    ("raised", "attempts"), [(DoNotRetry("no"), 1), (SystemExit(3), 3), (asyncio.CancelledError(), 3)]
)
async def test_whatever_a_handler_raises_fails_only_its_run(client, worker, raised, attempts):
    async def handler(run):
        raise raised

    run = await outcome(client, worker, handler)
    assert (run.state, run.attempt) == ("FAILED", attempts)


async def test_a_worker_takes_only_its_actions_and_only_as_many_as_it_has_slots(stage, client):
    worker, gate = Worker(stage.address, concurrency=2), asyncio.Event()

    @worker.handler("mine")
    async def mine(run):
        await gate.wait()

    for number in range(5):
        await client.enqueue("mine", id=f"job{number}")
    await client.enqueue("other", id="other")
    async with worker:
        await reaches(client, "job1", "RUNNING")
        assert (await client.status()).runs == {"READY": 4, "RUNNING": 2}
        assert worker.healthy
        gate.set()
        await client.wait("job4")
    assert not worker.healthy
    assert (await client.get_run("other")).attempt == 0


async def test_values_of_2_mib_go_there_and_back(either):
    await either.authority()
    client, big = either.client(), "é" * (1024 * 1024 - 1)

    async def handler(run):
        echoed = await run.effect("echo", lambda permit: run.payload, input=run.payload)
        if run.attempt == 1:
            raise ValueError
        return echoed

    run = await outcome(client, Worker(either.address), handler, big)
    assert run.result == run.payload == big
    assert [run.result for run in await asyncio.gather(*(client.get_run(run.id) for _ in range(3)))] == [big] * 3


@pytest.mark.slow
async def test_thousands_of_concurrent_calls_keep_their_order(either):
    await either.authority()
    # A worker this large prefetches nothing, so no run is given back and overtaken.
    client, worker, order = either.client(), Worker(either.address, concurrency=512), []

    @worker.handler("job")
    async def job(run):
        order.append(run.payload)

    labels = {f"label{n}": "x" * 200 for n in range(8)}
    made = await asyncio.gather(*(client.enqueue("job", n, labels=labels) for n in range(2500)))
    async with worker:
        await client.wait(made[-1].run_id)
    assert order == list(range(2500))
    assert len(await listed(client.get_runs(labels={"label1": "x" * 200}))) == 2500


async def test_the_sync_client_has_every_call(stage, client):
    assert {name for name in vars(Client) if name[0] != "_"} <= set(vars(SyncClient))

    def blocking():
        with SyncClient(stage.address) as sync:
            made = sync.schedule(60, "job", [1])
            assert [s.id for s in sync.get_schedules()] == [made.id]
            assert sync.cancel_schedule(made.id)
            assert sync.get_run("nothing") is None
            with pytest.raises(NotFound):
                sync.wait("nothing")
            return sync.wait(made.run_id).state

    assert await asyncio.to_thread(blocking) == "CANCELLED"


async def test_namespaces_share_nothing(stage, client):
    async with Client(stage.address, namespace="other") as other:
        assert (await client.enqueue("a", id="same")).created
        assert (await other.enqueue("b", id="same")).created
        assert [run.action for run in await listed(other.get_runs())] == ["b"]


async def test_a_client_gives_up_with_the_address_and_the_cause():
    address = f"127.0.0.1:{free_port()}"
    async with Client(address, timeout=0.5) as client:
        with pytest.raises(Unavailable, match=f"no leader answered at {address}"):
            await client.enqueue("a")


@pytest.mark.parametrize("address", ["", "a:b", "host:0", "host:65536", "http://host:1", "a,,b", "[::1", "a b"])
def test_a_bad_address_is_refused_at_once(address):
    with pytest.raises(InvalidRequest, match="bad address"):
        Client(address)


def test_the_sdk_imports_none_of_the_tools():
    code = "import sys, worker_sdk; print({'typer', 'rich', 'structlog', 'aiohttp', 'authority'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


async def test_large_values_share_commits(client, worker):
    @worker.handler("job")
    async def job(run):
        return run.payload

    made = await asyncio.gather(*(client.enqueue("job", f"{n:3000}") for n in range(400)))
    async with worker:
        await asyncio.gather(*(client.wait(schedule.run_id) for schedule in made[-32:]))
    # On SQLite a token counts commits.
    assert max(run.token for run in await listed(client.get_runs())) < 400


async def test_an_error_caught_from_a_task_group_changes_nothing_later(client, worker):
    async def stumble():
        async def child():
            raise ValueError

        with contextlib.suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(child())

    async def refuse(permit):
        await stumble()
        raise NotPerformed

    async def handler(run):
        await stumble()
        await run.sleep("nap", 0.01)
        with contextlib.suppress(NotPerformed):
            await run.effect("e", refuse)

    run = await outcome(client, worker, handler)
    assert (run.state, run.attempt) == ("SUCCEEDED", 1)


async def test_a_coroutine_from_a_lambda_is_checked_again_before_it_starts(client, worker):
    sent = []

    async def mail():
        sent.append(1)

    async def handler(run):
        def slow(permit):
            time.sleep((run.expires_at - datetime.now(UTC)).total_seconds())
            return mail()

        await run.effect("e", slow)

    assert (await outcome(client, worker, handler, expires_in=1.5)).state == "IN_DOUBT"
    assert not sent


async def test_a_proxy_meant_for_providers_is_not_used(stage, client):
    done = cli(
        "status", "--address", stage.address, env={"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    )
    assert done.returncode == 0
