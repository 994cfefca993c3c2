"""Rule 3: concurrent calls complete on replay in the order in which they first did."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from tests.helpers import at
from worker_sdk import NotPerformed, Retry


@pytest.mark.parametrize("cancels_the_loser", [True, False])
def test_a_late_approval_does_not_turn_a_race_that_the_deadline_won(kit, job, cancels_the_loser):
    async def handler(run):
        approval = asyncio.create_task(run.wait_for_event("ok"))
        deadline = asyncio.create_task(run.sleep("deadline", 10))
        done, rest = await asyncio.wait([approval, deadline], return_when=asyncio.FIRST_COMPLETED)
        if cancels_the_loser:
            rest.pop().cancel()
        name = "approve" if approval in done else "reject"
        await run.effect(name, job.pays(name))
        await run.sleep("cool-off", 100)

    job.start(handler)
    assert kit.client.send_event("job", "ok") is not cancels_the_loser
    assert job.advance(100).state == "SUCCEEDED"
    assert job.paid == ["reject"]


@pytest.mark.parametrize(("sent_at_s", "winner"), [(5, "approval"), (15, "deadline")])
def test_waits_that_ended_while_no_worker_ran_complete_in_the_order_of_their_ends(kit, job, sent_at_s, winner):
    async def handler(run):
        waits = {"deadline": run.sleep("deadline", 10), "approval": run.wait_for_event("ok")}
        tasks = {asyncio.create_task(wait): name for name, wait in waits.items()}
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return [tasks[task] for task in done]

    job.start(handler, for_s=0)
    kit.restart(down_for=sent_at_s)
    kit.client.send_event("job", "ok")
    kit.restart(down_for=60)
    assert job.advance(0).result == [winner]


def test_a_branch_that_is_slow_on_replay_keeps_its_place(job):
    orders = []

    async def handler(run):
        order, first_is_done = [], asyncio.Event()
        is_replay = bool(orders)

        async def first():
            await asyncio.sleep(0.2 * is_replay)
            order.append(await run.step("first", job.answers("first")))
            first_is_done.set()

        async def second():
            task = asyncio.create_task(run.step("second", first_is_done.wait))
            done, _ = await asyncio.wait([task], timeout=0.05 if is_replay else None)
            order.append("second" if done else "timed out")

        await asyncio.gather(second(), first())
        orders.append(order)
        await run.sleep("nap", 1)

    job.start(handler)
    assert orders == [["first", "second"]] * 2


async def by_wait(task):
    await asyncio.wait([task], timeout=3600)


async def by_shield(task):
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.shield(task), 3600)


async def by_event(task):
    ended = asyncio.Event()
    task.add_done_callback(lambda task: ended.set())
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(ended.wait(), 3600)


@pytest.mark.parametrize("watch", [by_wait, by_shield, by_event])
def test_a_reminder_after_a_wait_that_gave_up_is_replayed_in_its_place(kit, job, watch):
    async def handler(run):
        reply = asyncio.create_task(run.wait_for_event("reply"))
        for reminders in range(5):
            await watch(reply)
            if reply.done():
                break
            await run.effect(f"remind-{reminders}", job.pays("remind"))
        await run.sleep("nap", 1)
        return reminders

    job.start(handler, for_s=2.5 * 3600)
    kit.client.send_event("job", "reply")
    assert job.advance(60).result == 2
    assert job.paid == ["remind"] * 2


def test_the_threads_of_a_plain_handler_are_answered_in_their_first_order(job):
    orders = []

    def handler(run):
        order, turns = [], {name: threading.Event() for name in "abc"}
        turns["c"].set()
        with ThreadPoolExecutor(3) as pool:
            names = {pool.submit(run.step, name, turns[name].wait): name for name in "abc"}
            for future in as_completed(names):
                order.append(names[future])
                turns["b" if len(order) == 1 else "a"].set()
        orders.append(order)
        run.sleep("nap", 1)

    job.start(handler)
    assert orders == [["c", "b", "a"]] * 2


async def decide(run):
    outcome = await run.select("decision", approved=run.wait_for_event("ok"), late=run.sleep("deadline", 10))
    await run.sleep("cool-off", 100)
    return outcome


def decide_plainly(run):
    outcome = run.select("decision", approved=lambda: run.wait_for_event("ok"), late=lambda: run.sleep("deadline", 10))
    run.sleep("cool-off", 100)
    return outcome


@pytest.mark.parametrize("handler", [decide, decide_plainly])
@pytest.mark.parametrize(("sent_at_s", "outcome"), [(5, ["approved", "yes"]), (15, ["late", None])])
def test_an_event_wins_a_select_exactly_if_the_authority_accepted_it(kit, job, handler, sent_at_s, outcome):
    assert job.start(handler, for_s=0).state == "WAITING"
    kit.restart(down_for=sent_at_s)
    assert kit.client.send_event("job", "ok", "yes") == (outcome[0] == "approved")
    assert job.advance(200).result == outcome
    assert job.step("decision").result == outcome[0]


def test_the_losers_of_many_selects_do_not_stay_open(job):
    async def handler(run):
        for number in range(105):
            await run.select(
                f"pick-{number}", never=run.wait_for_event(f"e-{number}"), now=run.step(f"s-{number}", list)
            )

    assert job.start(handler).state == "SUCCEEDED"


@pytest.mark.parametrize(("errors", "winner"), [((), "card"), ([NotPerformed()], "quick")])
def test_an_effect_that_has_started_wins_a_select_unless_it_is_refused(job, errors, winner):
    async def handler(run):
        started = asyncio.Event()

        async def slow(permit):
            started.set()
            await quick
            return await job.pays("card", *errors)(permit)

        quick = asyncio.create_task(run.step("quick", started.wait))
        label, _ = await run.select("pay", card=run.effect("card", slow), quick=quick)
        await run.sleep("nap", 1)
        return label

    run = job.start(handler, retry=Retry(max_attempts=1))
    assert run.result == winner
    assert job.tries == ["card"]


def test_two_effects_that_race_are_each_performed_once_and_the_run_ends(job):
    async def handler(run):
        tasks = [asyncio.create_task(run.effect(name, job.pays(name))) for name in "ab"]
        _, rest = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        rest.pop().cancel()
        await run.sleep("nap", 1)

    assert job.start(handler).state == "SUCCEEDED"
    assert sorted(job.paid) == ["a", "b"]


def test_gather_gives_values_in_the_order_of_its_arguments(job):
    async def handler(run):
        return await run.gather(run.sleep_until("noon", at(30)), run.step("quote", job.answers("quote")))

    run = job.start(handler)
    assert run.result == [None, "quote"]
    assert run.finished_at == at(30)


def test_a_failure_in_gather_is_retried_without_waiting_for_a_sibling_event(kit, job):
    async def handler(run):
        return await run.gather(run.wait_for_event("ok"), run.effect("ask", job.pays("ask", NotPerformed())))

    job.start(handler)
    assert job.paid == ["ask"]
    kit.client.send_event("job", "ok", "yes")
    assert job.advance(0).result == ["yes", "receipt for ask"]


def test_a_wide_fan_out_replays_in_order(job):
    orders = []

    async def handler(run):
        order = []

        async def one(number):
            await run.step(f"step-{number}", lambda: asyncio.sleep(0.001 * (number % 7)))
            order.append(number)

        await run.gather(*map(one, range(300)))
        orders.append(order)
        await run.sleep("nap", 1)

    job.start(handler)
    assert orders[0] == orders[1]


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda run: run.select("s"), "'s' needs a call"),
        (lambda run: run.select("s", a=lambda: 1), "takes lambdas that each return one durable call"),
        (lambda run: run.gather(lambda: [run.sleep("a", 1), run.sleep("b", 1)]), "each return one durable call"),
        (
            lambda run: run.select("s", a=lambda: run.effect("a", id), b=lambda: run.effect("b", id)),
            "only one branch of the select",
        ),
        (lambda run: run.sleep_until("s", at(0).replace(tzinfo=None)), "timezone-aware"),
    ],
)
def test_a_misused_form_says_what_is_wrong_and_runs_nothing(kit, job, misuse, words):
    assert words in job.start(misuse).error
    assert kit.client.get_steps("job") == []


def test_a_timeout_of_as_completed_runs_out_again(kit, job):
    async def handler(run):
        reply, name = asyncio.create_task(run.wait_for_event("reply")), "in time"
        try:
            for next_one in asyncio.as_completed([reply], timeout=3600):
                await next_one
        except TimeoutError:
            name = "late"
        await run.effect(name, job.pays(name))
        await reply
        await run.sleep("nap", 1)

    job.start(handler, for_s=4000)
    kit.client.send_event("job", "reply")
    assert job.advance(60).state == "SUCCEEDED"
    assert job.paid == ["late"]


def test_a_timeout_on_a_thread_runs_out_again(job):
    def handler(run):
        gave_up, name = threading.Event(), "in time"
        with ThreadPoolExecutor(1) as pool:
            try:
                pool.submit(run.step, "quote", gave_up.wait).result(timeout=1.2)
            except TimeoutError:
                name = "late"
            run.effect(name, job.pays(name))
            gave_up.set()
        run.sleep("nap", 1)

    assert job.start(handler).state == "SUCCEEDED"
    assert job.paid == ["late"]


@pytest.mark.parametrize(("busy_s", "patience_s", "state"), [(0.2, 30, "SUCCEEDED"), (30, 0.1, "IN_DOUBT")])
def test_a_lock_that_another_run_holds_during_a_replay_does_not_turn_a_race(
    job, monkeypatch, busy_s, patience_s, state
):
    monkeypatch.setattr("worker_sdk._replay.stalls._LOCK_S", 0)
    monkeypatch.setattr("worker_sdk._replay.stalls._RUNNING_S", patience_s)
    shared = asyncio.Lock()

    async def handler(run):
        async def pay():
            async with shared:
                await run.effect("card", job.pays("card"))

        if job.paid:
            await shared.acquire()
            asyncio.get_running_loop().call_later(busy_s, shared.release)
        card = asyncio.create_task(pay())
        done, _ = await asyncio.wait([card, asyncio.create_task(run.sleep("limit", 1))], return_when="FIRST_COMPLETED")
        await run.effect("receipt" if card in done else "voucher", job.pays("receipt" if card in done else "voucher"))
        await run.sleep("nap", 5)

    assert job.start(handler).state == state
    assert job.paid == ["card", "receipt"]


def test_effects_in_two_branches_of_a_select_are_refused_before_either_begins(job):
    async def handler(run):
        async def pay(name):
            await run.effect(name, job.pays(name))

        await run.select("pay", card=pay("card"), bank=pay("bank"))

    assert "only one branch of the select 'pay'" in job.start(handler).error
    assert job.tries == []


@pytest.mark.parametrize("delay_s", [0, 0.05])
def test_after_a_failure_gather_does_not_wait_for_an_event_inside_a_helper(job, delay_s):
    async def handler(run):
        async def approval():
            await asyncio.sleep(delay_s)
            await run.wait_for_event("ok")

        await run.gather(approval(), run.effect("ask", job.pays("ask", NotPerformed())))

    assert job.start(handler).state == "WAITING"
    assert job.paid == ["ask"]
