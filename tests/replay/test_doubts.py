"""Rule 1: a doubt stops the attempt."""

import asyncio

import pytest

from worker_sdk import InDoubt, NotPerformed, Retry
from worker_sdk.fences import Fenced, SqliteFence


def test_no_call_runs_or_is_recorded_after_a_doubt(kit, job):
    errors = []

    async def handler(run):
        calls = [
            lambda: run.effect("pay", job.pays("pay", TimeoutError())),
            lambda: run.step("think", job.answers("think")),
            lambda: run.effect("again", job.pays("again")),
            lambda: run.sleep("nap", 1),
            lambda: run.wait_for_event("reply"),
            lambda: run.patched("change"),
        ]
        for call in calls:
            try:
                await call()
            except Exception as error:
                errors.append(type(error))

    assert job.start(handler).state == "IN_DOUBT"
    assert errors == [InDoubt] * 6
    assert job.tries == ["pay"]
    assert [step.name for step in kit.client.get_steps("job")] == ["pay"]


@pytest.mark.parametrize("plain", [False, True])
def test_a_handler_that_retries_every_error_for_ever_is_stopped(job, plain):
    async def with_awaits(run):
        while True:
            try:
                return await run.effect("pay", job.pays("pay", TimeoutError()))
            except Exception:
                continue

    def without(run):
        while True:
            try:
                return run.effect("pay", job.pays("pay", TimeoutError()))
            except Exception:
                continue

    assert job.start(without if plain else with_awaits).state == "IN_DOUBT"


def test_a_doubt_in_one_branch_ends_a_wait_in_another(job):
    async def handler(run):
        pay = run.effect("pay", job.pays("pay", TimeoutError()), idempotent=True)
        await asyncio.gather(run.sleep("nap", 30), pay, return_exceptions=True)

    run = job.start(handler, for_s=10)
    assert run.state == "WAITING"
    assert job.paid == ["pay"]


def test_a_refused_repeat_does_not_let_the_fallback_run(job):
    async def handler(run):
        try:
            await run.effect("card", job.pays("card", TimeoutError(), *[NotPerformed()] * 2), idempotent=True)
        except NotPerformed:
            await run.effect("invoice", job.pays("invoice"))

    assert job.start(handler).state == "IN_DOUBT"
    assert job.tries == ["card"] * 3


def test_the_attempt_beyond_the_limit_reconciles_and_does_not_repeat(job):
    async def handler(run):
        pay = job.pays("pay", *[TimeoutError()] * 9)
        return await run.effect("pay", pay, idempotent=True, reconcile=job.pays("look up"))

    run = job.start(handler, retry=Retry(max_attempts=2), for_s=300)
    assert job.tries == ["pay", "pay", "look up"]
    assert run.result == "receipt for look up"


@pytest.mark.parametrize(("fenced_at", "state"), [("debit", "FAILED"), ("credit", "IN_DOUBT")])
def test_a_fence_clears_the_doubt_only_if_no_part_went_before(job, tmp_path, fenced_at, state):
    fence = SqliteFence(tmp_path / "app.db")

    def move(permit):
        for part in ("debit", "credit"):
            if part == fenced_at:
                with fence.transaction() as db:
                    db.execute("REPLACE INTO clockfence_tokens VALUES ('default/run/job', ?, 0)", (permit.token + 1,))
            fence.run(permit, lambda db: None, part=part)

    async def handler(run):
        await run.effect("move", move)

    run = job.start(handler, retry=Retry(max_attempts=1))
    assert run.state == state
    assert Fenced.__name__ in run.error


def test_a_timeout_does_not_run_out_while_its_call_is_held_back_for_a_doubt(job):
    async def handler(run):
        async def slow_to_settle(permit):
            if run.attempt == 1:
                raise ConnectionError
            await asyncio.sleep(0.6)

        async def within_budget():
            try:
                await asyncio.wait_for(asyncio.shield(run.effect("card", job.pays("card"))), 0.3)
            except TimeoutError:
                await run.effect("invoice", job.pays("invoice"))

        await asyncio.gather(run.effect("doubtful", slow_to_settle, idempotent=True), within_budget())

    assert job.start(handler).state == "SUCCEEDED"
    assert job.paid == ["card"]
