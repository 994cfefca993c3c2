"""Rule 4: a run never suspends while one of its branches can go on."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import anyio
import pytest

from tests.helpers import at
from worker_sdk import Worker, current_run

WEEK_S = timedelta(days=7).total_seconds()


async def on_a_timer():
    await asyncio.sleep(0.1)


async def on_a_thread():
    await asyncio.to_thread(time.sleep, 0.1)


async def by_spinning():
    for _ in range(1000):
        await asyncio.sleep(0)


@pytest.mark.parametrize("work", [on_a_timer, on_a_thread, by_spinning])
@pytest.mark.parametrize("is_awaited", [True, False])
def test_a_branch_that_is_busy_between_calls_gets_to_ask_for_the_event(job, work, is_awaited):
    async def ask():
        await work()
        await current_run().effect("mail", job.pays("mail"))

    async def handler(run):
        asking = asyncio.create_task(ask())
        await asyncio.gather(run.wait_for_event("approval"), *[asking] * is_awaited)

    assert job.start(handler, for_s=WEEK_S).state == "WAITING"
    assert job.paid == ["mail"]


def test_a_thread_of_a_plain_handler_gets_to_ask_for_the_event(job):
    def ask(run):
        time.sleep(0.1)
        run.effect("mail", job.pays("mail"))

    def handler(run):
        threading.Thread(target=ask, args=[run]).start()
        run.wait_for_event("approval")

    assert job.start(handler, for_s=WEEK_S).state == "WAITING"
    assert job.paid == ["mail"]


def test_a_plain_handler_that_waits_on_a_pool_stays_awake_and_is_told(job):
    def handler(run):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run.sleep, "nap", 100).result()

    assert job.start(handler).state == "RUNNING"
    assert job.advance(60).finished_at == at(100)


def test_a_keep_alive_that_cannot_reach_the_run_does_not_keep_it_awake(job):
    async def keep_alive():
        while True:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    async def handler(run):
        task = asyncio.create_task(keep_alive())
        try:
            await run.sleep("nap", WEEK_S)
        finally:
            task.cancel()

    assert job.start(handler).state == "WAITING"


async def within_wait_for(call):
    await asyncio.wait_for(call, 3600)


async def within_a_timeout_block(call):
    async with asyncio.timeout(3600):
        await call


async def within_a_cancel_scope(call):
    with anyio.fail_after(3600):
        await call


@pytest.mark.parametrize("limit", [within_wait_for, within_a_timeout_block, within_a_cancel_scope])
@pytest.mark.parametrize(("sent_at_s", "outcome"), [(3000, "approved"), (4000, "too late")])
def test_a_timeout_around_a_wait_keeps_the_run_awake(kit, job, limit, sent_at_s, outcome):
    async def handler(run):
        try:
            await limit(run.wait_for_event("ok"))
            name = "approved"
        except TimeoutError:
            name = "too late"
        await run.effect(name, job.pays(name))
        await run.sleep("nap", 2000)

    job.start(handler, for_s=sent_at_s)
    kit.client.send_event("job", "ok")
    assert job.advance(WEEK_S).state == "SUCCEEDED"
    assert job.paid == [outcome]


def test_a_run_that_stays_awake_is_told_of_its_waits_across_a_restart(kit, job):
    async def handler(run):
        lock = asyncio.Lock()

        async def locked(wait):
            async with lock:
                return await wait

        return await asyncio.gather(locked(run.sleep("nap", WEEK_S)), locked(run.wait_for_event("ok")))

    assert job.start(handler, for_s=WEEK_S - 1).state == "RUNNING"
    kit.restart()
    assert job.advance(2).state == "WAITING"
    assert job.step("nap").duration == WEEK_S
    kit.client.send_event("job", "ok", "yes")
    assert job.advance(0).result == [None, "yes"]


def test_a_deploy_takes_over_a_run_that_is_awake(kit, job):
    async def handler(run):
        return await asyncio.wait_for(run.wait_for_event("ok"), 3600)

    job.start(handler)
    job.deploy(handler)
    kit.client.send_event("job", "ok", "yes")
    run = job.advance(0)
    assert run.result == "yes"
    assert run.attempt == 1


async def test_an_event_reaches_a_run_whose_step_is_still_working(stage, client):
    worker, started = Worker(stage.address), asyncio.Event()

    async def research():
        started.set()
        await asyncio.Event().wait()

    @worker.handler("job")
    async def handler(run):
        return await run.select("end", stop=run.wait_for_event("stop"), done=run.step("research", research))

    async with worker:
        await client.enqueue(handler, id="job")
        await started.wait()
        await client.send_event("job", "stop", "enough")
        assert (await client.wait("job")).result == ["stop", "enough"]
