"""All that a namespace stores counts against its limits, and a full namespace can still wind down."""

from datetime import UTC, datetime

import pytest

from authority.core.model.quota import MIB, Quota
from tests.helpers import at, history, seconds
from worker_sdk import LimitExceeded


def test_a_backfill_that_would_pass_the_limit_is_refused_whole(kit):
    kit.world.quota.pending = 20
    kit.client.schedule("@hourly", "job", id="tick")

    with pytest.raises(LimitExceeded, match="max-pending"):
        kit.client.backfill_schedule("tick", at(-30 * 3600), at(-1))

    assert list(kit.client.get_runs()) == []
    assert len(kit.client.backfill_schedule("tick", at(-5 * 3600), at(-1))) == 5


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "America/Adak"])
def test_a_backfill_at_the_end_of_time_does_not_end_the_term(kit, zone):
    kit.client.schedule("30 6 * * *", "job", id="tick", zone=zone)
    term, last = kit.world.leader.state.head.term, datetime.max.replace(tzinfo=UTC)

    assert kit.client.backfill_schedule("tick", last, last) == []

    kit.run_until_idle()
    assert kit.world.leader.state.head.term == term


def test_steps_stop_at_the_limit_and_count_no_more_once_their_run_is_over(kit, hire):
    async def body(run):
        for number in range(run.payload):
            await run.step(f"page{number}", lambda number=number: f"{run.id}{number}" + "x" * 30_000)
        await run.wait_for_event("approval")

    hire(body)
    kit.world.quota.pending_bytes = 200_000
    kit.client.enqueue("job", 5, id="modest")
    kit.run_until_idle()
    assert kit.client.status().pending_bytes > 150_000

    kit.client.enqueue("job", 5, id="too-many")
    kit.advance(60)
    assert "max-pending-size" in kit.client.get_run("too-many").error

    kit.client.cancel_run("modest")
    assert kit.client.status().pending_bytes < 1000


def test_a_full_namespace_finishes_and_cancels_what_it_has(kit, hire):
    async def body(run):
        await run.effect("send", lambda permit: "sent")

    for id in ("kept", "dropped"):
        kit.client.schedule(5, "job", "x" * 1000, id=id)
    kit.world.quota.pending_bytes = 2000
    with pytest.raises(LimitExceeded):
        kit.client.enqueue("job")

    assert kit.client.cancel_schedule("dropped")
    hire(body)
    kit.advance(10)
    assert kit.client.get_run("kept").state == "SUCCEEDED"


def test_a_large_namespace_is_refused_while_a_small_one_still_has_room():
    quota = Quota(store_bytes=100 * MIB, used_bytes=75 * MIB)

    assert "near its quota" in quota.work_refusal(pending=1, pending_bytes=40 * MIB)
    assert "near its quota" in quota.step_refusal(40 * MIB, step_bytes=0, large_value_bytes=MIB)
    assert quota.work_refusal(pending=1, pending_bytes=MIB) == ""


def test_a_retry_counts_as_new_work(kit):
    kit.world.quota.pending = 1
    kit.client.schedule(at(100), "job", id="cancelled")
    kit.client.cancel_run("cancelled")
    kit.client.schedule(at(100), "job")

    with pytest.raises(LimitExceeded, match="max-pending"):
        kit.client.retry_run("cancelled")


async def await_approval(run):
    await run.wait_for_event("approval")


@pytest.mark.parametrize("call", ["replace", "debounce"])
def test_a_replace_that_adds_a_run_counts_against_the_limit(kit, hire, call):
    def send(payload):
        if call == "replace":
            kit.client.enqueue("job", payload, id="doc", replace=True)
        else:
            kit.client.debounce("doc", 0, "job", payload)
        kit.run_until_idle()

    hire(await_approval)
    kit.world.quota.pending = 3
    for payload in range(3):
        send(payload)

    with pytest.raises(LimitExceeded, match="max-pending"):
        send(3)

    assert len(list(kit.client.get_runs())) == 3


@pytest.mark.parametrize("task_id", [None, "another"])
def test_a_full_namespace_can_replace_a_run_that_has_not_started(kit, task_id):
    kit.world.quota.pending = 1
    kit.client.schedule(60, "job", "old", id="doc")

    kit.client.schedule(60, "job", "new", id="doc", task_id=task_id, replace=True)

    assert [run.payload for run in kit.client.get_runs(state="READY")] == ["new"]


@pytest.mark.parametrize("resident", [0, 1000])
def test_overlapping_runs_stop_at_the_limit_and_go_on_when_there_is_room(kit, hire, resident):
    hire(await_approval)
    kit.world.quota.pending = 4
    kit.world.quota.resident = resident
    kit.client.schedule(10**6, "job", id="far-off")
    kit.client.schedule("@hourly", "job", id="tick")

    kit.advance(6 * 3600 + 1)
    assert [last for _, _, last in history(kit, schedule_id="tick")] == [3600, 7200, 10_800]
    assert "max-pending" in kit.client.explain("tick").why

    kit.client.cancel_schedule("far-off")
    kit.run_until_idle()
    assert history(kit, schedule_id="tick")[3:] == [("WAITING", 14_400, 21_600)]


def test_a_recurring_schedule_goes_on_in_a_full_namespace_one_run_at_a_time(kit, hire):
    async def nap(run):
        await run.sleep("nap", 5000)

    seen = hire(nap)
    kit.client.schedule("@hourly", "job", id="tick")
    kit.client.schedule(10**6, "job", id="far-off")
    kit.world.quota.pending = 1

    kit.advance(9000)

    assert [state for state, _, _ in history(kit, schedule_id="tick")] == ["SUCCEEDED", "WAITING"]
    assert seconds(seen[-1].started_at) == pytest.approx(8600, abs=1)


def test_a_full_namespace_refuses_to_move_a_schedule_away_from_its_unfinished_run(kit, hire):
    hire(await_approval)
    kit.world.quota.pending = 1
    kit.client.schedule("@hourly", "job", id="tick")
    kit.advance(3601)

    with pytest.raises(LimitExceeded, match="max-pending"):
        kit.client.schedule("@hourly", "job", id="tick", task_id="another", replace=True)


def test_in_a_full_namespace_a_schedule_that_became_recurring_waits_for_its_first_run(kit, hire):
    hire(await_approval)
    kit.world.quota.pending = 1
    kit.client.enqueue("job", id="tick")
    kit.run_until_idle()

    kit.client.schedule("@hourly", "job", id="tick", replace=True)
    kit.advance(3601)
    assert [run.id for run in kit.client.get_runs()] == ["tick"]

    kit.client.send_event("tick", "approval")
    kit.run_until_idle()
    assert [state for state, _, _ in history(kit)] == ["SUCCEEDED", "WAITING"]
