"""What is done to one schedule never reaches a run that another one still wants, or one that is on record."""

from datetime import timedelta

import pytest

from tests.helpers import at, prune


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
