"""Stopping an attempt that is running, with a real authority."""

import asyncio
import threading

import pytest

from chaos.clock import until
from tests.helpers import reaches
from worker_sdk import Retry, Worker


@pytest.fixture
def worker(stage, client):
    return Worker(stage.address)


async def test_a_timeout_stops_the_handler_and_costs_an_attempt(client, worker):
    stopped = []

    @worker.handler("job")
    async def job(run):
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(run.attempt)

    async with worker:
        run = await client.wait((await client.enqueue("job", timeout=0.5, retry=Retry(2))).run_id)
        await until(lambda: stopped == [1, 2])
    assert (run.state, run.error) == ("FAILED", "the attempt timed out after 0.5 s")


async def test_cancelling_lets_a_started_effect_report_and_allows_no_other(client, worker):
    calls, release = [], asyncio.Event()

    async def slow(permit):
        calls.append("slow")
        await release.wait()
        return "receipt"

    @worker.handler("job")
    async def job(run):
        try:
            await run.effect("slow", slow)
        finally:
            calls.append("stopped")
            await run.effect("next", lambda permit: calls.append("next"))

    async with worker:
        await client.enqueue("job", id="x")
        await until(lambda: calls)
        assert await client.cancel_run("x")
        await until(lambda: "stopped" in calls)
        release.set()
        assert (await client.wait("x")).state == "CANCELLED"
    assert calls == ["slow", "stopped"]
    assert [(step.name, step.result) for step in await client.get_steps("x")] == [("slow", "receipt")]
    assert not await client.cancel_run("x")


async def test_a_cancelled_plain_handler_keeps_its_slot_until_its_thread_ends(stage, client):
    worker, release = Worker(stage.address, concurrency=1), threading.Event()
    started = []

    @worker.handler("job")
    def job(run):
        started.append(run.id)
        release.wait()

    async def has_no_slots():
        return (await client.status()).workers[0].slots == 0

    async with worker:
        await client.enqueue("job", id="stuck")
        await until(lambda: started)
        await client.cancel_run("stuck")
        await until(has_no_slots)
        await client.enqueue("job", id="next")
        assert (await client.get_run("next")).state == "READY"
        release.set()
        await reaches(client, "next", "SUCCEEDED")
