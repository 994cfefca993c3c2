"""Who gets in, and when. The kit starts on a Monday, at midnight UTC."""

import pickle
from contextlib import suppress
from datetime import timedelta

import pytest

from tests.helpers import START, at, history, prune
from worker_sdk import (
    ClockUncertain,
    Conflict,
    Duplicate,
    InDoubt,
    InvalidRequest,
    LimitExceeded,
    NotDue,
    RunExpired,
    Worker,
)

HOUR = 3600
DAY = 24 * HOUR
NINE = "0 9 * * *"


def trigger(kit, name="digest", **options):
    with kit.client.guard(name, **options) as run:
        return run


def test_a_name_runs_once(kit):
    first = trigger(kit, labels={"team": "x"})

    with pytest.raises(Duplicate) as refusal:
        trigger(kit)

    assert (first.id, first.action, first.attempt, first.scheduled_at) == ("digest", "digest", 1, START)
    assert refusal.value.run.state == "SUCCEEDED"
    assert refusal.value.run.guarded
    assert pickle.loads(pickle.dumps(refusal.value)).run == refusal.value.run
    assert [run.id for run in kit.client.get_runs(labels={"team": "x"})] == ["digest"]


def test_a_second_caller_is_told_who_holds_the_run_however_long_that_takes(kit):
    with kit.client.guard("digest") as run:
        kit.advance(DAY)
        kit.restart()
        with pytest.raises(Duplicate, match="is held by") as refusal:
            trigger(kit)
        assert kit.client.is_current(run.token, fence_key=run.fence_key)
    assert refusal.value.run.state == "RUNNING"
    assert kit.client.get_run("digest").state == "SUCCEEDED"


def test_it_waits_for_a_time_that_is_near_and_refuses_one_that_is_not(kit):
    with pytest.raises(NotDue, match="in 6"):
        trigger(kit, due=at(6))
    assert kit.now == START
    assert kit.client.get_run("digest") is None

    trigger(kit, due=at(4))

    assert kit.now == at(4)


def test_another_due_time_is_still_the_same_run(kit):
    trigger(kit, due=at(0))
    kit.advance(60)
    with pytest.raises(Duplicate, match="was due at 2027-01-04T00:00:00Z"):
        trigger(kit, due=at(60))


def test_an_expired_run_is_refused_and_leaves_no_trace(kit):
    with pytest.raises(RunExpired):
        trigger(kit, due=at(-60), expires_in=60)
    assert kit.client.get_run("digest") is None


def test_an_uncertain_clock_lets_nobody_in(kit):
    with kit.clock_uncertain(), pytest.raises(ClockUncertain):
        trigger(kit, wait=0.3)
    assert kit.now == at(0.3)
    assert kit.client.get_run("digest") is None


@pytest.mark.parametrize(
    ("offset_s", "boundary_s"), [(0, 9 * HOUR), (-4, 9 * HOUR), (HOUR, 9 * HOUR), (-6, -15 * HOUR), (-HOUR, -15 * HOUR)]
)
def test_cron_means_the_latest_boundary_or_one_within_the_wait(kit, offset_s, boundary_s):
    kit.advance(9 * HOUR + offset_s)
    run = trigger(kit, cron=NINE)
    assert run.scheduled_at == at(boundary_s)
    assert run.id == f"digest:{at(boundary_s):%Y-%m-%dT%H:%M:%SZ}"
    assert kit.now >= run.scheduled_at


def test_a_fast_host_finds_yesterdays_run_finished(kit):
    kit.advance(9 * HOUR)
    trigger(kit, cron=NINE, expires_in=300)
    kit.advance(23 * HOUR)

    with pytest.raises(Duplicate) as refusal:
        trigger(kit, cron=NINE, expires_in=300)

    assert refusal.value.run.scheduled_at == at(9 * HOUR)
    kit.advance(HOUR)
    assert trigger(kit, cron=NINE, expires_in=300).scheduled_at == at(33 * HOUR)


def test_a_wait_for_a_boundary_is_not_prolonged_by_the_one_after(kit):
    kit.advance(1)
    assert trigger(kit, cron="* * * * *", wait=150).scheduled_at == at(60)


def test_a_long_wait_does_not_skip_a_boundary_that_is_expected(kit):
    trigger(kit, cron="*/5 * * * *")
    kit.advance(301)
    assert trigger(kit, cron="*/5 * * * *", wait=600).scheduled_at == at(300)


def test_a_repeatable_doubt_that_no_trigger_took_over_goes_to_an_operator(kit):
    with pytest.raises(InDoubt), kit.client.guard("digest", cron="0 * * * *", key="k") as run:
        run.effect("email", lambda permit: 1 / 0, idempotent=True)
    kit.advance(HOUR)
    assert kit.client.get_run(run.id).state == "IN_DOUBT"
    with pytest.raises(NotDue, match="behind 'digest:"):
        trigger(kit, cron="0 * * * *", key="k", wait=0)

    kit.client.resolve(run.id, "email", performed=False)

    assert trigger(kit, cron="0 * * * *", key="k").scheduled_at == at(HOUR)
    kit.run_until_idle()
    assert kit.client.get_run(run.id).state == "EXPIRED"


