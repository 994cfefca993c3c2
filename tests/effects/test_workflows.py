import asyncio
import time
from collections import Counter
from datetime import timedelta

import pytest

from authority.testing import Kit
from tests.helpers import at, seconds
from worker_sdk import Conflict, InvalidRequest, NotFound, Retry, Worker

DAY_S = 86_400


@pytest.fixture
def start(kit, hire):
    def start(body, **options):
        seen = hire(body)
        kit.client.enqueue("job", id="job", **{"retry": Retry(1)} | options)
        return seen

    return start


@pytest.mark.parametrize("plain", [False, True])
def test_a_sleep_frees_the_slot_passes_except_exception_and_survives_a_restart(kit, plain):
    worker, log = Worker(concurrency=1), []

    async def with_awaits(run):
        try:
            await run.step("before", lambda: log.append(run.id))
            await run.sleep("nap", DAY_S)
        except Exception:
            log.append("caught")
        return kit.now.isoformat()

    def without(run):
        try:
            run.step("before", lambda: log.append(run.id))
            run.sleep("nap", DAY_S)
        except Exception:
            log.append("caught")
        return kit.now.isoformat()

    worker.handler("job")(without if plain else with_awaits)
    kit.add_worker(worker)
    for id in "ab":
        kit.client.enqueue("job", id=id, retry=Retry(1))
    kit.advance(10)
    assert kit.client.status().runs == {"WAITING": 2}
    kit.restart(down_for=100)
    kit.advance(2 * DAY_S)
    assert log == ["a", "b"]
    assert {(run.result, run.attempt) for run in kit.client.get_runs()} == {(at(DAY_S).isoformat(), 1)}


def test_the_kit_waits_for_a_suspended_handler_that_is_slow_to_give_its_slot_back(kit):
    worker = Worker(concurrency=1)

    @worker.handler("job")
    def job(run):
        try:
            run.sleep("nap", DAY_S)
        finally:
            time.sleep(0.1)

    kit.add_worker(worker)
    for id in "ab":
        kit.client.enqueue("job", id=id)
    kit.advance(10)
    assert kit.client.status().runs == {"WAITING": 2}


async def approval(run):
    try:
        return await run.wait_for_event("approval", timeout=100)
    except TimeoutError:
        await run.sleep("after", 100)
        return "timed out"


@pytest.mark.parametrize("early", [True, False])
def test_the_first_event_wins_however_early(kit, start, early):
    start(approval)
    if not early:
        kit.advance(99)
    assert [kit.client.send_event("job", "approval", value) for value in ("first", "second")] == [True, False]
    kit.restart()
    assert kit.client.wait("job").result == "first"
    with pytest.raises(Conflict, match="SUCCEEDED"):
        kit.client.send_event("job", "other")
    with pytest.raises(NotFound):
        kit.client.send_event("nothing", "approval")


def test_a_timeout_raises_and_stands_on_replay(kit, start):
    start(approval)
    kit.advance(100)
    assert not kit.client.send_event("job", "approval", "late")
    kit.advance(100)
    assert kit.client.get_run("job").result == "timed out"


def test_a_waiting_run_still_expires(kit, start):
    start(approval, expires_in=50)
    kit.advance(50)
    assert kit.client.get_run("job").state == "EXPIRED"
    assert not [key for key in kit.world.store.records["default"] if key.startswith(b"open/")]


def test_steps_and_waits_run_concurrently(kit, start):
    ran = Counter()

    async def body(run):
        async def chain():
            for number in range(3):
                await run.step(f"step{number}", lambda number=number: ran.update([number]))

        async with asyncio.TaskGroup() as group:
            group.create_task(chain())
            group.create_task(run.sleep("short", 10))
            group.create_task(run.sleep("long", 30))
            event = group.create_task(run.wait_for_event("go"))
        return event.result()

    seen = start(body)
    kit.run_until_idle()
    assert ran == {0: 1, 1: 1, 2: 1}
    kit.advance(20)
    kit.client.send_event("job", "go", "went")
    kit.advance(20)
    assert (kit.client.get_run("job").result, ran) == ("went", {0: 1, 1: 1, 2: 1})
    assert [seconds(run.started_at) for run in seen] == [0, 10, 20, 30]


