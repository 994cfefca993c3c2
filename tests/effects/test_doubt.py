import asyncio
import contextlib

import pytest

from tests.helpers import at
from worker_sdk import Conflict, InDoubt, InvalidRequest, NotFound, NotPerformed, Retry

HOUR_S = 3600


class Provider:
    """Does each thing in `script` in turn: raises it if it is an exception, else returns it."""

    def __init__(self, *script):
        self.script, self.keys = list(script), []

    async def call(self, permit):
        self.keys.append(permit.idempotency_key)
        if isinstance(outcome := self.script.pop(0), Exception):
            raise outcome
        return outcome


@pytest.fixture
def pay(kit, hire):
    """Enqueue the run "job", whose handler is one effect, and give it a minute."""

    def pay(provider, run_options=(), **options):
        async def body(run):
            return await run.effect("pay", provider.call, **options)

        seen = hire(body)
        kit.client.enqueue("job", id="job", **dict(run_options))
        kit.advance(60)
        return kit.client.get_run("job"), seen

    return pay


@pytest.mark.parametrize(("performed", "result", "calls"), [(True, "told", 1), (False, "again", 2)])
def test_resolving_resumes_the_run_even_with_no_attempts_left(kit, pay, performed, result, calls):
    provider = Provider(TimeoutError(), "again")
    assert pay(provider, {"retry": Retry(1)})[0].state == "IN_DOUBT"
    with pytest.raises(NotFound, match="in doubt: 'pay'"):
        kit.client.resolve("job", "pya", performed=True)
    kit.restart()
    kit.client.resolve("job", "pay", performed=performed, result="told" if performed else None)
    assert (kit.client.wait("job").result, provider.keys) == (result, provider.keys[:1] * calls)
    with pytest.raises(Conflict, match="not in doubt"):
        kit.client.resolve("job", "pay", performed=not performed)


def test_an_idempotent_effect_is_repeated_under_its_key(pay):
    provider = Provider(TimeoutError(), TimeoutError(), "paid")
    run, _ = pay(provider, idempotent=True)
    assert (run.result, run.attempt, len(set(provider.keys))) == ("paid", 3, 1)


def test_a_repeat_that_is_not_performed_does_not_clear_the_first_doubt(pay):
    assert pay(Provider(TimeoutError(), NotPerformed(), NotPerformed()), idempotent=True)[0].state == "IN_DOUBT"


@pytest.mark.parametrize(
    ("idempotent", "down_h", "state"), [(True, 22, "SUCCEEDED"), (True, 23, "IN_DOUBT"), (HOUR_S, 1, "IN_DOUBT")]
)
def test_an_idempotent_effect_is_not_repeated_once_the_provider_may_have_forgotten(
    kit, hire, idempotent, down_h, state
):
    provider = Provider("paid", "paid")

    async def body(run):
        await run.effect("pay", provider.call, idempotent=idempotent)

    hire(body)
    kit.client.enqueue("job", id="job")
    kit.crash(after_effect="pay")
    kit.run_until_idle()
    kit.restart(down_for=down_h * HOUR_S)
    kit.advance(60)
    assert (kit.client.get_run("job").state, len(provider.keys)) == (state, 1 + (state == "SUCCEEDED"))


@pytest.mark.parametrize(
    ("answers", "state", "result", "calls"),
    [
        (["found"], "SUCCEEDED", "found", 1),
        ([NotPerformed()], "SUCCEEDED", "again", 2),
        ([OSError()], "IN_DOUBT", None, 1),
    ],
)
def test_reconcile_is_asked_after_one_ttl(pay, answers, state, result, calls):
    provider, lookup = Provider(TimeoutError(), "again"), Provider(*answers)
    run, seen = pay(provider, {"retry": Retry(1)}, reconcile=lookup.call)
    assert (run.state, run.result, len(provider.keys), lookup.keys) == (state, result, calls, provider.keys[:1])
    assert seen[1].started_at == at(15)


def test_assume_done_goes_on_without_a_result(kit, pay):
    provider = Provider(TimeoutError())
    run, _ = pay(provider, {"retry": Retry(1)}, on_doubt="assume_done")
    assert (run.state, run.result, len(provider.keys)) == ("SUCCEEDED", None, 1)
    assert kit.client.get_steps("job")[0].settled_by == "on_doubt=assume_done"


def test_not_performed_can_delay_the_retry_or_forbid_it(pay):
    run, seen = pay(Provider(NotPerformed(retry_after=30), NotPerformed("card closed", final=True)))
    assert (run.state, run.error, [one.started_at for one in seen]) == (
        "FAILED",
        "NotPerformed: card closed",
        [at(0), at(30)],
    )


