"""Due work is woken a part at a time, which must not show in the order of its starts."""

from datetime import timedelta
from unittest.mock import AsyncMock

import pytest

from authority.clock.bound import Bound, Sample
from authority.core.state import Pace
from tests.helpers import history

CROWD = 10
SOON = timedelta(seconds=2)  # A worker that has been silent for long is given nothing.


@pytest.fixture(autouse=True)
def small_batches(kit):
    kit.world.pace = Pace(timers=2)
    kit.restart()


def pause_and_resume(kit):
    kit.client.pause_schedule("z-first")
    kit.client.resume_schedule("z-first")


@pytest.mark.parametrize("rearm", [lambda kit: kit.restart(), pause_and_resume], ids=["restart", "pause"])
@pytest.mark.parametrize("recurs", [False, True], ids=["once", "interval"])
def test_a_key_goes_by_acceptance_however_its_timers_were_set(kit, hire, rearm, recurs):
    seen, at = hire(), kit.now + SOON
    # Its expiry is written in the batch that wakes one of the two, so that batch dispatches.
    kit.client.schedule(at - timedelta(seconds=1), "job", id="0-expires", expires_in=1)
    kit.client.pause_schedule("0-expires")
    for id in ("z-first", "a-second"):
        if recurs:
            kit.client.schedule_every(3600, "job", id, id=id, key="account", start_at=at)
        else:
            kit.client.schedule(at, "job", id, id=id, key="account")
    rearm(kit)

    kit.advance(60)

    assert [run.payload for run in seen] == ["z-first", "a-second"]


def test_a_cursor_keeps_its_place_on_a_key_while_its_expired_boundaries_are_written_off(kit, hire):
    kit.client.schedule_every(10, "job", "boundary", key="account", missed="catch_up", expires_in=12)
    kit.client.schedule(32, "job", "later", key="account")
    kit.advance(35)
    seen = hire()

    kit.run_until_idle()

    assert [run.payload for run in seen] == ["boundary", "later"]


def test_the_highest_priority_goes_first_from_the_back_of_a_crowd(kit, hire):
    seen, at = hire(), kit.now + SOON
    for priority in [0] * CROWD + [9]:
        kit.client.schedule(at, "job", priority, priority=priority)

    kit.advance(60)

    assert [run.payload for run in seen] == [9] + [0] * CROWD


@pytest.mark.parametrize("change", [{"key": "account"}, {"payload": 2}, {"priority": 3}], ids=str)
def test_a_replaced_schedule_does_not_overlap_its_own_earlier_run(kit, hire, change):
    async def body(run):
        await run.sleep("nap", 25)
        ends.append(kit.now)

    ends, seen = [], hire(body)
    kit.client.schedule_every(10, "job", id="sync", overlap="queue")
    kit.advance(12)

    kit.client.schedule_every(10, "job", id="sync", overlap="queue", replace=True, **change)
    kit.advance(30)

    second = next(run for run in seen if run.id != seen[0].id)
    assert second.started_at == ends[0]


def test_the_leader_rests_while_a_wider_bound_has_put_the_front_of_a_key_back_to_sleep(kit, hire):
    for id in ("z-first", "a-second"):
        kit.client.enqueue("job", id=id, key="account")
    time = kit.world.time

    async def ask():
        return {time.kind: Sample(Bound(time.true - 200_000, time.true), time.read())}

    time.ask = ask
    kit.advance(0.01)
    pause_and_resume(kit)
    seen = hire()

    kit.run_until_idle()
    assert seen == []

    kit.advance(1)
    assert [run.id for run in seen] == ["z-first", "a-second"]


@pytest.mark.parametrize("missed", ["skip", "coalesce"])
def test_the_run_for_missed_boundaries_waits_for_what_was_due_before_it(kit, hire, missed):
    kit.client.schedule_every(10, "job", "boundary at 30", key="account", missed=missed)
    kit.client.schedule(15, "job", "once at 15", key="account")
    kit.advance(35)
    seen = hire()

    kit.run_until_idle()

    assert [run.payload for run in seen] == ["once at 15", "boundary at 30"]


def test_a_boundary_that_is_caught_up_with_does_not_overtake_a_run_that_has_yet_to_be_loaded(kit, hire, monkeypatch):
    seen = hire()
    kit.client.schedule_every(200, "job", "boundary", key="account", start_at=kit.now + SOON, missed="skip")
    kit.client.schedule(300, "job", "earlier", key="account")
    kit.restart(down_for=450)
    with monkeypatch.context() as slow_store:
        slow_store.setattr(kit.world.maintenance, "load_due", AsyncMock())
        kit.run_until_idle()
    kit.run_until_idle()
    assert [run.payload for run in seen] == ["earlier", "boundary"]


@pytest.mark.parametrize("key", [None, "account"])
@pytest.mark.parametrize(("overlap", "state"), [("skip", "SKIPPED"), ("queue", "WAITING")])
def test_overlap_holds_when_a_one_time_schedule_becomes_recurring(kit, hire, key, overlap, state):
    async def nap(run):
        await run.sleep("nap", 9000)

    hire(nap)
    kit.client.enqueue("job", id="sync", key=key)
    kit.advance(10)
    kit.client.schedule("@hourly", "job", id="sync", overlap=overlap, replace=True)

    kit.advance(8000)
    assert [run.id for run in kit.client.get_runs()] == ["sync"]

    kit.advance(1100)
    assert history(kit)[1:] == [(state, 3600, 7200)]
