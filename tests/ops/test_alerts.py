"""Which alerts fire, and when, on virtual time."""

import re
from pathlib import Path

import pytest

from authority.ops import delivery
from authority.ops.alerts import Alerts, Notice
from authority.ops.conditions import SEVERITIES, Conditions
from worker_sdk import DoNotRetry, Worker


@pytest.fixture
def after(kit):
    """Lets time pass, and returns what was sent meanwhile: a name for an alert that fired, -name for one resolved."""
    sent, node = [], kit.world.node
    receiver = type("Receiver", (), {"tell": staticmethod(sent.append)})
    alerts, conditions = Alerts(node, "node", [receiver]), Conditions(node, poll_s=1, overdue_after_s=60)

    def after(seconds):
        sent.clear()
        for _ in range(seconds):
            kit.advance(1)
            kit._on_loop(lambda: alerts.update(conditions.now()))
        after.summary = sent[0].summary if sent else ""
        return ["-" * bool(notice.ended_at) + notice.labels["alertname"] for notice in sent]

    return after


def test_a_clock_that_relapses_must_stay_calm_for_longer(kit, after):
    for calm_s in (10, 60):
        with kit.clock_uncertain():
            assert after(3) == ["ClockUncertain"]
        assert (after(calm_s - 1), after(1)) == ([], ["-ClockUncertain"])


def test_a_clock_near_its_budget(kit, after):
    kit.world.time.wall_offset_us = -400_000
    assert (after(5), after.summary) == (
        ["ClockNearBudget"],
        "The clock may be 400 ms off, and work is held at 500 ms.",
    )


def test_no_worker_fires_after_a_grace_and_resolves(kit, after, hire):
    kit.client.enqueue("job")
    assert (after(14), after(3), after.summary) == (
        [],
        ["NoWorker"],
        "1 due for job, which no connected worker handles.",
    )
    hire()
    assert after(11) == ["-NoWorker"]


def test_overdue_is_for_work_that_has_a_worker(kit, after, hire):
    hire(rate_limit=(1, 3600))
    for id in "ab":
        kit.client.enqueue("job", id=id)
    assert (after(60), after(5)) == ([], ["Overdue"])
    assert after.summary.endswith("Run: clockfence run explain b")


def test_a_boundary_without_a_trigger_fires_until_one_comes_or_the_guard_is_retired(kit, after):
    def trigger():
        with kit.client.guard("digest", cron="0 * * * *"):
            pass

    trigger()
    kit.advance(3600 + 55)
    assert after(4) == []
    assert after(5) == ["TriggerMissed"]
    assert after.summary.startswith("No trigger has entered digest in the ")
    trigger()
    assert after(11) == ["-TriggerMissed"]
    kit.advance(7200)
    assert after(5) == ["TriggerMissed"]
    kit.client.cancel_schedule("digest")
    kit.advance(7200)
    assert after(11) == ["-TriggerMissed"]


def test_a_guard_with_an_expiry_is_missed_once_that_has_passed(kit, after):
    with kit.client.guard("digest", cron="0 * * * *", expires_in=10):
        pass
    kit.advance(3600)
    assert after(9) == []
    assert after(5) == ["TriggerMissed"]


def test_a_workers_clock_fires_once_it_has_stayed_out_of_budget(kit, after, hire):
    hire()
    connection = kit.world.processes[0].executor.link.connection

    def set_clock(offset_us):
        connection.wall_us = lambda: int(kit.world.time.true) + offset_us

    set_clock(400_000)
    assert after(15) == []
    assert kit.client.status().workers[0].clock_offset == pytest.approx(0.4, abs=0.01)
    set_clock(-3_000_000)
    assert after(5) == []
    assert after(10) == ["WorkerClockOff"]
    assert " is 3" in after.summary
    assert "behind" in after.summary
    set_clock(0)
    assert after(12) == ["-WorkerClockOff"]


def test_doubt_names_the_command_and_duplicates_are_only_counted(kit, after, hire):
    hire(lambda run: run.effect("pay", lambda permit: 1 / (run.id == "fine")))
    kit.deliver_twice()
    for _ in range(2):
        kit.client.enqueue("job", id="fine")
    assert (after(20), kit.client.status().counts["duplicate_request"]) == ([], 1)
    kit.client.enqueue("job", id="it's; odd")
    assert after(20) == ["RunInDoubt"]
    assert after.summary == "1 of job in doubt. Run: clockfence run explain 'it'\"'\"'s; odd'"
    assert [alert.name for alert in kit.client.status().alerts] == ["RunInDoubt"]
    kit.client.resolve("it's; odd", "pay", performed=True)
    assert after(11) == ["-RunInDoubt"]


def test_a_run_held_by_a_deploy_fires_and_says_what_changed(kit, after):
    def deploy(name):
        worker = Worker()
        worker.handler("job", version=name)(lambda run: [run.effect(name, id), run.sleep("nap", 10)])
        kit.deploy(worker)

    deploy("pay")
    kit.client.enqueue("job")
    assert after(1) == []
    deploy("refund")
    assert after(20) == ["RunInDoubt"]
    assert "asks for the new effect 'refund' without having replayed 'pay'" in after.summary


@pytest.mark.slow
def test_failures_fire_by_their_share_and_resolve_when_they_age(kit, after, hire):
    async def body(run):
        if run.payload:
            raise DoNotRetry

    hire(body)
    for number in range(30):
        kit.client.enqueue("job", number == 0)
    assert after(2) == []
    kit.client.enqueue("job", True)
    assert after(2) == ["RunsFailing"]
    assert after.summary.startswith("2 of the 31 runs")
    assert after(330) == ["-RunsFailing"]


def test_a_full_store_and_a_full_namespace(kit, after):
    kit.world.quota.measured(75 * 2**20, 100 * 2**20)
    assert (after(5), after.summary) == (
        ["StoreNearQuota"],
        "The store holds 75 of 100 MiB. New work is refused from 80%.",
    )
    kit.world.quota.pending = 0
    assert (after(1), "--max-pending" in after.summary) == (["StoreNearQuota"], True)


async def test_a_queue_that_overflows_keeps_the_newest():
    hook = delivery.Webhook("http://127.0.0.1:1")
    for number in range(1500):
        hook.tell(Notice({}, str(number), 0))
    assert (len(hook._queue), hook._queue[-1].summary, hook.dropped) == (1000, "1499", 500)


def test_every_alert_has_a_section_in_the_runbook():
    root = Path(__file__).parents[2]
    in_rules = re.findall(r"alert: (\w+)", (root / "deploy/prometheus/rules.yml").read_text())
    assert set(re.findall(r"(?m)^## (\w+)$", (root / "docs/runbook.md").read_text())) == {*SEVERITIES, *in_rules}