def test_cancelling_a_failed_run_keeps_every_trigger_out(kit):
    with suppress(KeyError), kit.client.guard("digest"):
        raise KeyError
    assert kit.client.cancel_run("digest")
    with pytest.raises(Duplicate, match="CANCELLED"):
        trigger(kit)


def test_a_zone_places_the_boundary(kit):
    kit.advance(8 * HOUR)
    assert trigger(kit, cron=NINE, zone="Europe/Berlin").scheduled_at == at(8 * HOUR)


def test_a_rare_boundary_is_found(kit):
    assert trigger(kit, cron="0 0 29 2 *").scheduled_at.year == 2024


def test_a_late_trigger_is_recorded_and_the_boundary_can_still_be_run_by_hand(kit):
    kit.advance(10 * HOUR)
    with pytest.raises(RunExpired):
        trigger(kit, cron=NINE, expires_in=300)
    assert history(kit) == [("EXPIRED", 9 * HOUR, 9 * HOUR)]
    assert kit.client.get_schedule("digest").next_at == at(33 * HOUR)

    trigger(kit, cron=NINE)

    assert history(kit) == [("SUCCEEDED", 9 * HOUR, 9 * HOUR)]


def test_boundaries_without_a_trigger_are_recorded_at_the_next_one(kit):
    trigger(kit, cron="0 * * * *")
    kit.advance(3 * HOUR - 60)
    assert "Boundaries missed: 2" in kit.client.explain("digest").why
    kit.advance(60)

    trigger(kit, cron="0 * * * *")

    assert history(kit) == [("SUCCEEDED", 0, 0), ("SKIPPED", HOUR, 2 * HOUR), ("SUCCEEDED", 3 * HOUR, 3 * HOUR)]


def test_a_boundary_stays_done_after_its_record_is_pruned(kit):
    trigger(kit, cron="0 0 1 1 *")
    kit.advance(100 * DAY)
    prune(kit)
    assert list(kit.client.get_runs()) == []

    with pytest.raises(Duplicate) as refusal:
        trigger(kit, cron="0 0 1 1 *")

    assert refusal.value.run is None


def test_a_failed_run_whose_steps_are_pruned_is_not_taken_over(kit):
    kit.world.quota.retention_us = 1
    with suppress(KeyError), kit.client.guard("digest") as run:
        run.effect("email", lambda permit: None)
        raise KeyError
    kit.advance(HOUR)
    with pytest.raises(Duplicate, match="pruned"):
        trigger(kit)


def test_a_changed_expression_never_goes_back_behind_a_boundary_that_ran(kit):
    kit.advance(9 * HOUR)
    trigger(kit, cron=NINE)
    with pytest.raises(Duplicate):
        trigger(kit, cron="30 8 * * *")
    kit.advance(23.5 * HOUR)

    trigger(kit, cron="30 8 * * *")

    assert kit.client.get_schedule("digest").cron == "30 8 * * *"


def test_a_retired_guard_is_expected_again_from_its_next_run(kit):
    trigger(kit, cron="0 * * * *")
    assert kit.client.cancel_schedule("digest")
    with pytest.raises(Duplicate):
        trigger(kit, cron="0 * * * *")
    kit.advance(5 * HOUR)
    assert not kit.world.leader.state.untriggered

    trigger(kit, cron="0 * * * *")

    assert kit.client.get_schedule("digest").state == "ACTIVE"
    assert [state for state, _, _ in history(kit)] == ["SUCCEEDED", "SUCCEEDED"]


def test_a_paused_guard_lets_nobody_in(kit):
    trigger(kit, cron="0 * * * *")
    kit.client.pause_schedule("digest")
    kit.advance(HOUR)
    with pytest.raises(NotDue, match="paused"):
        trigger(kit, cron="0 * * * *")
    kit.client.resume_schedule("digest")
    assert trigger(kit, cron="0 * * * *").scheduled_at == at(HOUR)


def test_no_worker_is_ever_sent_a_guarded_run(kit, hire):
    seen = hire()
    with suppress(KeyError), kit.client.guard("job", cron="* * * * *") as run:
        raise KeyError
    kit.client.retry_run(run.id)
    kit.advance(30)
    assert seen == []
    assert "next trigger" in kit.client.explain(run.id).why
    with pytest.raises(Conflict, match="its own scheduler"):
        kit.client.trigger_schedule("job")
    with pytest.raises(Conflict, match="its own scheduler"):
        kit.client.backfill_schedule("job", at(0), at(120))
    assert kit.client.schedule("* * * * *", "job").id != "job"

    kit.advance(30)

    assert "not taken over by its guard's next boundary" in kit.client.get_run(run.id).error


