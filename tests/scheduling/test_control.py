from itertools import pairwise

import pytest

from tests.helpers import at, history, seconds
from worker_sdk import Conflict, LimitExceeded, NotFound, Retry

OK = "SUCCEEDED"


async def nap(run):
    await run.sleep("nap", 5)


def test_a_paused_one_time_schedule_waits_and_still_expires(kit, hire):
    seen = hire()
    for id, expires_in in (("kept", None), ("brief", 5)):
        kit.client.schedule(5, "job", id=id, expires_in=expires_in)
        kit.client.pause_schedule(id)
    kit.restart()
    kit.advance(20)
    assert (seen, kit.client.get_run("brief").state) == ([], "EXPIRED")
    kit.client.resume_schedule("kept")
    assert kit.client.wait("kept").state == OK


def test_resuming_can_skip_what_fell_due(kit, hire):
    hire()
    kit.client.schedule_every(10, "job", id="s", missed="catch_up")
    kit.client.pause_schedule("s")
    kit.advance(35)
    assert kit.client.schedule_every(10, "job", 2, id="s", missed="catch_up", replace=True).state == "PAUSED"
    kit.client.resume_schedule("s", skip_missed=True)
    kit.advance(5)
    assert history(kit) == [("SKIPPED", 10, 30), (OK, 40, 40)]


@pytest.mark.parametrize(
    ("overlap", "state", "ends_s"), [("skip", "SKIPPED", 101), ("queue", OK, 110), ("allow", OK, 106)]
)
def test_a_trigger_obeys_overlap_and_leaves_the_cursor(kit, hire, overlap, state, ends_s):
    hire(nap)
    kit.client.schedule_every(100, "job", id="s", overlap=overlap)
    kit.advance(101)
    extra = kit.client.trigger_schedule("s")
    kit.advance(20)
    run = kit.client.get_run(extra.id)
    assert (run.state, run.finished_at, kit.client.get_schedule("s").next_at) == (state, at(ends_s), at(200))


def test_a_trigger_brings_a_one_time_run_forward(kit, hire):
    seen = hire()
    kit.client.schedule(100, "job", id="s")
    assert kit.client.wait(kit.client.trigger_schedule("s").id).finished_at == at(0)
    kit.advance(200)
    assert len(seen) == 1
    with pytest.raises(Conflict, match="FINISHED"):
        kit.client.trigger_schedule("s")


def test_a_backfill_runs_only_boundaries_that_never_ran(kit, hire):
    seen, options = hire(), {"id": "s", "expires_in": 8, "replace": True}
    kit.client.schedule_every(10, "job", missed="skip", **options)
    for down_s in (35, 20):  # 10..20 and 40 are skipped; 30 and 50 run.
        kit.restart(down_for=down_s)
        kit.run_until_idle()
    kit.client.schedule_every(10, "job", missed="coalesce", **options)
    kit.restart(down_for=20)  # One run stands for 60..70.
    kit.run_until_idle()
    seen.clear()

    assert len(kit.client.backfill_schedule("s", at(1), at(999))) == 3
    assert kit.client.backfill_schedule("s", at(1), at(999)) == []
    kit.run_until_idle()
    assert [seconds(run.scheduled_at) for run in seen] == [10, 20, 40]
    assert kit.client.backfill_schedule("s", at(1), at(999)) == []


def test_a_backfill_of_a_paused_stretch_is_not_run_again_on_resuming(kit, hire):
    seen = hire()
    kit.client.schedule_every(10, "job", id="s")
    kit.client.pause_schedule("s")
    kit.advance(45)
    with pytest.raises(Conflict, match="still owes"):
        kit.client.backfill_schedule("s", at(20), at(30))
    kit.client.backfill_schedule("s", at(10), at(30))
    kit.client.resume_schedule("s")
    kit.run_until_idle()
    assert sorted(seconds(run.scheduled_at) for run in seen) == [10, 20, 30, 40]


