import asyncio
from collections import Counter

import pytest

from authority.core.model import limits
from worker_sdk import InvalidRequest, LimitExceeded, Per, Worker


def enqueue(app, tenant, count, **options):
    for _ in range(count):
        app.client.enqueue("job", labels={"tenant": tenant} if tenant else None, **options)


def seconds(app, since):
    return round((app.kit.now - since).total_seconds())


def test_tenants_take_turns_and_runs_without_the_label_are_one_tenant(app):
    order = []

    @app.handler("job", concurrency=[1, Per("tenant", 1)])
    async def job(run):
        order.append(run.labels.get("tenant", "-"))

    enqueue(app, "a", 5)
    enqueue(app, None, 2)
    enqueue(app, "b", 2)
    enqueue(app, "z", 1, priority=1)
    app.deploy()
    app.kit.run_until_idle()
    assert "".join(order) == "za-ba-baaa"


def test_a_tenants_concurrency_holds_across_workers_and_leaves_out_waiting_runs(app):
    running, most = Counter(), Counter()

    async def job(run):
        tenant = run.labels["tenant"]
        running[tenant] += 1
        most[tenant] = max(most[tenant], running[tenant])
        for _ in range(200):
            await asyncio.sleep(0)
        running[tenant] -= 1
        await run.sleep("nap", 60)

    for limit in (2, 3):
        worker = Worker()
        worker.handler("job", concurrency=Per("tenant", limit))(job)
        app.kit.add_worker(worker)
    enqueue(app, "a", 7)
    enqueue(app, "b", 7)
    app.kit.run_until_idle()
    assert app.states("job") == {"WAITING": 14}
    assert most == {"a": 2, "b": 2}


def test_a_tenants_rate_holds_through_a_restart_and_is_then_forgotten(app):
    began, starts = app.kit.now, []

    @app.handler("job", rate_limit=Per("tenant", (2, 60)))
    async def job(run):
        starts.append((run.labels["tenant"], seconds(app, began)))

    app.deploy()
    enqueue(app, "a", 4)
    app.client.enqueue("job", id="last", labels={"tenant": "a"})
    app.kit.advance(10)
    assert app.client.explain("last").why == "It is due, and waits for the limit on 'job' for tenant 'a'."
    app.kit.restart()
    enqueue(app, "b", 1)
    app.kit.advance(300)
    assert starts == [("a", 0), ("a", 0), ("b", 10), ("a", 60), ("a", 60), ("a", 120)]
    assert app.kit.world.leader.state.starts == {}


def test_a_deploy_that_lifts_the_limit_frees_the_tenants(app):
    app.handler("job", rate_limit=Per("tenant", (1, 3600)))(lambda run: None)
    app.deploy()
    enqueue(app, "a", 3)
    app.kit.run_until_idle()
    assert app.states("job") == {"SUCCEEDED": 1, "READY": 2}
    app.handler("job")(lambda run: None)
    app.deploy()
    app.kit.run_until_idle()
    assert app.states("job") == {"SUCCEEDED": 3}


def test_recurring_runs_count_for_their_schedules_tenant(app):
    app.handler("job", rate_limit=Per("tenant", (1, 100)))(lambda run: app.paid.append(run.labels["tenant"]))
    app.deploy()
    for id in ("a1", "a2", "b1"):
        app.client.schedule_every(10, "job", id=id, labels={"tenant": id[0]})
    app.kit.advance(150)
    assert Counter(app.paid) == {"a": 2, "b": 2}


def test_a_tenant_past_the_limit_is_refused(app, monkeypatch):
    monkeypatch.setattr(limits, "TENANTS", 2)
    app.handler("job", rate_limit=Per("tenant", (1, 60)))(lambda run: None)
    app.deploy()
    enqueue(app, "a", 2)
    enqueue(app, "b", 2)
    app.kit.run_until_idle()
    enqueue(app, "a", 1)
    with pytest.raises(LimitExceeded, match="tenants of 'job' with due work"):
        enqueue(app, "c", 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"concurrency": Per("tenant", 0)}, "whole number from 1"),
        ({"concurrency": Per(2, "tenant")}, "the name of a label"),
        ({"concurrency": Per("a", 1), "rate_limit": Per("b", 1)}, "go by one label"),
        ({"concurrency": [1, 2]}, "one limit and one Per at most"),
        ({"on_failure": "job"}, "another action"),
    ],
)
def test_bad_limits_are_refused_by_name(options, cause):
    with pytest.raises(InvalidRequest, match=cause):
        Worker().handler("job", **options)


def test_a_throttle_lets_each_call_pass_in_its_turn_and_wakes_it_once(app, evicting):
    began, passed = app.kit.now, []

    @app.handler("job")
    def job(run):
        app.passes[run.id] += 1
        run.throttle("model", key=f"model:{run.labels['tenant']}", limit=(2, 600))
        run.step("ask", lambda: passed.append((run.labels["tenant"], seconds(app, began))))

    app.deploy()
    enqueue(app, "a", 6)
    enqueue(app, "b", 1)
    app.kit.advance(2000)
    assert sorted(passed) == [("a", 0), ("a", 0), ("a", 600), ("a", 600), ("a", 1200), ("a", 1200), ("b", 0)]
    assert max(app.passes.values()) == 2


def test_a_throttle_holds_when_its_waiters_all_come_late(app):
    began, passed = app.kit.now, []

    @app.handler("job")
    async def job(run):
        await run.throttle("model", key="model", limit=(1, 60))
        await run.step("ask", lambda: passed.append(seconds(app, began)))

    app.deploy()
    enqueue(app, None, 4)
    app.kit.run_until_idle()
    app.kit.restart(down_for=1000)
    app.kit.advance(300)
    assert passed == [0, 1000, 1060, 1120]


def test_a_throttle_passes_nobody_on_an_uncertain_clock_and_a_replay_takes_no_turn(app):
    @app.handler("job")
    async def job(run):
        if not app.passes[run.id]:
            app.kit.world.time.wall_offset_us += 10**11
        app.passes[run.id] += 1
        await run.throttle("model", key="model", limit=(1, 3600))
        await run.sleep("replay", 5)

    assert app.start("job", for_s=60).state == "WAITING"
    assert "waits for throttle:model" in app.client.explain("job").why
    app.kit.world.time.wall_offset_us = 0
    assert app.advance(60, "job").state == "SUCCEEDED"


@pytest.mark.parametrize("how", ["select", "cancel"])
def test_calls_that_give_up_their_turns_keep_nobody_waiting(app, how):
    began, passed = app.kit.now, {}

    @app.handler("job")
    async def job(run):
        turn = run.throttle("model", key="model", limit=(1, 60))
        if how == "select" and run.payload == "impatient":
            await run.select("race", turn=turn, late=run.sleep("patience", 5))
        else:
            await turn
            passed[run.id] = seconds(app, began)

    app.deploy()
    app.client.enqueue("job", id="first")
    app.kit.run_until_idle()
    impatient = [app.client.enqueue("job", "impatient").run_id for _ in range(8)]
    app.kit.run_until_idle()
    app.client.enqueue("job", id="patient")
    app.kit.advance(10)
    for id in impatient:
        app.client.cancel_run(id)
    app.client.enqueue("job", id="later")
    app.kit.advance(1000)
    assert passed == {"first": 0, "later": 60, "patient": 540}
