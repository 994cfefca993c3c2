"""What a guard's block can rely on, and what the next trigger finds."""

import asyncio
import traceback
from contextlib import suppress

import pytest

from tests.helpers import at
from worker_sdk import (
    ClockUncertain,
    Conflict,
    DoNotRetry,
    Duplicate,
    InDoubt,
    InvalidRequest,
    NotDue,
    NotPerformed,
    RunExpired,
    StaleToken,
    current_permit,
    current_run,
)


def fail(*arguments):
    raise ConnectionError("no route")


def test_the_next_trigger_replays_what_was_finished_under_a_higher_token(kit):
    done = []

    def job(then):
        with kit.client.guard("refund") as run:
            quote = run.step("quote", lambda: done.append("quote") or "x" * 5000)
            run.effect("pay", lambda permit: done.append("pay"))
            run.step("log", then)
            return run, quote

    with pytest.raises(ConnectionError) as raised:
        job(fail)
    failed = kit.client.get_run("refund")
    run, quote = job(dict)

    assert "in fail" in "".join(traceback.format_exception(raised.value))
    assert (failed.state, failed.error) == ("FAILED", "ConnectionError: no route")
    assert done == ["quote", "pay"]
    assert quote == "x" * 5000
    assert (run.attempt, run.token > failed.token) == (2, True)
    assert kit.client.get_run("refund").state == "SUCCEEDED"


def test_a_doubt_blocks_every_trigger_until_it_is_resolved(kit):
    paid = []

    def job():
        with kit.client.guard("refund") as run:
            return run.effect("pay", paid.append)

    kit.crash(after_effect="pay")
    with pytest.raises(InDoubt):
        job()
    with pytest.raises(InDoubt, match="'pay' may or may not have happened"):
        job()
    kit.client.resolve("refund", "pay", performed=True, result="receipt")

    assert job() == "receipt"
    assert len(paid) == 1


def test_an_idempotent_effect_is_repeated_with_the_same_key(kit):
    permits = []

    def job():
        with kit.client.guard("refund") as run:
            run.effect("pay", permits.append, idempotent=True)

    kit.crash(after_effect="pay")
    with pytest.raises(InDoubt):
        job()
    assert kit.client.get_run("refund").state == "READY"
    job()

    assert permits[0].idempotency_key == permits[1].idempotency_key
    assert permits[0].token < permits[1].token


def test_a_doubt_is_not_repeated_by_code_that_no_longer_calls_the_effect_idempotent(kit):
    paid = []

    def job(idempotent):
        with kit.client.guard("refund") as run:
            run.effect("pay", paid.append, idempotent=idempotent)

    kit.crash(after_effect="pay")
    for idempotent in (True, False, True):
        with pytest.raises(InDoubt):
            job(idempotent)

    assert len(paid) == 1
    assert kit.client.get_run("refund").state == "IN_DOUBT"


def test_the_provider_is_asked_only_once_a_request_on_its_way_would_have_landed(kit):
    def job():
        with kit.client.guard("refund", wait=0) as run:
            return run.effect("pay", fail, reconcile=lambda permit: "found")

    with pytest.raises(InDoubt):
        job()
    with pytest.raises(NotDue):
        job()
    kit.advance(15)

    assert job() == "found"


def test_a_caught_doubt_is_raised_again_at_the_end(kit):
    with pytest.raises(InDoubt), kit.client.guard("refund") as run, suppress(InDoubt):
        run.effect("pay", fail)
    assert kit.client.get_run("refund").state == "IN_DOUBT"


def test_a_failure_that_the_block_went_on_from_is_pinned(kit):
    paid = []

    def job(charge, then):
        with kit.client.guard("refund") as run:
            try:
                run.step("check", charge)
                run.effect("card", lambda permit: paid.append("card"))
            except ConnectionError:
                run.effect("voucher", lambda permit: paid.append("voucher"))
            then()

    with pytest.raises(ConnectionError):
        job(fail, then=fail)
    job(dict, then=dict)

    assert paid == ["voucher"]


def test_changed_code_cannot_repeat_an_effect_by_renaming_it(kit):
    paid = []

    def before():
        with kit.client.guard("refund") as run:
            run.effect("pay", paid.append)
            fail()

    def after():
        with kit.client.guard("refund") as run:
            run.effect("send-money", paid.append)

    with pytest.raises(ConnectionError):
        before()
    for _ in range(2):
        with pytest.raises(InDoubt, match="has changed"):
            after()

    assert len(paid) == 1
    assert kit.client.get_run("refund").held_at == "send-money"


def test_a_final_failure_is_taken_over_only_after_an_operators_retry(kit):
    with pytest.raises(DoNotRetry), kit.client.guard("refund"):
        raise DoNotRetry
    with pytest.raises(Duplicate, match="for good"), kit.client.guard("refund"):
        pass
    kit.client.retry_run("refund")
    with kit.client.guard("refund") as run:
        assert run.attempt == 2


