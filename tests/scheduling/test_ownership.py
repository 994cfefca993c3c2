"""What is done to one schedule never reaches a run that another one still wants, or one that is on record."""

from datetime import timedelta

import pytest

from tests.helpers import at, prune
from worker_sdk import Conflict


async def nap(run):
    await run.sleep("nap", 40)


def test_a_schedule_that_has_left_a_task_cannot_cancel_its_run(kit, hire):
    seen = hire()
    for id in ("leaver", "stayer"):
        kit.client.schedule(at(500), "job", id=id, task_id="invoice")
    kit.client.schedule(at(500), "job", id="leaver", task_id="receipt", replace=True)

    kit.client.cancel_schedule("leaver")
    kit.advance(600)

    assert [run.id for run in seen] == ["invoice"]


@pytest.mark.parametrize("first", ["blue", "green"])
def test_a_shared_run_is_cancelled_only_with_the_last_of_its_schedules(kit, hire, first):
    hire(nap)
    for id in ("blue", "green"):
        kit.client.schedule_every(300, "job", id=id, task_id="sync")
    kit.advance(310)
    [run] = kit.client.get_runs()

    kit.client.cancel_schedule(first)
    assert kit.client.get_run(run.id).state == "WAITING"

    kit.client.cancel_schedule("green" if first == "blue" else "blue")
    assert kit.client.get_run(run.id).state == "CANCELLED"


def test_a_schedule_still_cancels_the_run_that_it_left_under_its_former_task_id(kit, hire):
    hire(nap)
    kit.client.schedule_every(300, "job", id="report", task_id="old")
    kit.advance(310)
    kit.client.schedule_every(300, "job", id="report", task_id="new", replace=True)
    kit.restart()

    kit.client.cancel_schedule("report")

    assert [run.state for run in kit.client.get_runs()] == ["CANCELLED"]


def test_a_shared_run_gets_the_payload_that_its_schedules_were_replaced_with(kit, hire):
    seen = hire()
    for payload in ("draft", "final"):
        for id in ("blue", "green"):
            kit.client.schedule(at(500), "job", payload, id=id, task_id="send", replace=True)

    kit.advance(600)

    assert [run.payload for run in seen] == ["final"]


def test_the_last_schedule_of_a_task_can_move_its_run(kit, hire):
    seen = hire()
    for id in ("blue", "green"):
        kit.client.schedule(at(500), "job", id, id=id, task_id="send")
    kit.client.cancel_schedule("blue")

    kit.client.schedule(at(700), "job", "moved", id="green", task_id="send", replace=True)
    kit.advance(900)

    assert [(run.payload, run.started_at) for run in seen] == [("moved", at(700))]


def test_explain_takes_an_id_for_the_run_that_has_it(kit, hire):
    async def body(run):
        await run.effect("divide", lambda permit: 6 / run.payload)

    hire(body)
    for divisor in (0, 2):
        kit.client.enqueue("job", divisor, id="sum", replace=True)
        kit.advance(10)

    assert kit.client.explain("sum").run.state == "IN_DOUBT"
    assert kit.client.explain("sum:v2").run.state == "SUCCEEDED"


def test_a_new_run_takes_a_free_id_when_its_schedule_has_been_pruned(kit, hire):
    paid = []

    async def body(run):
        await run.effect("pay", lambda permit: paid.append(run.payload))
        if run.payload == "patient":
            await run.wait_for_event("never")

    hire(body)
    for payload in ("patient", "quick"):
        kit.client.enqueue("job", payload, id="order", replace=True)
        kit.advance(10)
    kit.advance(timedelta(days=40))
    prune(kit)
    assert kit.client.get_run("order:v2") is None

    kit.client.enqueue("job", "latest", id="order", replace=True)
    kit.advance(10)

    assert paid == ["patient", "quick", "latest"]
    assert kit.client.get_run("order").payload == "patient"
    assert kit.client.get_run("order").state == "WAITING"


def share(kit, id, second, payload=None, **options):
    return kit.client.schedule(at(second), "job", payload, id=id, task_id="send", **options)


@pytest.mark.parametrize("edits", [0, 1, 12])
@pytest.mark.parametrize("is_pruned", [False, True])
def test_sharers_that_move_to_one_date_in_turn_run_it_once(kit, hire, edits, is_pruned):
    seen = hire()
    kit.world.quota.retention_us = 3600 * 10**6
    for draft in range(edits + 1):
        share(kit, "blue", 10, draft, replace=True)
    share(kit, "green", 10)
    kit.advance(20)
    share(kit, "blue", 25, replace=True)
    kit.advance(3 * 3600 if is_pruned else 10)

    share(kit, "green", 25, replace=True)
    kit.advance(10)

    assert [run.scheduled_at for run in seen] == [at(10), at(25)]


@pytest.mark.parametrize("revived_after", [0, 200])
def test_a_revived_schedule_shares_the_run_that_its_task_has_for_that_date(kit, hire, revived_after):
    seen = hire()
    share(kit, "blue", 100)
    kit.client.cancel_schedule("blue")
    share(kit, "green", 150)
    share(kit, "green", 100, replace=True)
    kit.advance(revived_after)

    revived = share(kit, "blue", 100)
    kit.advance(200)

    assert [run.id for run in seen] == [revived.run_id]


