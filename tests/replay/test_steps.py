"""A step's own retries and timeout, attempts that come back, and what helps with debugging."""

import asyncio
import logging

import pytest

from tests.helpers import at
from worker_sdk import DoNotRetry, Retry, RunIdFilter, current_permit, current_run


def test_a_step_is_retried_without_using_the_attempts_of_the_run(job):
    def handler(run):
        return run.step(
            "quote", job.answers("quote", OSError(), OSError()), retry=Retry(3, base_delay=60, max_delay=60)
        )

    assert job.start(handler, retry=Retry(max_attempts=1)).result == "quote"


@pytest.mark.parametrize(("error", "tries"), [(OSError(), 3), (DoNotRetry(), 1)])
def test_the_tries_of_a_step_come_to_an_end(job, error, tries):
    def handler(run):
        run.step("quote", job.answers("quote", *[error] * 9), retry=Retry(max_attempts=3))

    assert job.start(handler, retry=Retry(max_attempts=1)).state == "FAILED"
    assert len(job.tries) == tries


def test_each_try_of_a_step_has_its_own_timeout(job):
    async def hang():
        job.tries.append("hang")
        await asyncio.Event().wait()

    async def handler(run):
        try:
            await run.step("model", hang, timeout=0.01, retry=Retry(max_attempts=2))
        except TimeoutError as error:
            await run.sleep("nap", 1)
            return str(error)

    assert job.start(handler).result == "the step 'model' took longer than 0.01 s"
    assert job.tries == ["hang", "hang"]


def test_unrelated_errors_over_a_hundred_steps_do_not_fail_the_run(job):
    async def handler(run):
        for number in range(100):
            await run.step(f"step-{number}", job.answers(number, *[OSError()] * (number % 20 == 10)))

    run = job.start(handler, retry=Retry(max_attempts=2))
    assert run.state == "SUCCEEDED"
    assert run.attempt == 6


@pytest.mark.parametrize("name", ["the same", "new on attempt {}"])
def test_a_run_that_gets_no_further_still_ends(job, name):
    async def handler(run):
        await run.effect(name.format(run.attempt), job.pays("mail"))
        raise OSError

    run = job.start(handler, for_s=600)
    assert run.state == "FAILED"
    assert run.attempt == 3


def build_invoice(*args):
    return {}["address"]


@pytest.mark.parametrize("call", ["step", "effect"])
def test_a_failure_keeps_its_traceback(kit, job, call):
    run = job.start(lambda run: getattr(run, call)("bill", build_invoice))
    assert "in build_invoice" in run.traceback
    kit.restart()
    assert kit.client.get_run("job").traceback == run.traceback


def test_a_pinned_failure_keeps_its_traceback(job):
    def handler(run):
        with pytest.raises(KeyError):
            run.step("bill", build_invoice)

    job.start(handler)
    assert "in build_invoice" in job.step("bill").traceback


def test_calls_record_their_start_and_duration(kit, job):
    async def take_two_seconds(*permit):
        await kit.world.skip(2_000_000)

    async def handler(run):
        await run.step("step", take_two_seconds)
        await run.effect("effect", take_two_seconds)
        await run.sleep("sleep", 2)

    job.start(handler)
    steps = kit.client.get_steps("job")
    assert [step.started_at for step in steps] == [at(0), at(2), at(4)]
    assert [step.duration for step in steps] == [2, 2, 2]


@pytest.mark.parametrize("plain", [False, True])
def test_code_that_is_not_handed_the_run_can_find_it(job, caplog, plain):
    caplog.handler.addFilter(RunIdFilter())
    log, seen = logging.getLogger("app"), []

    def tool(permit=None):
        log.warning("working")
        seen.append((current_run().id, current_permit() is permit))

    async def with_awaits(run):
        await run.step("step", tool)
        await run.effect("effect", tool)
        return current_run() is run and current_permit() is None

    def without(run):
        run.step("step", tool)
        run.effect("effect", tool)
        return current_run() is run and current_permit() is None

    assert job.start(without if plain else with_awaits).result is True
    log.warning("outside")
    assert seen == [("job", True)] * 2
    assert [record.run_id for record in caplog.records if record.name == "app"] == ["job", "job", "-"]
    assert current_run() is None
