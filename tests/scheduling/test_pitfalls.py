"""Faults that users of other schedulers have met."""

from datetime import UTC, datetime, timedelta

import pytest

from authority.clock.units import DAY_US, SECOND_US
from authority.core import tick
from authority.timetable import cron, zones
from tests.helpers import at, damage, history
from worker_sdk import Conflict, InvalidRequest, Retry

OK = "SUCCEEDED"
HOUR_S, DAY_S = 3600, 86_400


def test_a_worker_killed_in_a_no_overlap_run_does_not_stop_the_schedule(kit, hire):
    async def body(run):
        await run.effect("e", lambda permit: None)

    hire(body)
    kit.client.schedule_every(10, "job")
    kit.crash(after_effect="e")
    kit.advance(30)
    assert history(kit) == [("IN_DOUBT", 10, 10), (OK, 20, 20), (OK, 30, 30)]


@pytest.mark.parametrize("suspended", [True, False])
def test_78_minutes_of_suspend_give_one_run_as_a_restart_does(kit, hire, suspended):
    seen = hire()
    kit.client.schedule_every(10, "job", missed="skip")
    kit.run_until_idle()
    if suspended:
        kit.world.time.true += 78 * 60 * SECOND_US
        kit._do(kit.world._clock.sample())
    else:
        kit.restart(down_for=78 * 60)
    kit.run_until_idle()
    assert (len(seen), history(kit)) == (1, [("SKIPPED", 10, 4670), (OK, 4680, 4680)])


def test_more_than_100_missed_minutes_do_not_stop_a_cron(kit, hire):
    seen = hire()
    kit.client.schedule("* * * * *", "job", missed="catch_up")
    kit.restart(down_for=130 * 60)
    kit.advance(60)
    assert len(seen) == 131


@pytest.mark.parametrize(("expires_in", "state"), [(300, OK), (60, "EXPIRED")])
def test_down_across_a_boundary_it_runs_if_fresh_or_says_why_not(kit, hire, expires_in, state):
    hire()
    kit.client.schedule("30 8 * * *", "job", expires_in=expires_in)
    kit.advance(8.5 * HOUR_S - 13)
    kit.restart(down_for=78)
    kit.run_until_idle()
    [run] = kit.client.get_runs()
    assert (run.state, run.error) == (state, None if state == OK else "it expired at 2027-01-04T08:31:00Z")


def test_stale_alerts_expire_visibly_and_send_nothing(kit, hire):
    seen = hire()
    for _ in range(3):
        kit.client.schedule(at(11 * HOUR_S), "job", expires_in=600)
    kit.restart(down_for=22 * HOUR_S + 600)
    kit.run_until_idle()
    assert (seen, len(history(kit, state="EXPIRED"))) == ([], 3)


def test_a_weekly_interval_registered_at_each_daily_restart_runs_weekly(kit, hire):
    seen = hire()
    for _ in range(22):
        kit.restart()
        kit.client.schedule_every(7 * DAY_S, "job", {"b": 1, "a": 2})
        kit.advance(DAY_S)
    assert [run.started_at for run in seen] == [at(7 * DAY_S * week) for week in (1, 2, 3)]
    assert len(list(kit.client.get_schedules())) == 1


@pytest.mark.parametrize("step_us", [3653 * DAY_US, -120 * SECOND_US])
def test_a_stepped_clock_holds_the_cursor_and_repeats_no_boundary(kit, hire, step_us, caplog):
    seen = hire()
    kit.client.schedule_every(1, "job", id="s", missed="catch_up")
    kit.advance(3)
    stored = dict(kit.world.store.records["default"])
    kit.world.time.wall_offset_us = step_us
    kit.advance(5)
    assert (kit.client.clock().state, kit.client.get_schedule("s").next_at) == ("CLOCK_UNCERTAIN", at(4))
    assert kit.world.store.records["default"] == stored
    assert "clock_uncertain" in caplog.text
    kit.world.time.wall_offset_us = 0
    kit.run_until_idle()
    assert [run.scheduled_at for run in seen] == [at(second) for second in range(1, 9)]


def test_a_timer_that_wakes_early_gives_one_run(kit, hire):
    seen = hire()
    kit.client.schedule("* * * * *", "job")
    for step_s, runs in ((59, 0), (0.999999, 0), (0.000001, 1), (1, 1)):
        kit.advance(step_s)
        assert len(seen) == runs


