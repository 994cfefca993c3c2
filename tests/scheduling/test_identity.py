from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.helpers import at, history
from worker_sdk import ClockUncertain, Conflict, InvalidRequest, LimitExceeded, Retry


def test_the_same_id_and_definition_is_one_schedule_even_after_it_ran(kit, hire):
    seen = hire()
    assert kit.client.schedule(5, "job", {"a": 1, "b": [2.0]}, id="x").created
    for _ in range(2):
        again = kit.client.schedule(5, "job", {"b": [2], "a": 1}, id="x")
        assert (again.created, again.run_id) == (False, "x")
        kit.advance(60)
    assert again.state == "FINISHED"
    assert [list(run.payload) for run in seen] == [["a", "b"]]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"payload": True}, "payload"),
        ({"action": "other"}, "action"),
        ({"retry": Retry(9)}, "retry"),
        ({"when": 6}, "delay"),
    ],
)
def test_another_definition_conflicts_and_says_how(kit, change, named):
    original = {"when": 5, "action": "job", "payload": 1, "id": "x"}
    kit.client.schedule(**original)
    with pytest.raises(Conflict, match=f"another {named}"):
        kit.client.schedule(**original | change)
    assert kit.client.get_schedule("x").version == 1


def test_replacing_keeps_a_pending_run_and_makes_a_new_one_after_it_ran(kit, hire):
    seen = hire()
    kit.client.schedule(5, "job", 1, id="x")
    assert kit.client.schedule(50, "job", 2, id="x", replace=True).run_id == "x"
    kit.advance(60)
    new = kit.client.schedule(5, "job", 3, id="x", replace=True)
    assert not kit.client.schedule(5, "job", 3, id="x", replace=True).created
    kit.advance(60)
    assert [(run.id, run.payload, run.started_at) for run in seen] == [("x", 2, at(50)), (new.run_id, 3, at(65))]
    assert new.run_id != "x"
    assert len(history(kit, schedule_id="x")) == 2


def test_a_run_keeps_the_payload_that_it_was_made_from(kit, hire):
    async def body(run):
        await run.sleep("nap", 5)

    seen = hire(body)
    kit.client.schedule_every(10, "job", "old", id="x")
    kit.advance(12)
    kit.client.schedule_every(10, "job", "new", id="x", replace=True)
    kit.restart()
    kit.advance(9)
    assert [(run.payload, run.started_at) for run in seen] == [("old", at(10)), ("old", at(15)), ("new", at(20))]
    assert [run.schedule_version for run in kit.client.get_runs()] == [2, 1]


def test_the_cursor_survives_replacement_and_a_new_timetable_owes_nothing(kit, hire):
    kit.client.schedule_every(10, "job", 1, id="x", missed="catch_up")
    kit.advance(25)
    assert kit.client.schedule_every(10, "job", 2, id="x", missed="catch_up", replace=True).next_at == at(10)
    with kit.clock_uncertain(), pytest.raises(ClockUncertain):
        kit.client.schedule_every(1, "job", id="x", missed="catch_up", replace=True)
    assert kit.client.schedule_every(1, "job", id="x", missed="catch_up", replace=True).next_at == at(26)
    assert history(kit) == [("SKIPPED", 10, 20)]


def test_a_schedule_can_change_kind(kit, hire):
    seen = hire()
    kit.client.schedule(5, "job", id="x")
    kit.client.schedule_every(10, "job", id="x", replace=True)
    kit.advance(10)
    kit.client.schedule(5, "job", id="x", replace=True)
    kit.restart()
    kit.advance(60)
    assert [run.started_at for run in seen] == [at(10), at(15)]
    assert not list(kit.client.get_schedules())


def test_a_cancelled_schedule_is_revived(kit, hire):
    seen = hire()
    for _ in range(2):
        kit.client.schedule(5, "job", id="once")
        kit.client.schedule_every(20, "job", id="every", missed="catch_up")
        if kit.now == at(0):
            assert kit.client.cancel_schedule("once")
            assert kit.client.cancel_schedule("every")
            kit.advance(50)
    kit.advance(10)
    assert [(run.id, run.started_at) for run in seen] == [("once", at(55)), ("every:2027-01-04T00:01:00Z", at(60))]