def test_doubt_outranks_expiry_and_cancellation(kit, pay):
    lookup = Provider()
    assert pay(Provider(TimeoutError()), {"expires_in": 5}, reconcile=lookup.call)[0].state == "IN_DOUBT"
    assert kit.client.cancel_run("job")
    assert kit.client.get_run("job").state == "IN_DOUBT"
    assert kit.client.resolve("job", "pay", performed=True).state == "CANCELLED"


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_loop_that_swallows_errors_and_renames_gets_no_second_refund(kit, hire, idempotent):
    provider, errors = Provider(TimeoutError(), "second refund"), []

    async def body(run):
        for turn in range(5):
            try:
                return await run.effect(f"refund-{run.attempt}-{turn}", provider.call, idempotent=idempotent)
            except Exception as error:
                errors.append(type(error))
        return "gave up"

    hire(body)
    kit.client.enqueue("job", id="job")
    kit.advance(60)
    assert (kit.client.get_run("job").state, len(provider.keys), errors) == ("IN_DOUBT", 1, [InDoubt] * 5)


def test_a_timeout_around_an_effect_allows_no_second_one(kit, hire):
    calls = []

    async def body(run):
        started, release = asyncio.Event(), asyncio.Event()

        async def slow(permit):
            calls.append("first")
            started.set()
            await release.wait()
            return "receipt"

        first = asyncio.create_task(run.effect("first", slow))
        await asyncio.wait([first, asyncio.create_task(started.wait())], return_when=asyncio.FIRST_COMPLETED)
        if first.cancel():
            await asyncio.wait([first])
            with contextlib.suppress(InDoubt):
                await run.effect("second", lambda permit: calls.append("second"))
            release.set()
            return "no receipt"
        return first.result()

    hire(body)
    kit.client.enqueue("job", id="job")
    kit.advance(60)
    assert (kit.client.get_run("job").result, calls) == ("receipt", ["first"])


def test_a_new_effect_waits_for_a_concurrent_doubt_to_be_settled(kit, hire):
    provider, order = Provider(TimeoutError(), "paid"), []

    async def body(run):
        async def pay():
            order.append(await run.effect("pay", provider.call, idempotent=True))

        mail = [run.effect("mail", lambda permit: order.append("mailed"))] if run.attempt > 1 else []
        await asyncio.gather(*mail, pay())

    hire(body)
    kit.client.enqueue("job", id="job")
    kit.advance(60)
    assert (kit.client.get_run("job").attempt, order) == (2, ["paid", "mailed"])


@pytest.mark.parametrize("unstorable", [object(), "x" * 2**21], ids=["not JSON", "too large"])
def test_an_effect_with_an_unstorable_result_is_not_forgotten(pay, unstorable):
    provider = Provider(unstorable)
    run, _ = pay(provider)
    assert run.state == "IN_DOUBT"
    assert "the result of the effect 'pay'" in run.error
    assert len(provider.keys) == 1


def test_a_changed_input_and_a_repeated_name_are_errors_that_name_the_step(kit, hire):
    provider = Provider("paid")

    async def body(run):
        await run.effect("pay", provider.call, input=[{"a": 1, "b": 2}, {"b": 2.0, "a": 1}, {"a": 2}][run.attempt - 1])
        with pytest.raises(InvalidRequest, match="'pay' is used twice"):
            await run.step("pay", lambda: None)
        raise OSError

    hire(body)
    kit.client.enqueue("job", id="job")
    kit.advance(60)
    endings = [claim.ending for claim in kit.client.get_run("job").claims]
    assert endings == ["OSError", "OSError", "the input of the effect 'pay' differs from the one first recorded"]
    assert len(provider.keys) == 1


def test_a_second_delivery_repeats_only_what_is_outside_effects(kit, pay):
    kit.deliver_twice()
    provider = Provider("paid")
    run, seen = pay(provider)
    assert (run.result, run.attempt, len(seen), len(provider.keys)) == ("paid", 1, 2, 1)


@pytest.mark.parametrize("trouble", ["unstorable result", "changed input", "refused, then replayed"])
def test_no_error_that_a_loop_swallows_leads_to_a_second_refund(kit, hire, trouble):
    paid, refusals = [], [NotPerformed("busy")] if "refused" in trouble else []

    def pay(permit):
        if refusals:
            raise refusals.pop()
        paid.append(permit.idempotency_key)
        return object() if "unstorable" in trouble else None

    async def body(run):
        for number in range(3):
            try:
                await run.effect(f"refund-{number}", pay, input=run.token if "input" in trouble else None)
                break
            except Exception:
                continue
        await run.sleep("cool-off", 5)

    hire(body)
    kit.client.enqueue("job", id="job")
    kit.advance(60)
    assert (len(paid), kit.client.get_run("job").state) == (1, "FAILED" if "input" in trouble else "SUCCEEDED")


def test_a_refusal_among_concurrent_effects_is_tried_again(kit, hire):
    sent, refusals = [], [NotPerformed("busy")]

    async def send(to):
        if to == "a" and refusals:
            raise refusals.pop()
        sent.append(to)

    async def body(run):
        effects = (run.effect(to, lambda permit, to=to: send(to)) for to in "abc")
        for error in filter(None, await asyncio.gather(*effects, return_exceptions=True)):
            raise error

    hire(body)
    kit.client.enqueue("job")
    kit.advance(60)
    assert sorted(sent) == ["a", "b", "c"]
