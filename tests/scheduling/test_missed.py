from collections import Counter
from datetime import timedelta

import pytest

from tests.helpers import at, history, seconds
from worker_sdk import Worker

OK = "SUCCEEDED"
YEAR_S = 365 * 86_400


def by_restart(kit, hire, span_s):
    seen = hire()
    kit.restart(down_for=span_s)
    return seen


def by_freeze(kit, hire, span_s):
    seen = hire()
    kit.run_until_idle()
    kit.world.time.true += span_s * 10**6
    kit._do(kit.world._clock.sample())
    return seen


def by_uncertain_clock(kit, hire, span_s):
    seen = hire()
    with kit.clock_uncertain():
        kit.advance(span_s)
        assert not history(kit)
    return seen


def by_no_worker(kit, hire, span_s):
    kit.advance(span_s)
    assert not history(kit)
    return hire()


def by_pause(kit, hire, span_s):
    seen = hire()
    kit.client.pause_schedule("s")
    kit.advance(span_s)
    assert not history(kit)
    kit.client.resume_schedule("s")
    return seen


@pytest.mark.parametrize("miss", [by_restart, by_freeze, by_uncertain_clock, by_no_worker, by_pause])
@pytest.mark.parametrize("kind", ["cron", "interval"])
@pytest.mark.parametrize(
    ("missed", "ids", "records"),
    [
        ("catch_up", ["01:00Z", "02:00Z", "03:00Z"], [(OK, 60, 60), (OK, 120, 120), (OK, 180, 180)]),
        ("skip", ["03:00Z"], [("SKIPPED", 60, 120), (OK, 180, 180)]),
        ("coalesce", ["01:00Z..2027-01-04T00:03:00Z"], [(OK, 60, 180)]),
    ],
)
def test_three_missed_boundaries_whatever_the_cause(kit, hire, miss, kind, missed, ids, records):
    if kind == "cron":
        kit.client.schedule("* * * * *", "job", id="s", missed=missed)
    else:
        kit.client.schedule_every(60, "job", id="s", missed=missed)
    seen = miss(kit, hire, 200)
    kit.run_until_idle()
    assert [run.id for run in seen] == [f"s:2027-01-04T00:{id}" for id in ids]
    assert [run.coalesced and run.coalesced.count for run in seen] == (
        [3] if missed == "coalesce" else [None] * len(ids)
    )
    assert history(kit) == records
    kit.advance(40)
    assert history(kit) == [*records, (OK, 240, 240)]


@pytest.mark.parametrize(
    ("options", "records"),
    [
        ({"missed": "coalesce"}, [(OK, 1, YEAR_S)]),
        ({"missed": "skip"}, [("SKIPPED", 1, YEAR_S - 1), (OK, YEAR_S, YEAR_S)]),
        (
            {"missed": "catch_up", "expires_in": 1.5},
            [("EXPIRED", 1, YEAR_S - 2), (OK, YEAR_S - 1, YEAR_S - 1), (OK, YEAR_S, YEAR_S)],
        ),
    ],
)
def test_a_year_of_missed_seconds_takes_a_few_records(kit, hire, options, records):
    kit.client.schedule_every(1, "job", **options)
    by_restart(kit, hire, YEAR_S)
    kit.run_until_idle()
    assert history(kit) == records


def test_a_catch_up_makes_runs_only_as_workers_can_take_them(kit, hire):
    unfinished = []

    async def body(run):
        unfinished.append(sum((await run.client.status()).runs.values()))

    kit.client.schedule_every(1, "job", missed="catch_up", overlap="allow")
    kit.restart(down_for=200)
    seen = hire(body, concurrency=4)
    kit.run_until_idle()
    assert [seconds(run.scheduled_at) for run in seen] == list(range(1, 201))
    assert 1 < max(unfinished) <= 4