def test_a_large_backfill_and_its_cancellation_span_commits(kit):
    kit.client.schedule("* * * * *", "job", "x" * 1000, id="s")
    with pytest.raises(LimitExceeded):
        kit.client.backfill_schedule("s", at(-1e6), at(0))
    assert len(kit.client.backfill_schedule("s", at(-60 * 2999), at(0))) == 3000
    assert kit.client.cancel_schedule("s")
    assert len(history(kit, state="CANCELLED")) == 3000


def test_start_and_end_bounds(kit, hire):
    hire()
    kit.client.schedule_every(10, "job", id="every", start_at=at(25), end_at=at(45))
    kit.client.schedule("* * * * *", "job", id="cron", start_at=at(120), end_at=at(200))
    kit.advance(1000)
    assert [last for _, _, last in history(kit)] == [25, 35, 45, 120, 180]
    assert {s.id for s in kit.client.get_schedules(state="finished")} == {"every", "cron"}


def test_priority_goes_first_but_never_within_a_key(kit, hire):
    for id, priority, key in (("low", -1, None), ("k1", 0, "k"), ("k2", 9, "k"), ("high", 5, None)):
        kit.client.enqueue("job", id=id, priority=priority, key=key)
    seen = hire(concurrency=1)
    kit.run_until_idle()
    assert [run.id for run in seen] == ["high", "k1", "k2", "low"]


def test_start_within_limits_the_start_alone(kit, hire):
    kit.client.enqueue("job", id="late", start_within=2)
    kit.advance(2)
    kit.client.enqueue("job", id="long", start_within=2)
    hire(nap)
    kit.advance(10)
    assert [kit.client.get_run(id).state for id in ("late", "long")] == ["EXPIRED", OK]


def test_a_handler_may_cancel_its_own_schedule_and_all_with_a_label(kit, hire):
    async def body(run):
        counts = [
            await run.client.cancel_schedule(run.schedule_id),
            await run.client.cancel_schedules(labels=run.labels),
        ]
        return await run.effect("goodbye", lambda permit: counts)

    hire(body)
    kit.client.schedule_every(10, "job", labels={"user": "1"})
    for user in "112":
        kit.client.schedule(500, "other", labels={"user": user})
    kit.advance(100)
    assert [run.result for run in kit.client.get_runs(action="job")] == [[True, 2]]
    assert [s.labels for s in kit.client.get_schedules()] == [{"user": "2"}]


def test_a_failed_run_can_be_retried_with_fresh_attempts(kit, hire):
    async def body(run):
        assert run.attempt >= 4

    hire(body)
    kit.client.enqueue("job", id="x", retry=Retry(2, base_delay=0))
    assert kit.client.wait("x").state == "FAILED"
    kit.client.retry_run("x")
    assert (kit.client.wait("x").attempt, history(kit)) == (4, [(OK, 0, 0)])
    with pytest.raises(Conflict, match="SUCCEEDED"):
        kit.client.retry_run("x")
    with pytest.raises(NotFound):
        kit.client.retry_run("y")


def test_backoff_is_jittered_under_a_doubling_ceiling(kit, hire):
    async def body(run):
        raise ValueError

    seen = hire(body)
    kit.client.enqueue("job", id="x", retry=Retry(8, base_delay=1, max_delay=10))
    kit.advance(100)
    gaps = [(b.started_at - a.started_at).total_seconds() for a, b in pairwise(seen)]
    assert all(gap < ceiling for gap, ceiling in zip(gaps, (1, 2, 4, 8, 10, 10, 10), strict=True))
    assert max(gaps) > 2