def test_idempotent_is_the_default_only_for_recurring_schedules(kit):
    def ids(make, *args, **options):
        return len({make(*args, **options).id for _ in range(2)})

    client = kit.client
    assert ids(client.schedule, "0 9 * * *", "a") == ids(client.schedule_every, 60, "a") == 1
    assert ids(client.schedule, 60, "b") == ids(client.schedule_every, 60, "c", idempotent=False) == 2
    assert ids(client.enqueue, "d", idempotent=True) == 1
    for different in ({"zone": "Asia/Tokyo"}, {"payload": 1}, {"key": "k"}, {"labels": {"a": "b"}}):
        assert client.schedule("0 9 * * *", "a", **different).created
    assert not client.schedule("0 9 * * *", "a", zone="utc", priority=5).created


def test_schedules_that_share_a_task_id_share_their_runs(kit, hire):
    seen = hire()
    for id in ("blue", "green"):
        kit.client.schedule_every(10, "job", id, id=id, task_id="task")
        kit.client.schedule(15, "job", id=f"{id}-once", task_id="once")
    with pytest.raises(Conflict, match="interval"):
        kit.client.schedule_every(11, "job", task_id="task")
    with pytest.raises(Conflict, match="task_id"):
        kit.client.enqueue("job", task_id="task")
    kit.client.cancel_schedule("blue-once")
    kit.advance(10)
    kit.client.cancel_schedule("green")
    kit.restart()
    kit.advance(10)
    assert [(run.id[:4], run.payload) for run in seen] == [("task", "green"), ("once", None), ("task", "blue")]
    assert kit.client.get_schedule("green-once").state == "FINISHED"


def test_a_local_time_is_read_once_and_the_run_keeps_its_zone(kit, hire):
    seen = hire()
    kit.client.schedule(datetime(2027, 1, 4, 9), "job", zone="europe/berlin")
    kit.client.schedule(datetime(2027, 1, 4, 18, tzinfo=ZoneInfo("Asia/Tokyo")), "job")
    kit.advance(timedelta(days=1))
    assert [(run.scheduled_at.hour, run.zone) for run in seen] == [(8, "Europe/Berlin"), (9, "Asia/Tokyo")]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"when": "0 0 30 2 *"}, "no such date"),
        ({"when": "0 0 9 * * *"}, "five fields"),
        ({"when": "@daily", "zone": "Europe/Berln"}, "did you mean Europe/Berlin"),
        ({"when": "@daily", "zone": "tokyo"}, "did you mean Asia/Tokyo"),
        ({"when": "@daily", "zone": "../../etc/passwd"}, "unknown time zone"),
        ({"when": datetime(2027, 5, 1)}, "naive"),
        ({"when": datetime(2027, 3, 28, 2, 30), "zone": "Europe/Berlin"}, "does not exist"),
        ({"when": datetime(2027, 10, 31, 2, 30), "zone": "Europe/Berlin"}, "happens twice"),
        ({"when": datetime.max.replace(tzinfo=UTC)}, "between the years"),
        ({"when": float("nan")}, "delay must be"),
        ({"when": 1e30}, "delay must be"),
        ({"when": -1}, "delay must be"),
        ({"when": None}, "delay must be"),
        ({"when": "@daily", "end_at": at(-5)}, "never run"),
        ({"when": "* 2 * mar 0L", "zone": "Europe/Berlin"}, "never run: .* summer time"),
        ({"when": "@daily", "start_at": at(9), "end_at": at(5)}, "before start_at"),
        ({"start_at": at(9)}, "for cron and interval"),
        ({"id": ""}, "id is empty"),
        ({"id": 7}, "id=7"),
        ({"id": "a\nb"}, "control character"),
        ({"id": "x:2027-01-04T00:00:00Z"}, "recurring run's id"),
        ({"action": " "}, "action is empty"),
        ({"key": ""}, "key is empty"),
        ({"payload": {1, 2}}, "not a JSON value"),
        ({"payload": float("inf")}, "not a JSON value"),
        ({"payload": {1: 2}}, "key 1 is not a string"),
        ({"payload": "\ud800"}, "not a JSON value"),
        ({"labels": {"n": 1}}, "dict of strings"),
        ({"missed": "sometimes"}, "catch_up, skip, coalesce"),
        ({"retry": Retry(max_attempts=0)}, "max_attempts"),
        ({"expires_in": 0}, "expires_in must be"),
        ({"expires": 5}, "unknown option 'expires'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(kit, change, words):
    with pytest.raises(InvalidRequest, match=words):
        kit.client.schedule(**{"when": 5, "action": "job"} | change)
    assert not kit.world.store.records["default"]


def test_a_zero_interval_and_an_oversized_payload_are_refused(kit):
    with pytest.raises(InvalidRequest, match="interval must be at least"):
        kit.client.schedule_every(0, "job")
    with pytest.raises(LimitExceeded, match="2 MiB"):
        kit.client.enqueue("job", "x" * 2**21)