@pytest.mark.parametrize("days", [200, 36_500])
def test_a_far_due_time_neither_overflows_nor_spins(kit, hire, days):
    kit.world.quota.resident = 1  # It is about the timer, which an evicted schedule does not have.
    seen = hire()
    kit.client.schedule(timedelta(days=days), "job")
    kit.run_until_idle()
    assert tick.waits_us(kit.world.leader.state, kit.world._clock.now()) == [days * DAY_US]
    kit.advance(timedelta(days=days + 1))
    assert [run.started_at for run in seen] == [at(days * DAY_S)]


def test_a_crash_loop_that_registers_schedules_keeps_one_each_and_firing(kit, hire):
    seen = hire()
    for _ in range(40):
        kit.client.schedule_every(60, "job")
        kit.client.schedule("* * * * *", "job")
        kit.advance(3)
        kit.crash()
    assert (len(list(kit.client.get_schedules())), len(seen)) == (2, 4)


@pytest.mark.parametrize("wrong", [{"id": ""}, {"when": "0 0 31 4 *"}])
def test_an_empty_id_and_31_april_are_refused(kit, wrong):
    with pytest.raises(InvalidRequest):
        kit.client.schedule(**{"when": "@daily", "action": "job"} | wrong)


def test_a_handler_that_kills_its_worker_fails_at_the_attempt_limit(kit, hire):
    async def body(run):
        kit.world.processes[0].kill()

    seen = hire(body)
    kit.client.enqueue("job", id="poison", retry=Retry(3))
    kit.advance(60)
    run = kit.client.get_run("poison")
    assert (run.state, len(seen)) == ("FAILED", 3)
    assert "lease lapsed" in run.error


@pytest.mark.parametrize("key", [b"open/run/bad1", b"open/schedule/bad2", b"open/task/bad2"])
@pytest.mark.parametrize("garbage", [b"\xff\xff", b"\x78\x01"])
def test_an_unreadable_record_is_set_aside_while_all_others_run(kit, hire, caplog, key, garbage):
    seen = hire()
    for name in ("bad", "good"):
        kit.client.schedule(10, "job", id=f"{name}1")
        kit.client.schedule_every(10, "job", id=f"{name}2")
    damage(kit, key, garbage)
    kit.restart()
    kit.advance(10)
    bad = key.decode().rpartition("/")[2]
    assert {run.schedule_id for run in seen} == {"bad1", "bad2", "good1", "good2"} - {bad}
    assert "record_set_aside" in caplog.text
    assert any(key.decode() in line for line in kit.client.status().set_aside)
    assert kit.world.store.records["default"][key] == garbage

    with pytest.raises(Conflict, match="cannot be read"):
        kit.client.schedule_every(10, "job", id=bad)
    kit.client.schedule_every(10, "job", id=bad, replace=True)
    kit.advance(10)
    assert bad in {run.schedule_id for run in seen}


def test_after_a_tz_update_new_boundaries_follow_it_and_old_records_do_not(kit, hire, monkeypatch):
    hire()
    kit.client.schedule("0 9 * * *", "job", zone="Europe/Berlin")
    kit.advance_to(datetime(2027, 1, 5, tzinfo=UTC))
    moscow = zones.zone("Europe/Moscow")
    monkeypatch.setattr(zones, "zone", lambda name: moscow)
    version = zones.TZ_VERSION
    monkeypatch.setattr(zones, "TZ_VERSION", "2099z")
    cron.cron.cache_clear()
    try:
        kit.restart()
        kit.advance(DAY_S)
    finally:
        monkeypatch.undo()
        kit.world.after_batch = None  # The cursor in memory still follows the rules that have just been undone.
        cron.cron.cache_clear()
    assert [(run.scheduled_at.hour, run.tz_version) for run in kit.client.get_runs()] == [(6, "2099z"), (8, version)]


def test_day_of_month_and_weekday_together_match_either(kit, hire):
    seen = hire()
    kit.client.schedule("0 0 13 * fri", "job")
    kit.advance(12 * DAY_S)
    assert [run.scheduled_at.day for run in seen] == [8, 13, 15]
