"""Rule 2: a failure that the handler went on from is pinned, and any other is tried again."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import at
from worker_sdk import Conflict, DoNotRetry, NotFound, NotPerformed, Retry


class Declined(NotPerformed):
    pass


async def forever():
    await asyncio.Event().wait()


def test_a_caught_step_error_is_raised_again(job):
    async def handler(run):
        try:
            await run.step("quote", job.answers("quote", KeyError("sku")))
            await run.effect("card", job.pays("card"))
        except KeyError:
            await run.effect("invoice", job.pays("invoice"))
        await run.sleep("nap", 1)

    assert job.start(handler).state == "SUCCEEDED"
    assert job.tries == ["quote", "invoice"]
    assert job.step("quote").pinned


def test_a_plain_handler_meets_its_pinned_failure_again(job):
    def handler(run):
        try:
            run.effect("card", job.pays("card", Declined()))
        except Declined:
            run.sleep("before the fallback", 1)
            run.effect("invoice", job.pays("invoice"))
        run.sleep("nap", 1)

    assert job.start(handler).state == "SUCCEEDED"
    assert job.tries == ["card", "invoice"]


def test_a_refusal_from_reconcile_is_pinned(job):
    async def handler(run):
        try:
            look_up = job.pays("look up", Declined(final=True))
            await run.effect("card", job.pays("card", TimeoutError()), reconcile=look_up)
        except Declined:
            await run.effect("invoice", job.pays("invoice"))
        await run.sleep("nap", 1)

    assert job.start(handler).state == "SUCCEEDED"
    assert job.tries == ["card", "look up", "invoice"]


def test_a_refused_follow_up_is_refused_again_though_it_could_now_be_made(kit, job):
    async def handler(run):
        try:
            await run.schedule("remind", 3600, "remind", 2, id="taken")
        except Conflict:
            await run.effect("tell", job.pays("tell"))
            await run.sleep("nap", 100)
            return "refused"

    kit.client.schedule(3600, "remind", 1, id="taken")
    job.start(handler)
    kit.client.schedule(3600, "remind", 2, id="taken", replace=True)
    assert job.advance(100).result == "refused"


def test_a_failure_that_only_ended_the_attempt_is_tried_again(job):
    async def handler(run):
        try:
            return await run.step("quote", job.answers("quote", OSError()))
        except OSError as error:
            raise RuntimeError("no quote") from error

    assert job.start(handler).result == "quote"


async def by_wait_for(call):
    await asyncio.wait_for(call, 0.05)


async def by_timeout_block(call):
    async with asyncio.timeout(0.05):
        await call


async def by_wait_and_cancel(call):
    task = asyncio.create_task(call)
    await asyncio.wait([task], timeout=0.05)
    if task.cancel():
        raise TimeoutError


async def by_racing_a_timer(call):
    task, timer = asyncio.create_task(call), asyncio.create_task(asyncio.sleep(0.05))
    await asyncio.wait([task, timer], return_when=asyncio.FIRST_COMPLETED)
    timer.cancel()
    if task.cancel():
        raise TimeoutError


@pytest.mark.parametrize("limit", [by_wait_for, by_timeout_block, by_wait_and_cancel, by_racing_a_timer])
def test_a_timeout_around_a_step_runs_out_again(job, limit):
    calls = []

    async def slow_at_first():
        calls.append("quote")
        if len(calls) == 1:
            await forever()

    async def handler(run):
        try:
            await limit(run.step("quote", slow_at_first))
            await run.effect("card", job.pays("card"))
        except TimeoutError:
            await run.effect("invoice", job.pays("invoice"))
        await run.sleep("nap", 1)

    assert job.start(handler).state == "SUCCEEDED"
    assert job.paid == ["invoice"]
    assert calls == ["quote"]


def test_of_two_timeouts_the_same_one_runs_out_again_and_is_not_waited_for(kit, job):
    caught = []

    async def handler(run):
        try:
            async with asyncio.timeout(3600):
                await run.sleep("first", 3000)
                try:
                    await asyncio.wait_for(run.wait_for_event("reply"), 1800)
                except TimeoutError:
                    caught.append("inner")
        except TimeoutError:
            caught.append("outer")
        await run.sleep("nap", 1)

    assert job.start(handler, for_s=4000).state == "SUCCEEDED"
    assert caught == ["outer", "outer"]


def test_a_timeout_around_an_effect_that_has_started_never_leads_to_the_fallback(job):
    async def handler(run):
        cancelled = asyncio.Event()

        async def slow(permit):
            timeout.reschedule(0)
            await cancelled.wait()
            job.paid.append("card")

        try:
            async with asyncio.timeout(None) as timeout:
                await run.effect("card", slow)
        except TimeoutError:
            cancelled.set()
            await run.effect("transfer", job.pays("transfer"))

    assert job.start(handler).state == "SUCCEEDED"
    assert job.paid == ["card"]


async def raise_afterwards(run, sends):
    for outcome in await asyncio.gather(*sends, return_exceptions=True):
        if isinstance(outcome, Exception):
            raise outcome


async def leave_slowly(run, sends):
    try:
        await asyncio.gather(*sends)
    finally:
        await asyncio.sleep(0.05)


async def in_a_task_group(run, sends):
    async with asyncio.TaskGroup() as group:
        for send in sends:
            group.create_task(send)


async def await_in_turn(run, sends):
    for task in [asyncio.create_task(send) for send in sends][::-1]:
        await task


async def by_run_gather(run, sends):
    await run.gather(*sends)


@pytest.mark.parametrize("fan_out", [raise_afterwards, leave_slowly, in_a_task_group, await_in_turn, by_run_gather])
def test_one_throttled_effect_in_a_fan_out_is_tried_again(kit, job, fan_out):
    async def handler(run):
        one_at_a_time = asyncio.Semaphore(1)

        async def send(user, *errors):
            async with one_at_a_time:
                await asyncio.wait_for(run.effect(user, job.pays(user, *errors)), 60)

        await fan_out(run, [send("a", NotPerformed(retry_after=30)), send("b"), send("c")])

    run = job.start(handler)
    assert sorted(job.paid) == ["a", "b", "c"]
    assert run.finished_at == at(30)


def test_one_throttled_effect_in_a_plain_fan_out_is_tried_again(job):
    def handler(run):
        return run.gather(
            lambda: run.effect("a", job.pays("a", NotPerformed())), lambda: run.effect("b", job.pays("b"))
        )

    assert job.start(handler).result == ["receipt for a", "receipt for b"]


def test_a_failure_that_a_branch_passed_to_its_sibling_is_pinned(job):
    async def handler(run):
        declined = asyncio.Event()

        async def card():
            try:
                await run.effect("card", job.pays("card", Declined()))
            except Declined:
                declined.set()

        async def invoice():
            await declined.wait()
            await run.effect("invoice", job.pays("invoice"))

        await asyncio.gather(card(), invoice())
        await run.sleep("nap", 1)

    assert job.start(handler).state == "SUCCEEDED"
    assert job.tries == ["card", "invoice"]


def test_a_failure_that_crossed_threads_is_pinned(job):
    def handler(run):
        with ThreadPoolExecutor(1) as pool:
            if pool.submit(run.effect, "card", job.pays("card", Declined())).exception():
                pool.submit(run.effect, "invoice", job.pays("invoice")).result()
        run.sleep("nap", 1)

    assert job.start(handler).state == "SUCCEEDED"
    assert job.tries == ["card", "invoice"]


@pytest.mark.parametrize("final", [NotPerformed(final=True), DoNotRetry()])
def test_a_final_error_in_a_group_ends_the_run(job, final):
    async def handler(run):
        raise ExceptionGroup("outer", [OSError(), ExceptionGroup("inner", [final])])

    run = job.start(handler)
    assert run.state == "FAILED"
    assert run.attempt == 1


def test_the_longest_retry_after_in_a_group_delays_the_retry(job):
    async def handler(run):
        raise ExceptionGroup("both", [NotPerformed(retry_after=100), NotPerformed(retry_after=500)])

    assert job.start(handler).wake_at == at(500)


def test_retrying_from_a_step_forgets_its_pinned_failure(kit, job):
    async def handler(run):
        await run.effect("deposit", job.pays("deposit"))
        try:
            return await run.step("quote", job.answers("quote", OSError("down")))
        except OSError:
            await run.effect("alert", job.pays("alert"))
            raise

    run = job.start(handler)
    assert run.error == "OSError: down. The failure of 'quote' is pinned: to try that again, retry from that step"
    with pytest.raises(Conflict, match="'deposit' was performed"):
        kit.client.retry_run("job", from_step="deposit")
    with pytest.raises(NotFound, match="no step 'qoute'"):
        kit.client.retry_run("job", from_step="qoute")
    kit.client.retry_run("job")
    assert job.advance(60).state == "FAILED"

    kit.client.retry_run("job", from_step="quote")
    assert job.advance(60).result == "quote"
    assert job.paid == ["deposit", "alert"]


def test_a_cancelled_call_that_new_code_awaits_raises_until_it_is_forgotten(kit, job):
    async def impatient(run):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(run.sleep("nap", 20), 5)
        await run.sleep("rest", 100)

    async def patient(run):
        await run.sleep("nap", 20)

    job.start(impatient)
    job.deploy(patient)
    assert "'nap' was cancelled when it first ran" in job.advance(100).error
    kit.client.retry_run("job", from_step="nap")
    assert job.advance(19).state == "WAITING"
    assert job.advance(1).state == "SUCCEEDED"


def test_pins_count_against_the_limit_on_steps(job, monkeypatch):
    monkeypatch.setattr("authority.core.model.limits.STEPS_PER_RUN", 5)

    async def handler(run):
        for number in range(10):
            try:
                await run.step(f"try-{number}", job.answers(f"try-{number}", OSError()))
            except Exception:
                continue

    run = job.start(handler, retry=Retry(max_attempts=5))
    assert run.error == "6 steps in one run is over the limit of 5"
    assert run.attempt == 1


async def by_awaiting_it(card, declined):
    with pytest.raises(Declined):
        await card


async def by_awaiting_it_later(card, declined):
    await asyncio.sleep(0.05)
    await by_awaiting_it(card, declined)


async def by_a_signal(card, declined):
    await declined.wait()


@pytest.mark.parametrize("learn", [by_awaiting_it, by_awaiting_it_later, by_a_signal])
def test_a_failure_that_ends_its_branch_is_pinned_if_a_sibling_learns_of_it(job, learn):
    async def handler(run):
        declined = asyncio.Event()

        async def pay():
            try:
                await run.effect("card", job.pays("card", Declined()))
            finally:
                declined.set()

        async def fall_back():
            await learn(card, declined)
            await run.effect("voucher", job.pays("voucher"))
            await run.sleep("nap", 1)

        card = asyncio.create_task(pay())
        await asyncio.gather(card, fall_back(), return_exceptions=True)

    assert job.start(handler).state == "SUCCEEDED"
    assert job.tries == ["card", "voucher"]


@pytest.mark.parametrize(
    ("refusal", "tries", "ended_s"), [(Declined(retry_after=50), 2, 50), (Declined(final=True), 1, 5)]
)
def test_a_suspension_does_not_undo_the_terms_of_a_refusal(kit, job, refusal, tries, ended_s):
    async def handler(run):
        await asyncio.gather(run.effect("card", job.pays("card", refusal)), run.sleep("nap", 5), return_exceptions=True)

    job.start(handler, for_s=1)
    kit.restart()
    assert job.advance(60).finished_at == at(ended_s)
    assert len(job.tries) == tries


def test_gather_raises_a_final_error_before_an_earlier_one(job):
    async def handler(run):
        first = run.step("quote", job.answers("quote", OSError()))
        await run.gather(first, run.effect("card", job.pays("card", Declined(final=True))))

    assert job.start(handler).state == "FAILED"
    assert job.tries == ["quote", "card"]


def test_a_timeout_between_calls_that_does_not_come_again_holds_the_run(job):
    passes = []

    async def handler(run):
        passes.append(run.token)
        try:
            await asyncio.wait_for(forever() if len(passes) == 1 else asyncio.sleep(0), 0.05)
            await run.effect("card", job.pays("card"))
        except TimeoutError:
            await run.effect("invoice", job.pays("invoice"))
        await run.sleep("nap", 1)

    assert "a timeout outside any durable call" in job.start(handler).error
    assert job.paid == ["invoice"]


def test_what_a_failed_gather_cancels_later_is_not_pinned_without_that_failure(job):
    async def handler(run):
        async def racing():
            await run.step("first", job.answers("first"))
            await run.step("second", job.answers("second"))
            tasks = [asyncio.create_task(call) for call in (run.effect("pay", job.pays("pay")), run.sleep("nap", 1))]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                for task in tasks:
                    task.cancel()

        async def going_on():
            for number in range(5):
                await run.step(f"step{number}", job.answers("step"))

        await run.gather(run.step("flaky", job.answers("flaky", OSError())), racing(), going_on())

    assert job.start(handler).state == "SUCCEEDED"
    assert job.paid == ["pay"]
