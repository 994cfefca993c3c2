"""A worker whose handlers are quick holds a few runs beyond its slots."""

import asyncio
import gc
from unittest import mock

import pytest

from chaos.clock import until
from tests.helpers import connected
from worker_sdk import Retry, Worker
from worker_sdk._finish import Finish
from worker_sdk._prefetch import Prefetcher


@pytest.fixture
def eager():
    with mock.patch.object(Prefetcher, "wanted", 5):
        yield


@pytest.fixture
async def blocked(stage, client, eager):
    """A worker with one slot, which a run named "blocker" holds until the event is set."""
    worker, started, release = Worker(stage.address, concurrency=1), [], asyncio.Event()

    @worker.handler("job")
    async def job(run):
        started.append((run.id, run.attempt))
        if run.id == "blocker":
            await release.wait()

    async with worker:
        await client.enqueue("job", id="blocker")
        await until(lambda: started)
        yield started, release
        release.set()


async def test_a_run_that_waits_too_long_for_a_slot_goes_back_at_no_cost(client, blocked):
    started, release = blocked
    await client.enqueue("job", id="queued")

    async def is_back():
        run = await client.get_run("queued")
        return run.claims and run.state == "READY"

    await until(is_back)
    assert started == [("blocker", 1)]

    release.set()
    await client.wait("queued")
    assert started == [("blocker", 1), ("queued", 1)]


@pytest.mark.parametrize("option", [{"timeout": 60}, {"expires_in": 600}, {"key": "k"}, {"retry": Retry(1)}], ids=str)
async def test_a_run_that_a_claim_would_cost_something_waits_for_a_free_slot(client, blocked, option):
    started, release = blocked
    await client.enqueue("job", id="careful", **option)

    assert (await client.get_run("careful")).claims == ()

    release.set()
    assert len((await client.wait("careful")).claims) == 1
    assert started == [("blocker", 1), ("careful", 1)]


async def test_no_more_handlers_run_at_once_than_there_are_slots(stage, client, eager):
    worker, running, counts = Worker(stage.address, concurrency=2), set(), []

    @worker.handler("job")
    async def job(run):
        running.add(run.id)
        counts.append(len(running))
        await client.get_run(run.id)
        running.remove(run.id)

    schedules = await asyncio.gather(*(client.enqueue("job") for _ in range(40)))
    async with worker:
        await asyncio.gather(*(client.wait(schedule.run_id) for schedule in schedules))

    assert len(counts) == 40
    assert max(counts) == 2


def test_nothing_is_prefetched_until_many_handlers_have_been_quick():
    prefetcher = Prefetcher(32, lambda attempt: None)
    for _ in range(20):
        prefetcher.free_slot(0.0001)
    assert prefetcher.wanted == 0

    for _ in range(1000):
        prefetcher.free_slot(0.0001)
    assert prefetcher.wanted > 100

    prefetcher.free_slot(2.0)
    assert prefetcher.wanted == 0


@pytest.mark.parametrize(("concurrency", "is_raised"), [(32, False), (500, True)])
async def test_only_a_large_worker_changes_the_collector_and_only_while_it_runs(stage, client, concurrency, is_raised):
    before, worker = gc.get_threshold(), Worker(stage.address, concurrency=concurrency)
    worker.handler("job")(lambda run: None)

    async with worker:
        await connected(client)
        assert (gc.get_threshold() > before) == is_raised

    assert gc.get_threshold() == before


async def test_a_run_that_goes_back_does_not_start_if_its_schedule_was_replaced_meanwhile(client, blocked):
    started, release = blocked
    with mock.patch.object(Prefetcher, "add") as add:
        await client.enqueue("job", "draft", id="mail")
        await until(lambda: add.called)
    [attempt] = add.call_args.args
    replacement = await client.enqueue("job", "final", id="mail", replace=True)

    await attempt.report(Finish(ending=Finish.ENDING_DECLINED))
    release.set()
    await client.wait(replacement.run_id)

    assert (await client.get_run("mail")).state == "CANCELLED"
    assert started == [("blocker", 1), (replacement.run_id, 1)]