def test_a_providers_retry_after_holds_the_next_trigger_back(kit):
    def refuse(permit):
        raise NotPerformed(retry_after=60)

    with pytest.raises(NotPerformed), kit.client.guard("refund") as run:
        run.effect("pay", refuse)
    with pytest.raises(NotDue), kit.client.guard("refund"):
        pass
    kit.advance(57)
    with kit.client.guard("refund"):
        assert kit.now == at(60)


def test_a_run_keeps_the_deadline_and_the_key_that_it_began_with(kit):
    with suppress(ConnectionError), kit.client.guard("refund", expires_in=60, key="account"):
        fail()
    with pytest.raises(Conflict, match="began with the key"), kit.client.guard("refund"):
        pass
    kit.advance(60)
    with pytest.raises(RunExpired), kit.client.guard("refund", expires_in=600, key="account"):
        pass


def test_no_effect_begins_after_the_expiry(kit):
    def job():
        with kit.client.guard("refund", expires_in=60) as run:
            kit.advance(60)
            with suppress(RunExpired):
                run.effect("pay", pytest.fail)

    with pytest.raises(RunExpired):
        job()
    kit.run_until_idle()
    assert kit.client.get_run("refund").state == "EXPIRED"


def test_an_effect_waits_only_so_long_for_a_trusted_clock(kit):
    with pytest.raises(ClockUncertain), kit.client.guard("refund", wait=1) as run, kit.clock_uncertain():
        run.effect("pay", pytest.fail)
    assert kit.client.get_run("refund").state == "FAILED"
    assert kit.client.get_steps("refund") == []


@pytest.mark.parametrize("acts", [False, True])
def test_a_cancelled_run_stops_its_guard_and_stays_cancelled(kit, acts):
    def job():
        with kit.client.guard("refund") as run:
            kit.client.cancel_run("refund")
            if acts:
                run.effect("pay", pytest.fail)

    with pytest.raises(StaleToken):
        job()
    with pytest.raises(Duplicate, match="CANCELLED"):
        job()


def test_waits_are_refused(kit):
    with kit.client.guard("refund") as run:
        with pytest.raises(InvalidRequest, match="cannot wait"):
            run.sleep("nap", 1)
        with pytest.raises(InvalidRequest, match="cannot wait"):
            run.wait_for_event("approval")
        with pytest.raises(Conflict, match="cannot wait"):
            kit.client.send_event("refund", "approval")
        assert run.schedule("later", 60, "job").next_at == at(60)


@pytest.mark.parametrize(("call", "state"), [("step", "FAILED"), ("effect", "IN_DOUBT")])
def test_an_interrupt_reaches_the_caller_and_spares_the_client(kit, call, state):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), kit.client.guard("refund") as run:
        getattr(run, call)("pay", interrupted)
    assert kit.client.get_run("refund").state == state


def test_the_run_is_current_only_inside(kit):
    with kit.client.guard("refund") as run:
        assert current_run() is run
        assert run.effect("pay", lambda permit: current_permit() is permit and current_run() is run)
    assert current_run() is None
    with pytest.raises(StaleToken):
        run.effect("late", pytest.fail)


def test_entering_and_leaving_cost_two_commits_and_an_effect_two_more(kit):
    def commits(name, effects):
        before = kit.world.leader.state.head.batch
        with kit.client.guard(name, cron="* * * * *") as run:
            for number in range(effects):
                run.effect(f"pay-{number}", lambda permit: None)
        return kit.world.leader.state.head.batch - before

    kit.run_until_idle()
    assert [commits("none", 0), commits("three", 3)] == [2, 8]


async def test_concurrent_calls_replay_in_their_first_order(kit):
    orders = []

    async def job(slow, then):
        order = []

        async def call(run, name):
            async def work():
                await asyncio.sleep(0.05 if name == slow else 0)

            await run.step(name, work)
            order.append(name)

        async with kit.async_client.guard("refund") as run:
            await asyncio.gather(call(run, "a"), call(run, "b"))
            orders.append(order)
            await run.effect("report", lambda permit: None)
            then()

    with pytest.raises(ConnectionError):
        await job("a", then=fail)
    await job("b", then=dict)

    assert orders[0] == orders[1]


async def test_a_timeout_around_the_guard_ends_it_and_waits_for_the_effect(kit):
    paid = []

    async def job():
        async with asyncio.timeout(None) as timeout, kit.async_client.guard("refund") as run:

            async def pay(permit):
                timeout.reschedule(0)
                await asyncio.sleep(0.01)
                paid.append(permit)

            await run.effect("pay", pay)

    with pytest.raises(TimeoutError):
        await job()
    assert kit.client.get_run("refund").state == "FAILED"
    await job()

    assert len(paid) == 1
    assert asyncio.current_task().cancelling() == 0


async def test_a_guard_is_for_one_block(kit):
    guard = kit.async_client.guard("refund")
    async with guard:
        with pytest.raises(InvalidRequest, match="only once"):
            await guard.__aenter__()
    assert kit.client.get_run("refund").state == "SUCCEEDED"