@pytest.mark.slow
def test_queries_filter_and_page(kit, hire):
    for n in range(1200):
        kit.client.schedule(n + 1, "job" if n % 2 else "other", id=f"s{n}", labels={"third": str(n % 3)})
    kit.client.schedule("@daily", "job", id="daily")

    def numbers(items):
        return [int(item.id[1:]) for item in items]

    assert numbers(kit.client.get_schedules(type="delayed")) == list(range(1200))
    assert numbers(kit.client.get_schedules(action="job", labels={"third": "0"})) == list(range(3, 1200, 6))
    assert numbers(kit.client.get_schedules(start=at(11), end=at(13))) == [10, 11, 12]
    hire()
    kit.restart(down_for=1000)
    kit.run_until_idle()
    assert numbers(kit.client.get_runs(state="READY", action="job")) == list(range(1001, 1200, 2))
    assert sorted(numbers(kit.client.get_runs(state=OK))) == list(range(1, 1000, 2))
    assert sorted(numbers(kit.client.get_runs(labels={"third": "1"}, since=at(995), until=at(1001)))) == [
        994,
        997,
        1000,
    ]
    assert numbers(kit.client.get_runs(schedule_id="s7")) == [7]
    assert len(list(kit.client.get_runs())) == 1200


def test_explain_says_why_not(kit, hire):
    kit.client.schedule_every(10, "nobody", id="overdue")
    for id in ("first", "second"):
        kit.client.enqueue("job", id=id, key="k")
    kit.client.schedule(100, "job", id="later")
    kit.advance(33)
    hire(nap)
    kit.advance(2)
    why = {id: kit.client.explain(id).why for id in ("overdue", "first", "second", "later")}
    assert "overdue by 25 s: 3 owed" in why["overdue"]
    assert "no connected worker handles 'nobody'" in why["overdue"]
    assert "claimed 33 s later. It waits for sleep:nap" in why["first"]
    assert "behind first" in why["second"]
    assert "next due at 2027-01-04T00:01:40Z" in why["later"]
    with kit.clock_uncertain():
        assert "held, because this host's clock is" in kit.client.explain("overdue").why


def test_a_schedule_can_be_cancelled_during_its_last_run(kit, hire):
    hire(nap)
    kit.client.schedule_every(10, "job", id="s", end_at=at(10))
    kit.advance(11)
    assert kit.client.cancel_schedule("s")
    assert history(kit) == [("CANCELLED", 10, 10)]


@pytest.mark.parametrize("earlier", ["0 */2 * * *", "FREQ=HOURLY;INTERVAL=2", 7200])
def test_a_backfill_fills_the_gaps_in_a_coalesced_run_of_an_earlier_timetable(kit, hire, earlier):
    create = kit.client.schedule if isinstance(earlier, str) else kit.client.schedule_every
    create(earlier, "job", id="tick", start_at=at(7200))
    kit.advance(6.5 * 3600)
    seen = hire()
    kit.run_until_idle()
    kit.client.schedule("@hourly", "job", id="tick", replace=True)

    kit.client.backfill_schedule("tick", at(3600), at(6 * 3600))
    kit.run_until_idle()

    assert seen[0].coalesced.count == 3
    assert sorted(run.scheduled_at for run in seen[1:]) == [at(3600), at(3 * 3600), at(5 * 3600)]


@pytest.mark.parametrize(("is_held", "state"), [(True, "SKIPPED"), (False, "SUCCEEDED")])
def test_an_active_schedule_skips_what_it_owes_only_while_dispatch_is_held(kit, hire, is_held, state):
    kit.client.schedule("@hourly", "job", id="tick")
    kit.advance(7300)
    kit.world.leader.state.head.held = "it was restored" if is_held else ""

    kit.client.resume_schedule("tick", skip_missed=True)
    kit.restart()
    kit.client.resume_dispatch()
    hire()
    kit.advance(3600)

    assert history(kit) == [(state, 3600, 7200), ("SUCCEEDED", 10_800, 10_800)]


def test_while_dispatch_is_held_a_backfill_turns_a_schedules_last_boundaries_into_runs(kit):
    kit.client.schedule("@hourly", "job", id="tick", end_at=at(7200))
    kit.advance(7300)
    kit.world.leader.state.head.held = "it was restored"

    kit.client.backfill_schedule("tick", at(3600), at(7200))

    assert history(kit) == [("READY", 3600, 3600), ("READY", 7200, 7200)]