def test_a_schedule_for_workers_can_take_over_from_a_guard_and_give_way_to_one(kit, hire):
    seen = hire()
    trigger(kit, cron="0 * * * *")
    with pytest.raises(Conflict, match="guarded"):
        kit.client.schedule("0 * * * *", "digest", id="digest")
    kit.client.schedule("0 * * * *", "job", id="digest", replace=True)
    kit.advance(HOUR)
    with pytest.raises(Conflict, match="run by workers"):
        trigger(kit, cron="0 * * * *")
    kit.client.cancel_schedule("digest")

    with pytest.raises(Duplicate):
        trigger(kit, cron="0 * * * *")

    assert [run.scheduled_at for run in seen] == [at(HOUR)]
    kit.advance(HOUR)
    assert trigger(kit, cron="0 * * * *").scheduled_at == at(2 * HOUR)


@pytest.mark.parametrize("options", [{}, {"cron": NINE}])
@pytest.mark.parametrize("taken_as", ["id", "task_id"])
def test_a_name_that_workers_have_is_refused(kit, options, taken_as):
    kit.client.schedule(DAY, "job", **{taken_as: "digest"})
    with pytest.raises(Conflict, match="another"):
        trigger(kit, **options)


def test_forgetting_the_expression_is_refused(kit):
    trigger(kit, cron=NINE)
    with pytest.raises(Conflict, match="has a cron expression"):
        trigger(kit)


def test_a_key_keeps_guards_and_workers_apart(kit, hire):
    seen = hire()
    with kit.client.guard("first", key="account") as first:
        kit.client.enqueue("job", key="account")
        with pytest.raises(NotDue, match="behind 'first'"):
            trigger(kit, "second", key="account", wait=0.2)
        assert seen == []

    second = trigger(kit, "second", key="account")

    assert first.token < seen[0].token < second.token


def test_a_guard_without_a_key_waits_for_work_that_has_its_name_as_a_key(kit):
    with kit.client.guard("first", key="digest"), pytest.raises(NotDue, match="behind 'first'"):
        trigger(kit, "digest", wait=0)
    assert trigger(kit, "digest").fence_key == "digest"


def test_a_doubt_keeps_its_key(kit):
    with pytest.raises(InDoubt), kit.client.guard("first", key="account") as run:
        run.effect("pay", lambda permit: 1 / 0)
    kit.advance(HOUR)
    with pytest.raises(NotDue, match="behind 'first'"):
        trigger(kit, "second", key="account", wait=0)

    kit.client.resolve("first", "pay", performed=False)

    assert trigger(kit, "second", key="account", wait=0).fence_key == "account"


def test_a_full_namespace_takes_no_new_guard(kit):
    kit.world.quota.pending = 1
    kit.client.schedule(DAY, "job")
    with pytest.raises(LimitExceeded):
        trigger(kit)


def test_a_guard_inside_a_handler_runs_once_for_two_runs(kit):
    paid = []
    worker = Worker()

    @worker.handler("job")
    async def job(run):
        with suppress(Duplicate):
            async with run.client.guard("shared") as guarded:
                await guarded.effect("pay", paid.append)
        return await run.step("after", lambda: run.id)

    kit.add_worker(worker)
    ids = [kit.client.enqueue("job").run_id for _ in range(2)]

    assert [kit.client.wait(id).result for id in ids] == ids
    assert len(paid) == 1


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("digest", {"cron": "0 25 * * *"}, "hour"),
        ("digest", {"cron": ""}, "cron is empty"),
        ("digest", {"cron": NINE, "due": START}, "not both"),
        ("digest", {"cron": NINE, "zone": "Mars/Olympus"}, "Mars/Olympus"),
        ("digest", {"zone": "Europe/Berlin"}, "zone needs"),
        ("digest", {"due": "tomorrow"}, "must be a datetime"),
        ("digest", {"due": START.replace(tzinfo=None)}, "zone"),
        ("digest", {"expires_in": timedelta(0)}, "expires_in"),
        ("digest", {"wait": -1}, "wait"),
        ("digest", {"ttl": 0}, "TTL"),
        ("digest", {"retry": 3}, "unknown option 'retry'"),
        ("", {}, "name is empty"),
        (7, {}, "name=7"),
        ("digest:2027-01-04T09:00:00Z", {}, "form of a recurring"),
    ],
)
def test_bad_input_is_refused_before_anything_is_claimed(kit, name, options, complaint):
    with pytest.raises(InvalidRequest, match=complaint):
        trigger(kit, name, **options)
    assert list(kit.client.get_runs()) == []
    assert list(kit.client.get_schedules()) == []