def test_a_sleep_asked_for_without_a_bound_is_dated_when_trust_returns(kit, start):
    async def body(run):
        kit.world._clock._trust.samples.clear()
        await run.sleep("nap", 100)

    seen = start(body)
    kit.run_until_idle()
    assert kit.client.get_run("job").wake_at is None
    for _ in range(3):
        kit.advance(10)
    assert seconds(kit.client.get_run("job").wake_at) == pytest.approx(100, abs=0.01)
    assert len(seen) == 1


def test_a_follow_up_is_scheduled_once_across_a_crash_and_a_replay(kit, start):
    async def body(run):
        made = await run.schedule("follow-up", 500, "other", {"n": 1})
        with pytest.raises(InvalidRequest, match="five fields"):
            await run.schedule("bad", "* *", "other")
        await run.sleep("nap", 10)
        return [made.id, made.payload]

    kit.crash(after_effect="follow-up")
    start(body, retry=Retry(2))
    kit.advance(60)
    [schedule] = kit.client.get_schedules()
    assert (kit.client.get_run("job").result, schedule.next_at) == ([schedule.id, {"n": 1}], at(500))


def test_the_cost_of_a_run_is_linear_in_its_steps(kit, hire):
    async def body(run):
        async def think():
            return "x" * 100

        for number in range(run.payload):
            await run.step(f"step{number}", think)
        await run.sleep("so that all are replayed", 1)

    hire(body)
    store, traffic = kit.world.store, []
    for name in ("commit", "get", "scan"):

        async def counted(*args, real=getattr(store, name)):  # noqa: B008
            traffic[-1] += len(repr(args)) + len(repr(result := await real(*args)))
            return result

        setattr(store, name, counted)
    for steps in (100, 1000):
        traffic.append(0)
        job = kit.client.enqueue("job", steps)
        kit.advance(1)
        assert kit.client.get_run(job.run_id).state == "SUCCEEDED"
    assert traffic[1] < 11 * traffic[0]


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda run: run.step("s", lambda: {1}), "result of the step 's' is not a JSON value"),
        (lambda run: run.step("s", "text"), "'s' needs a function"),
        (lambda run: run.step("", list), "printable text"),
        (lambda run: run.sleep("s", float("nan")), "the sleep 's' must be"),
        (lambda run: run.step("outer", lambda: run.sleep("inner", 1)), "'inner' is inside 'outer'"),
        (lambda run: run.effect("e", list, on_doubt="retry"), "on_doubt must be"),
        (lambda run: run.effect("e", list, input=object()), "input of the effect 'e'"),
    ],
)
def test_a_misused_step_fails_with_its_name(kit, start, misuse, words):
    start(misuse)
    assert words in kit.client.wait("job").error


def test_the_kit_runs_a_week_of_cron_and_says_when_a_wait_cannot_end(kit, hire):
    seen = hire()
    kit.client.schedule("0 * * * *", "job")
    later = kit.client.schedule(8 * DAY_S, "job")
    kit.advance(7 * DAY_S)
    assert [run.started_at for run in seen] == [at(3600 * hour) for hour in range(1, 169)]
    with pytest.raises(InvalidRequest, match="time stands still"):
        kit.client.wait(later.run_id)


def test_in_the_kit_a_handler_can_wait_for_its_child(kit, hire):
    async def body(run):
        if run.id != "parent":
            return "from the child"
        return (await run.client.wait((await run.schedule("child", 5, "job")).run_id)).result

    hire(body)
    kit.client.enqueue("job", id="parent")
    kit.advance(10)
    assert kit.client.get_run("parent").result == "from the child"


def test_a_crash_that_never_comes_fails_the_test():
    with pytest.raises(InvalidRequest, match="no effect 'pya'"), Kit() as kit:
        kit.crash(after_effect="pya")


def test_cancelling_by_label_stops_the_last_run_of_a_schedule_that_has_ended(kit, hire):
    hire(lambda run: run.sleep("nap", 100))
    kit.client.schedule_every(10, "job", labels={"user": "7"}, end_at=kit.now + timedelta(seconds=10))
    kit.advance(20)
    assert kit.client.cancel_schedules(labels={"user": "7"}) == 1
    assert [run.state for run in kit.client.get_runs()] == ["CANCELLED"]
