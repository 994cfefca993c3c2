"""All that a namespace stores counts against its limits, and a full namespace can still wind down."""

from datetime import UTC, datetime

import pytest

from authority.core.model.quota import MIB, Quota
from tests.helpers import at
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
