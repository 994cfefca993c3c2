"""A run keeps its true date, a replace owes nothing from the past, and listings go by the time that they name."""

from datetime import UTC, datetime
from unittest import mock

import pytest

from authority.core.state import Pace
from tests.helpers import at, seconds

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("restarts", [False, True])
def test_an_enqueue_on_an_uncertain_clock_is_dated_to_its_acceptance(kit, hire, restarts):
    seen = hire()
    kit.advance(1)
    with kit.clock_uncertain():
        kit.advance(5000)
        kit.client.enqueue("job", id="fresh", expires_in=120)
        kit.advance(30)
        if restarts:
            kit.restart()

    kit.advance(1)

    assert [run.id for run in seen] == ["fresh"]
    assert seconds(seen[0].scheduled_at) == pytest.approx(5001, abs=0.01)


def test_an_enqueue_that_waited_out_its_window_on_an_uncertain_clock_expires(kit, hire):
    seen = hire()
    with kit.clock_uncertain():
        kit.client.enqueue("job", id="stale", expires_in=120)
        kit.advance(121)
        kit.restart()

    kit.advance(1)

    assert seen == []
    assert kit.client.get_run("stale").state == "EXPIRED"


def test_a_key_keeps_its_order_when_its_enqueues_are_dated_over_several_batches(kit, hire):
    kit.world.pace = Pace(timers=3)
    kit.restart()
    seen = hire()
    with kit.clock_uncertain():
        for number in range(20):
            kit.client.enqueue("job", number, key="account")

    kit.advance(1)

    assert [run.payload for run in seen] == list(range(20))


@pytest.mark.parametrize("missed", ["catch_up", "coalesce", "skip"])
def test_dropping_a_start_at_owes_nothing_from_before(kit, hire, missed):
    seen = hire()
    kit.client.schedule("@hourly", "job", id="tick", missed=missed, start_at=at(10**6))
    kit.advance(5.5 * 3600)

    kit.client.schedule("@hourly", "job", id="tick", missed=missed, replace=True)
    kit.advance(3600)

    assert [run.scheduled_at for run in seen] == [at(6 * 3600)]


def test_a_later_end_at_owes_nothing_from_the_gap(kit, hire):
    kit.client.schedule("@hourly", "job", id="tick", missed="catch_up", end_at=at(3600))
    kit.advance(5.5 * 3600)

    kit.client.schedule("@hourly", "job", id="tick", missed="catch_up", end_at=at(10**6), replace=True)
    seen = hire()
    kit.advance(3600)

    assert [run.scheduled_at for run in seen] == [at(3600), at(6 * 3600)]


def test_the_instant_zero_is_a_date_like_any_other(kit, hire):
    seen = hire()
    kit.client.schedule(EPOCH, "job", id="runs")
    kit.client.schedule(EPOCH, "job", id="expires", expires_in=60)
    kit.client.schedule_every(86400 * 7, "job", id="thursdays", start_at=EPOCH)
    kit.restart()

    kit.run_until_idle()

    assert [(run.id, run.scheduled_at) for run in seen] == [("runs", EPOCH)]
    assert kit.client.get_run("expires").state == "EXPIRED"
    assert kit.client.get_schedule("thursdays").next_at == datetime(2027, 1, 7, tzinfo=UTC)


def test_a_finished_run_is_filtered_by_when_it_was_due(kit):
    kit.client.schedule(at(90_000), "job", id="called-off")
    kit.client.cancel_schedule("called-off")

    assert [run.id for run in kit.client.get_runs(since=at(80_000), until=at(100_000))] == ["called-off"]
    assert list(kit.client.get_runs(until=at(80_000))) == []


def test_a_trigger_moves_every_schedule_of_the_run_in_the_listing(kit):
    for id in ("blue", "green"):
        kit.client.schedule(at(90_000), "job", id=id, task_id="send")

    kit.client.trigger_schedule("green")

    assert [schedule.id for schedule in kit.client.get_schedules(end=at(1))] == ["blue", "green"]


def test_runs_are_listed_unfinished_first_and_then_latest_first(kit, hire):
    hire()
    for payload in (1, 2):
        kit.client.enqueue("job", payload, id="report", replace=True)
        kit.advance(10)
    kit.client.schedule(90_000, "job", 3, id="report", replace=True)

    assert [run.payload for run in kit.client.get_runs(schedule_id="report")] == [3, 2, 1]


def test_a_shared_run_is_listed_under_each_of_its_schedules(kit, hire):
    hire()
    for id in ("blue", "green"):
        kit.client.schedule_every(100, "job", id=id, task_id="sync")

    kit.advance(350)

    assert len(list(kit.client.get_runs(schedule_id="blue"))) == 3
    assert len(list(kit.client.get_runs(schedule_id="green"))) == 3


@pytest.mark.parametrize("method", ["get_runs", "get_schedules"])
def test_a_listing_misses_no_enqueue_that_is_dated_between_two_pages(kit, method, monkeypatch):
    monkeypatch.setattr("authority.api.listing.PAGE_ITEMS", 100)  # As many as a blocking client takes at once.
    ids = [f"{number:03}" for number in range(105)]
    kit.world.time.wall_offset_us = 100_000  # The guesses of a leader that has no samples yet are this much too late.
    with mock.patch("authority.testing.world.ROUNDS_TO_TRUST", 0):
        kit.restart()
    for id in ids:
        kit.client.enqueue("job", id=id)
    listing = getattr(kit.client, method)()
    first = next(listing)

    for _ in range(3):
        kit.advance(1)

    assert [item.id for item in (first, *listing)] == ids
