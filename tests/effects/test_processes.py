"""Effects through kills, deploys and blocking code, with real processes."""

import asyncio
import contextlib
import shlex
import threading
import time

import pytest
import uvicorn
from fastapi import FastAPI

from chaos.clock import until
from chaos.processes import free_port
from tests.helpers import WireWorker, cli, connected, http_get, reaches
from worker_sdk import Retry, Worker
from worker_sdk.wire import types_pb2 as types

pytestmark = pytest.mark.slow

WORKERS = "tests.effects.workers:worker"


@pytest.mark.parametrize(
    ("stage_name", "reconcile", "state", "calls"),
    [
        ("before the intent", False, "SUCCEEDED", 1),
        ("after the intent", False, "IN_DOUBT", 0),
        ("after the call", False, "IN_DOUBT", 1),
        ("after the result", False, "SUCCEEDED", 1),
        ("after the intent", True, "SUCCEEDED", 1),
        ("after the call", True, "SUCCEEDED", 1),
    ],
)
async def test_a_kill_at_any_stage_never_repeats_blindly(stage, client, stage_name, reconcile, state, calls):
    for name in "ab":
        stage.worker(name, WORKERS, lease_ttl_s=1.5)
    await client.enqueue("die", {"stage": stage_name, "reconcile": reconcile}, id="job")
    assert ((await client.wait("job")).state, len(stage.provider.calls())) == (state, calls)
    assert len(stage.provider.entries("asked")) == reconcile

    if state == "IN_DOUBT":
        story = cli("run", "explain", "job", "--address", stage.address).stdout.splitlines()
        command = story[-2 if calls else -1]
        assert cli(*shlex.split(command)[1:], "--note", "checked", "--by", "ops").returncode == 0
        assert ((await client.wait("job")).state, len(stage.provider.calls())) == ("SUCCEEDED", 1)
        assert [(step.settled_by, step.note) for step in await client.get_steps("job")] == [("ops", "checked")]


async def test_a_task_that_fails_after_step_one_resumes_without_repeating_it(either):
    authority, client = await either.authority(), either.client()
    worker, done = Worker(either.address), []

    @worker.handler("task")
    def task(run):
        one = run.step("one", lambda: done.append(1) or "a")
        if run.attempt == 1:
            authority.kill()
            authority.start()
            raise ConnectionError
        return one + run.step("two", lambda: done.append(2) or "b") + run.step("three", lambda: done.append(3) or "c")

    async with worker:
        run = await client.wait((await client.enqueue("task")).run_id)
    assert (run.result, run.attempt, done) == ("abc", 2, [1, 2, 3])


async def test_five_rolling_deploys_in_a_twenty_step_loop(stage, client):
    old = stage.worker("v0", WORKERS)
    await client.enqueue("agent", id="job", retry=Retry(max_attempts=1))
    for version in range(1, 6):
        await until(lambda version=version: len(stage.provider.calls()) >= 3 * version - 1)
        new = stage.worker(f"v{version}", WORKERS)
        await connected(client, 2)
        old.terminate()
        await until(lambda old=old: old.exit_code is not None)
        assert old.exit_code == 0
        old = new
    run = await client.wait("job")
    assert (run.state, run.attempt) == ("SUCCEEDED", 1)
    assert [call.detail for call in stage.provider.calls()] == [str(turn) for turn in range(20)]
    assert {call.worker for call in stage.provider.calls()} == {f"v{version}" for version in range(6)}


async def test_blocking_functions_cannot_starve_the_heartbeat(stage, client):
    worker, together = Worker(stage.address, lease_ttl=5, concurrency=64), threading.Barrier(64)

    @worker.handler("job")
    async def job(run):
        await run.effect("slow", lambda permit: together.wait(30) * 0 or time.sleep(6))

    async with worker:
        made = await asyncio.gather(*(client.enqueue("job") for _ in range(64)))
        runs = await asyncio.gather(*(client.wait(schedule.run_id) for schedule in made))
    assert {(run.state, len(run.claims)) for run in runs} == {("SUCCEEDED", 1)}


async def test_a_handler_that_outlasts_the_drain_is_handed_back_at_no_cost(stage, client):
    worker = Worker(stage.address, drain_timeout=0.1)

    @worker.handler("job")
    async def job(run):
        await asyncio.Event().wait()

    async with worker:
        await client.enqueue("job", id="job", retry=Retry(max_attempts=1))
        await reaches(client, "job", "RUNNING")
    assert (await client.get_run("job")).state == "READY"


async def test_a_report_that_comes_after_the_lease_settles_the_doubt(stage, client):
    async with WireWorker(stage.address, ttl_s=1) as worker:
        await client.enqueue("send", id="job")
        lease = await worker.claim()
        begun = await worker.begin(lease)
        assert (await client.wait("job")).state == "IN_DOUBT"
        await worker.report(lease, begun, result_json='"late"')
        assert (await client.get_run("job")).state == "READY"
        await worker.report(lease, begun, types.OUTCOME_NOT_PERFORMED)
    [step] = await client.get_steps("job")
    assert (step.state, step.result, step.contradicted) == ("DONE", "late", True)
    assert "effect_contradicted" in stage.authorities[0].output()


async def test_a_late_report_cannot_settle_a_newer_intent(stage, client):
    async with WireWorker(stage.address, ttl_s=1) as old, WireWorker(stage.address) as new:
        await client.enqueue("send", id="job")
        stale = await old.claim()
        first = await old.begin(stale, idempotent_for_us=10**9)
        current = await new.claim()
        second = await new.begin(current, idempotent_for_us=10**9)
        assert second.permit.idempotency_key == first.permit.idempotency_key
        await old.report(stale, first, types.OUTCOME_NOT_PERFORMED)
        assert [step.state for step in await client.get_steps("job")] == ["OPEN"]


async def test_resolving_by_filter_has_a_dry_run(stage, client):
    worker = Worker(stage.address)

    @worker.handler("job")
    async def job(run):
        return await run.effect("pay", lambda permit: 1 / 0, input={"cents": 5})

    async with worker:
        for id in ("a1", "a2", "b1"):
            await client.wait((await client.enqueue("job", id=id, labels={"team": id[0]})).run_id)
        story = cli("run", "explain", "a1", "--address", stage.address).stdout
        assert all(
            words in story
            for words in ('{"cents": 5}', "ZeroDivisionError", (await client.get_steps("a1"))[0].idempotency_key)
        )
        command = ("run", "resolve", "--label", "team=a", "--performed", "--result", "7", "--address", stage.address)
        assert "Would resolve 2" in cli(*command, "--dry-run").stdout
        assert "Resolved 2" in cli(*command).stdout
        assert [(await client.wait(id)).result for id in ("a1", "a2", "b1")] == [7, 7, None]
        assert cli("run", "resolve", "--performed", "--address", stage.address).returncode == 2


async def test_a_worker_embeds_in_fastapi(stage, client):
    worker = Worker(stage.address)

    @worker.handler("job")
    async def job(run):
        return await run.effect("e", lambda permit: permit.idempotency_key)

    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with worker:
            yield

    app, port = FastAPI(lifespan=lifespan), free_port()
    app.get("/healthy")(lambda: worker.healthy)
    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, log_level="warning"))
    serving = asyncio.create_task(server.serve())
    run = await client.wait((await client.enqueue("job")).run_id)
    assert await http_get(f"127.0.0.1:{port}", "/healthy") == (200, "true")
    server.should_exit = True
    await serving
    assert not worker.healthy
    assert f"run={run.id} effect=e token={run.token} idempotency_key={run.result}" in stage.authorities[0].output()
