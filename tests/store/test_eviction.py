"""Two kits get the same calls. One evicts whatever it can, and nobody may be able to tell them apart."""

import asyncio
import itertools
from random import Random
from unittest import mock

import pytest

from authority.core.state import Pace
from tests.helpers import at, checked_kit, damage, prune, stored_keys
from worker_sdk import ClockfenceError, Worker

IDS = "abcde"
LARGE = "x" * 5000


def act(kit, random):
    client, id = kit.client, random.choice(IDS)
    options = {
        "id": random.choice((id, id, None)),
        "task_id": random.choice((None, None, None, random.choice(IDS))),
        "labels": random.choice(({}, {"team": random.choice("xy")})),
        "replace": random.random() < 0.5,
    }
    action, payload = random.choice(("job", "other")), random.choice((None, 1, LARGE))
    return random.choice(
        [
            lambda: client.schedule(random.choice((50, 400, 5000)), action, payload, **options),
            lambda: client.schedule(at(4000), action, payload, idempotent=True, **options),
            lambda: client.schedule_every(random.choice((100, 700)), action, payload, **options),
            lambda: client.schedule("*/10 * * * *", action, payload, **options),
            lambda: client.cancel_schedule(id),
            lambda: client.cancel_schedules(labels={"team": "x"}),
            lambda: client.cancel_run(id),
            lambda: client.retry_run(id).state,
            lambda: client.pause_schedule(id),
            lambda: client.resume_schedule(id),
            lambda: client.trigger_schedule(id).state,
            lambda: client.send_event(id, "go"),
            lambda: client.get_schedule(id),
            lambda: client.explain(id).verdict,
            lambda: kit.advance(random.choice((10, 300, 900))),
            lambda: kit.restart(random.choice((0, 800))),
            lambda: prune(kit),
        ]
    )()


def seen(kit):
    client, status = kit.client, kit.client.status()
    lists = [
        client.get_schedules(**query) for query in ({}, {"type": "cron"}, {"action": "job"}, {"labels": {"team": "x"}})
    ]
    runs = [(run.id, run.state, run.payload, run.scheduled_at, run.finished_at) for run in client.get_runs()]
    return [list(one) for one in lists], sorted(runs, key=str), status.schedules, status.runs, status.pending_bytes


def history(seed, resident):
    numbers, random, told, evicted = itertools.count(), Random(seed), [], 0
    (worker := Worker()).handler("job")(lambda run: None)
    with (
        mock.patch("worker_sdk.options.call_id", lambda: str(next(numbers))),  # noqa: PT008
        mock.patch("worker_sdk.client.call_id", lambda: str(next(numbers))),  # noqa: PT008
        checked_kit() as kit,
    ):
        kit.world.quota.resident = resident
        kit.add_worker(worker)
        for _ in range(50):
            try:
                told.append(act(kit, random))
            except ClockfenceError as error:
                told.append(repr(error))
            told.append(seen(kit))
            evicted += (count := kit.world.leader.state.evicted["tasks"])
            assert sum(key.startswith(b"evicted/") for key in stored_keys(kit)) == count
        assert any(key.startswith(b"index/") for key in stored_keys(kit)) == bool(count)
    return told, evicted


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))])
def test_eviction_changes_nothing_that_can_be_seen(seed):
    (plain, never), (told, evicted) = history(seed, 5000), history(seed, 0)
    for number, (expected, found) in enumerate(zip(plain, told, strict=True)):
        assert found == expected, number
    assert never == 0 < evicted


def test_concurrent_calls_share_a_batch_and_pages_merge_in_order(kit):
    kit.world.quota.resident, client = 100, kit.client._inner

    async def register():
        calls = [client.schedule_every(1000 + n % 700, "job", n % 700, labels={"n": str(n % 700)}) for n in range(1400)]
        return await asyncio.gather(*calls)

    assert sum(schedule.created for schedule in kit._do(register())) == 700
    kit.restart()
    assert len(kit.world.leader.state.schedules) == 100
    assert [schedule.payload for schedule in kit.client.get_schedules()] == list(range(700))
    assert [s.payload for s in kit.client.get_schedules(start=at(1099), end=at(1400))] == list(range(99, 401))


def test_an_unreadable_evicted_record_is_set_aside_while_the_rest_run(kit, hire):
    kit.world.quota.resident, seen = 0, hire()
    for id in "ab":
        kit.client.schedule(500, "job", id=id)
    damage(kit, b"evicted/a", b"\xff")
    kit.advance(600)
    assert ([run.id for run in seen], len(kit.client.status().set_aside)) == (["b"], 1)
    kit.client.schedule(500, "job", id="a", replace=True)
    assert [schedule.id for schedule in kit.client.get_schedules(action="job")] == ["a"]
    kit.advance(600)
    assert ([run.id for run in seen], kit.client.status().set_aside) == (["b", "a"], ())


def test_pruning_beside_evicted_schedules_reads_the_store_a_few_times_only(kit, hire):
    hire(concurrency=100)
    kit.world.quota.resident = kit.world.quota.history_bytes = 0
    kit.client.schedule(10**6, "job")
    for number in range(100):
        kit.client.schedule("@hourly", "job", id=f"s{number}", task_id=f"t{number}")
    kit.advance(3600)
    with mock.patch.object(kit.world.store, "get", wraps=kit.world.store.get) as get:
        prune(kit)
    assert (kit.client.status().counts["run_pruned"], get.call_count < 10) == (100, True)


def test_a_call_that_loads_a_task_on_every_try_still_gets_its_index_up_to_date(clockfence):
    kit = clockfence
    kit.world.quota.resident = 0
    kit.world.pace = Pace(index_updates=1)
    kit.restart()
    options = {"task_id": "shared", "start_at": at(4000)}
    kit.client.schedule("0 * * * *", "job", id="a", **options)
    kit.client.schedule("0 * * * *", "job", id="b", **options)
    kit.run_until_idle()

    assert kit.client.schedule("0 * * * *", "job", replace=True, **options).id == "a"
