from datetime import timedelta
from unittest import mock

import pytest

from authority.core import commands
from authority.core.guards.validate import holder_id
from authority.core.runs.requests import check
from authority.core.storage import keys
from authority.store.wire import records_pb2 as stored
from tests.helpers import START, at, prune, stored_keys
from worker_sdk import Conflict, DoNotRetry, LimitExceeded, NotFound

DAY = timedelta(days=1)
LARGE = "x" * 300_000


@pytest.fixture(params=[5000, 0], ids=["in memory", "evicted"])
def kit(request, clockfence):
    clockfence.world.quota.resident = request.param
    return clockfence


async def work(run):
    await run.step("think", lambda: run.payload and run.payload + "!")
    return await run.effect("send", lambda permit: run.payload, input=run.payload)


def test_in_time_nothing_at_all_is_left_of_finished_work(kit, hire):
    hire(work)
    client = kit.client
    client.enqueue("job", LARGE, labels={"team": "a"})
    client.enqueue("job", id="named", task_id="task")
    client.schedule_every(10, "job", LARGE + "y", id="tick", end_at=at(35))
    client.cancel_schedule(client.schedule("0 9 * * *", "job").id)
    client.schedule(99, "job", "z" * 9000, id="edited")
    client.schedule(5, "job", id="edited", replace=True)
    client.trigger_schedule("tick")
    with pytest.raises(NotFound):
        client.send_event("nobody", "orphan", "o" * 9000)
    kit.advance(29 * DAY)
    prune(kit)
    assert len(list(client.get_runs())) == 7
    for _ in range(2):  # Pruning a recurring run rewrites its cursor.
        kit.advance(31 * DAY)
        prune(kit)
    assert (stored_keys(kit), client.status().history_bytes, client.status().pending_bytes) == ([], 0, 0)


def test_past_the_size_limit_the_oldest_goes_first(kit, hire):
    hire(work)
    kit.world.quota.history_bytes = 30_000
    for number in range(40):
        kit.client.enqueue("job", str(number))
        kit.advance(200)
    prune(kit)
    kept = [int(run.payload) for run in kit.client.get_runs()]
    assert kept == list(range(39, 39 - len(kept), -1))
    assert 25_000 < kit.client.status().history_bytes <= 30_000


@pytest.mark.slow
def test_one_filing_may_take_several_commits_to_prune(kit, hire):
    hire(work, concurrency=900)
    for number in range(900):
        kit.client.enqueue("job", id=f"job{number}", labels={"n": str(number)})
    kit.world.quota.history_bytes = 0
    for wait in (0, 8 * DAY):
        kit.advance(wait)
        prune(kit)
    assert stored_keys(kit) == []


@pytest.mark.parametrize("payload", ["small", LARGE], ids=["small", "large"])
def test_a_chosen_id_keeps_a_small_tombstone_for_the_dedupe_window(kit, hire, payload):
    seen, client = hire(work), kit.client
    kit.world.quota.history_bytes = 0
    client.enqueue("job", payload, id="job")
    client.enqueue("job", task_id="task")
    kit.advance(6 * DAY)
    prune(kit)
    assert sum(map(len, kit.world.store.records["default"].values())) < 1000
    assert (client.get_run("job"), client.get_schedule("job"), list(client.get_runs())) == (None, None, [])
    with pytest.raises(NotFound, match="ended SUCCEEDED, and its record has been pruned"):
        client.wait("job")
    again = client.enqueue("job", payload, id="job")
    assert (again.created, again.state, again.payload) == (False, "FINISHED", payload)
    assert client.enqueue("job", task_id="task").state == "FINISHED"
    with pytest.raises(Conflict, match="another payload"):
        client.enqueue("job", "other", id="job")
    kit.advance(2 * DAY)
    assert len(seen) == 2
    prune(kit)
    assert client.enqueue("job", payload, id="job").created


def test_a_minted_id_is_remembered_while_its_call_could_be_retried(kit, hire, monkeypatch):
    seen = hire()
    kit.world.quota.history_bytes = 0
    monkeypatch.setattr("worker_sdk.options.call_id", lambda: "the same call")
    for _ in range(2):
        kit.client.enqueue("job")
        kit.advance(50)
        prune(kit)
    assert len(seen) == 1


def test_a_run_whose_effects_are_forgotten_cannot_be_retried_or_revived(kit, hire):
    async def body(run):
        await work(run)
        await run.sleep("nap", 10)
        raise DoNotRetry

    hire(body)
    client, kit.world.quota.history_bytes = kit.client, 0
    for id in ("failed", "cancelled"):
        client.enqueue("job", id=id)
    client.schedule(500, "job", LARGE, id="never-started")
    kit.run_until_idle()
    for id in ("cancelled", "never-started"):
        client.cancel_schedule(id)
    kit.advance(20)
    prune(kit)
    with pytest.raises(NotFound, match="pruned"):
        client.retry_run("failed")
    with pytest.raises(Conflict, match="pruned"):
        client.enqueue("job", id="cancelled")
    client.schedule(500, "job", LARGE, id="never-started")
    assert client.get_run("never-started").payload == LARGE