@pytest.mark.parametrize(("late_s", "state"), [(4, OK), (5, "EXPIRED")])
def test_a_coalesced_run_is_fresh_from_its_last_boundary(kit, hire, late_s, state):
    kit.client.schedule_every(10, "job", expires_in=5)
    by_restart(kit, hire, 30 + late_s)
    kit.run_until_idle()
    assert history(kit) == [(state, 10, 30)]


async def slow_first(run):
    if seconds(run.scheduled_at) == 10:
        await run.sleep("slow", 25)


@pytest.mark.parametrize(
    ("options", "records", "starts"),
    [
        ({}, [(OK, 10, 10), ("SKIPPED", 20, 30), (OK, 40, 40)], [10, 35, 40]),
        ({"overlap": "queue"}, [(OK, 10, 10), (OK, 20, 30), (OK, 40, 40)], [10, 35, 35, 40]),
        ({"missed": "catch_up"}, [(OK, s, s) for s in (10, 20, 30, 40)], [10, 35, 35, 35, 40]),
        ({"overlap": "allow"}, [(OK, s, s) for s in (10, 20, 30, 40)], [10, 20, 30, 35, 40]),
    ],
)
@pytest.mark.parametrize("restart", [False, True])
def test_overlap(kit, hire, options, records, starts, restart):
    kit.client.schedule_every(10, "job", **options)
    seen = hire(slow_first)
    kit.advance(22)
    if restart:
        kit.restart()
    kit.advance(18)
    assert history(kit) == records
    assert [seconds(run.started_at) for run in seen] == starts


def test_overlap_skip_drops_only_what_passed_during_a_run(kit, hire):
    kit.client.schedule_every(10, "job", missed="catch_up", overlap="skip")
    kit.advance(30)
    hire(slow_first)
    kit.advance(30)
    assert history(kit) == [(OK, 10, 10), (OK, 20, 20), (OK, 30, 30), ("SKIPPED", 40, 50), (OK, 60, 60)]


def test_skips_are_logged(kit, hire, caplog):
    caplog.set_level("INFO")
    kit.client.schedule_every(10, "job", id="s", missed="skip")
    by_restart(kit, hire, 25)
    kit.run_until_idle()
    assert "event='run_skipped' namespace='default' run='s:2027-01-04T00:00:10Z'" in caplog.text


@pytest.mark.parametrize(("raised", "state"), [(ValueError, "IN_DOUBT"), (None, "FAILED")])
def test_a_failed_or_doubtful_run_never_stops_its_schedule(kit, hire, raised, state):
    def send(permit):
        raise raised

    async def body(run):
        if seconds(run.scheduled_at) == 10:
            await run.effect("e", send) if raised else 1 / 0

    kit.client.schedule_every(10, "job")
    hire(body)
    kit.advance(20)
    assert history(kit) == [(state, 10, 10), (OK, 20, 20)]


def test_jitter_is_within_its_limit_and_survives_a_restart(kit, hire):
    for number in range(20):
        kit.client.schedule_every(60, "job", id=f"s{number}", jitter=30, expires_in=1)
    kit.advance(59)
    promised = {s.id: kit.client.explain(s.id).why.split(" at ")[1].split(",")[0] for s in kit.client.get_schedules()}
    kit.restart()
    seen = hire()
    kit.advance(31)
    assert {run.schedule_id: run.started_at for run in seen} == {
        id: at(0).fromisoformat(t) for id, t in promised.items()
    }
    assert len({run.started_at for run in seen}) == 20
    assert all(timedelta(0) <= run.started_at - run.scheduled_at < timedelta(seconds=30) for run in seen)


@pytest.mark.slow
def test_a_crowd_on_one_minute_starts_in_short_batches_and_none_is_left(kit):
    worker, tokens = Worker(concurrency=1000), Counter()

    @worker.handler("job")
    async def job(run):
        tokens[run.token] += 1

    kit.add_worker(worker)
    for number in range(450):
        kit.client.schedule("* * * * *", "job", number)
    kit.advance(61)
    assert tokens.total() == 450
    assert max(tokens.values()) == 200