def test_a_new_sharer_joins_the_run_that_its_task_was_moved_to(kit, hire):
    seen = hire()
    for second in (10, 30):
        share(kit, "blue", second, replace=True)
        kit.advance(20)

    assert share(kit, "green", 30).run_id == seen[-1].id


def test_a_schedule_is_revived_at_its_own_date_after_a_sharer_has_moved_their_run(kit, hire):
    seen = hire()
    for id in ("blue", "green"):
        share(kit, id, 100)
    kit.client.cancel_schedule("green")
    share(kit, "blue", 500, replace=True)
    kit.client.cancel_schedule("blue")

    share(kit, "green", 100)
    kit.advance(600)

    assert [run.scheduled_at for run in seen] == [at(100)]


def test_a_new_sharer_does_not_restart_a_run_that_was_cancelled_midway(kit, hire):
    hire(nap)
    share(kit, "blue", 10)
    kit.advance(20)
    kit.client.cancel_run("send")

    with pytest.raises(Conflict, match="cancelled after it had started"):
        share(kit, "green", 10)

    assert kit.client.get_run("send").state == "CANCELLED"


def test_a_cancelled_schedule_can_stop_its_run_again_after_a_retry(kit):
    kit.client.schedule(at(100), "job", id="once")
    kit.client.cancel_schedule("once")
    kit.client.retry_run("once")

    assert kit.client.cancel_schedule("once")
    assert kit.client.get_run("once").state == "CANCELLED"
    assert not kit.client.cancel_schedule("once")


def test_sharers_that_are_both_replaced_make_one_new_run_whatever_their_versions(kit, hire):
    seen = hire()
    shared = {"task_id": "shared", "replace": True}
    for id, payload in (("blue", 1), ("green", 1), ("green", 2)):
        kit.client.schedule(kit.now, "job", payload, id=id, **shared)
    kit.run_until_idle()

    for id in ("green", "blue"):
        kit.client.schedule(kit.now, "job", 3, id=id, **shared)
        kit.run_until_idle()

    assert [run.payload for run in seen] == [1, 3]


def test_a_sharer_that_is_replaced_late_joins_the_run_that_the_others_replace_made(kit, hire):
    seen = hire()
    shared = {"task_id": "shared", "replace": True}
    for id in ("blue", "green"):
        kit.client.schedule(kit.now, "job", 1, id=id, **shared)
    kit.client.cancel_run("shared")

    for id in ("green", "blue"):
        kit.client.schedule(kit.now, "job", 2, id=id, **shared)
        kit.run_until_idle()

    assert [run.payload for run in seen] == [2]


def test_a_schedule_that_is_moved_to_a_date_which_a_sharer_has_run_does_not_run_it_again(kit, hire):
    seen, date = hire(), kit.now + timedelta(seconds=10)
    kit.client.schedule(3600, "job", id="report")
    kit.client.cancel_schedule("report")
    kit.client.schedule(date, "job", id="sharer", task_id="report")
    kit.advance(20)
    kit.client.schedule(date, "job", id="report", replace=True)
    kit.advance(20)
    assert len(seen) == 1


def test_a_cancel_reaches_a_run_that_was_retried_on_a_former_task(kit, hire):
    seen = hire()
    kit.client.schedule(at(500), "job", id="mover", task_id="invoice")
    kit.client.schedule(at(500), "job", id="mover", task_id="receipt", replace=True)
    kit.client.retry_run("invoice")
    kit.restart()

    kit.client.cancel_schedule("mover")
    kit.advance(600)

    assert seen == []


@pytest.mark.parametrize("has_moved", [False, True])
def test_a_schedule_that_finished_or_moved_keeps_its_run_when_another_takes_the_task(kit, hire, has_moved):
    hire(nap)
    kit.client.schedule("@hourly", "job", id="old", task_id="sync", end_at=None if has_moved else at(3600))
    kit.advance(3610)
    [run] = kit.client.get_runs()
    if has_moved:
        kit.client.schedule("@hourly", "job", id="old", task_id="elsewhere", replace=True)
    kit.client.schedule("@monthly", "job", id="new", task_id="sync")

    assert kit.client.cancel_schedule("old")

    assert kit.client.get_run(run.id).state == "CANCELLED"
    assert kit.client.get_schedule("new").state == "ACTIVE"


def test_a_schedule_that_joins_a_live_one_inherits_its_runs(kit, hire):
    hire(nap)
    kit.client.schedule("@hourly", "job", id="blue", task_id="sync")
    kit.advance(3610)
    kit.client.schedule("@hourly", "job", id="green", task_id="sync")

    kit.client.cancel_schedule("blue")
    assert [run.state for run in kit.client.get_runs(schedule_id="sync")] == ["WAITING"]

    kit.client.cancel_schedule("green")
    assert [run.state for run in kit.client.get_runs(schedule_id="sync")] == ["CANCELLED"]


def test_a_new_payload_makes_no_second_run_while_the_shared_one_is_under_way(kit, hire):
    hire(nap)
    for id in ("blue", "green"):
        kit.client.schedule(at(10), "job", "old", id=id, task_id="invoice")
    kit.advance(20)

    kit.client.schedule(at(10), "job", "new", id="blue", task_id="invoice", replace=True)
    kit.advance(100)

    assert [(run.id, run.payload) for run in kit.client.get_runs()] == [("invoice", "old")]