def test_a_backfill_refuses_boundaries_whose_records_are_pruned(kit, hire):
    hire()
    kit.client.schedule_every(10, "job", id="tick")
    kit.advance(35)
    kit.world.quota.history_bytes = 0
    prune(kit)
    kit.restart()
    with pytest.raises(Conflict, match=r"00:00:10Z to .*00:00:30Z have been pruned"):
        kit.client.backfill_schedule("tick", at(-20), at(35))
    assert len(kit.client.backfill_schedule("tick", at(-20), START)) == 3


def test_doubt_live_work_and_a_retried_run_are_never_pruned(kit, hire):
    async def body(run):
        await work(run)
        if run.id == "doubt":
            await run.effect("pay", lambda permit: 1 / 0)
        if run.attempt == 1:
            raise DoNotRetry
        await run.wait_for_event("never")

    hire(body)
    for id in ("doubt", "retried"):
        kit.client.enqueue("job", LARGE, id=id)
    kit.run_until_idle()
    kit.client.retry_run("retried")
    kit.advance(100 * DAY)
    prune(kit)
    assert {run.state for run in kit.client.get_runs() if run.payload == LARGE} == {"IN_DOUBT", "WAITING"}
    assert {step.result for step in kit.client.get_steps("retried")} == {LARGE + "!", LARGE, None}


def test_on_an_uncertain_clock_nothing_is_pruned_by_age_and_ages_count_from_trust(kit, hire):
    hire()
    kit.client.enqueue("job", id="old")
    kit.client.schedule(10**8, "job", id="cancelled-meanwhile")
    kit.run_until_idle()
    with kit.clock_uncertain():
        kit.advance(40 * DAY)
        kit.client.cancel_schedule("cancelled-meanwhile")
        prune(kit)
        assert len(list(kit.client.get_runs())) == 2
    kit.restart()
    for left in (["cancelled-meanwhile"], []):
        prune(kit)
        assert [run.id for run in kit.client.get_runs()] == left
        kit.advance(31 * DAY)


def test_a_namespace_at_its_limit_still_answers_duplicates_and_finishes_work(kit, hire):
    kit.world.quota.pending_bytes = 500_000
    for id in "ab":
        kit.client.enqueue("job", LARGE + id, id=id)
    kit.restart()
    before = stored_keys(kit)
    with pytest.raises(LimitExceeded, match="--max-pending-size"):
        kit.client.enqueue("job", LARGE)
    assert (kit.client.enqueue("job", LARGE + "a", id="a").created, stored_keys(kit)) == (False, before)
    hire()
    kit.run_until_idle()
    assert kit.client.enqueue("job", LARGE).created


@pytest.mark.parametrize("outlasts_by", ["a retry", "a doubt"])
def test_an_id_is_remembered_for_as_long_as_its_run(kit, hire, outlasts_by):
    charged, client = [], kit.client

    async def body(run):
        await run.effect("charge", lambda permit: charged.append(run.id) or 1 / (outlasts_by == "a retry"))
        if run.attempt == 1:
            raise DoNotRetry

    hire(body)
    client.enqueue("job", id="job")
    kit.advance(29 * DAY)
    client.retry_run("job") if outlasts_by == "a retry" else client.cancel_schedule("job")
    for _ in range(2):
        kit.advance(10 * DAY if outlasts_by == "a retry" else 31 * DAY)
        prune(kit)
    assert not client.enqueue("job", id="job").created
    kit.run_until_idle()
    assert charged == ["job"]


def test_tombstones_of_a_cursor_and_its_schedule_both_go(kit):
    kit.world.quota.history_bytes = 0
    kit.client.cancel_schedule(kit.client.schedule("@daily", "job", id="cron").id)
    for wait in (0, 8 * DAY):
        kit.advance(wait)
        prune(kit)
    assert stored_keys(kit) == []


def test_a_late_report_can_meet_the_pruning_of_its_run_in_one_batch(kit):
    with mock.patch.object(kit.world, "answer", wraps=kit.world.answer) as answer, kit.client.guard("job") as run:
        run.effect("pay", lambda permit: None)
    requests = [call.args[1] for call in answer.call_args_list if call.args[0] == "RecordInGuard"]
    [sent] = [one for one in requests if one.request.HasField("report_effect")]
    report = commands.RecordInGuard(holder_id(sent.holder), check(sent.request))
    records = kit.world.store.records["default"]
    filings = [stored.Filing.FromString(value) for key, value in records.items() if key.startswith(keys.HISTORY)]

    kit._do(kit.world.leader.ask_all([report, *(commands.Prune(filing, True) for filing in filings)]))

    assert kit.client.status().counts["run_pruned"] == 1
    assert not [key for key in stored_keys(kit) if key.startswith(keys.steps_of("job"))]
