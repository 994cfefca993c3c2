import contextlib

import pytest

from authority.core.model import limits
from worker_sdk import DoNotRetry, NotPerformed


@pytest.fixture
def told(app):
    """The payloads of the action "clean_up"."""
    told = []
    app.handler("clean_up")(lambda run: told.append(run.payload))
    return told


def test_it_is_enqueued_in_the_failing_commit_with_the_performed_effects(app, told):
    @app.handler("trip", on_failure="clean_up")
    async def trip(run):
        await run.effect("hotel", lambda permit: {"booking": "h" * 5000}, input={"nights": 2})
        await run.step("think", lambda: "no effect")
        with contextlib.suppress(NotPerformed):
            await run.effect("car", app.pays("car", NotPerformed()))
        await run.effect("flight", lambda permit: None)
        raise DoNotRetry("no visa")

    commits = []
    checks = app.kit.world.after_batch

    def note(tx):
        checks(tx)
        commits.append({(run.definition.action, str(run.state)) for run in tx.dirty_runs})

    app.kit.world.after_batch = note
    failed = app.start("trip", {"to": "Lima"}, labels={"tenant": "a"})
    keys = {step.name: step.idempotency_key for step in app.client.get_steps("trip")}
    assert {("trip", "FAILED"), ("clean_up", "READY")} in commits
    assert told == [
        {
            "run_id": "trip",
            "action": "trip",
            "state": "FAILED",
            "error": "DoNotRetry: no visa",
            "payload": {"to": "Lima"},
            "complete": True,
            "effects": [
                {
                    "name": "hotel",
                    "idempotency_key": keys["hotel"],
                    "input": {"nights": 2},
                    "result": {"booking": "h" * 5000},
                },
                {"name": "flight", "idempotency_key": keys["flight"], "input": None, "result": None},
            ],
        }
    ]
    assert app.client.get_run(failed.failure_run_id).labels == {"tenant": "a"}
    assert failed.failure_run_id in app.client.explain("trip").why


def test_a_run_that_fails_again_after_a_retry_is_not_undone_twice(app, told):
    app.handler("job", on_failure="clean_up")(lambda run: 1 / 0)
    app.start("job", for_s=60)
    app.client.retry_run("job")
    assert app.advance(60, "job").attempt == 6
    assert len(told) == 1


def test_a_run_that_expires_while_no_worker_is_there_has_it_too(app, told, evicting):
    @app.handler("job", on_failure="clean_up")
    async def job(run):
        await run.effect("reserve", app.pays("seat"))
        await run.wait_for_event("never")

    worker = app.worker
    app.start("job", expires_in=3600)
    app.handler("other")(lambda run: None)
    app.deploy()
    app.client.enqueue("job", id="unstarted", start_within=60)
    app.kit.restart()
    app.kit.advance(4000)
    app.kit.deploy(worker)
    app.kit.run_until_idle()
    assert [(one["run_id"], one["state"], len(one["effects"])) for one in told] == [
        ("unstarted", "EXPIRED", 0),
        ("job", "EXPIRED", 1),
    ]


def test_a_doubt_or_a_cancellation_is_no_failure(app, told):
    @app.handler("job", on_failure="clean_up")
    async def job(run):
        await run.effect("pay", app.pays("card", TimeoutError()))

    assert app.start("job", for_s=60).state == "IN_DOUBT"
    app.client.cancel_run("job")
    app.client.resolve("job", "pay", performed=False)
    assert app.advance(60, "job").state == "CANCELLED"
    assert told == []


def test_a_value_that_does_not_fit_is_absent_and_never_null(app, told):
    @app.handler("job", on_failure="clean_up")
    async def job(run):
        await run.effect("huge", lambda permit: "x" * 300_000)
        await run.effect("lost", lambda permit: object())
        await run.effect("small", lambda permit: 1)
        raise DoNotRetry

    app.start("job")
    assert told[0]["complete"] is False
    assert [effect.get("result", "absent") for effect in told[0]["effects"]] == ["absent", "absent", 1]


def test_a_full_namespace_still_enqueues_it(app, told):
    app.kit.world.quota.pending = 1
    app.handler("job", on_failure="clean_up")(lambda run: 1 / 0)
    app.start("job", for_s=60)
    assert len(told) == 1


def test_actions_that_name_each_other_come_to_an_end(app):
    def fail(run):
        raise DoNotRetry

    app.handler("ping", on_failure="pong")(fail)
    app.handler("pong", on_failure="ping")(fail)
    app.start("ping")
    assert (app.states("ping") + app.states("pong")).total() == limits.DEPTH + 2


def test_a_deploy_without_it_ends_it(app, told):
    app.handler("job", on_failure="clean_up")(lambda run: None)
    app.deploy()
    app.kit.run_until_idle()
    app.handler("job")(lambda run: 1 / 0)
    assert app.start("job", for_s=60).failure_run_id is None


def test_the_list_is_not_complete_after_a_continuation(app, told):
    @app.handler("job", on_failure="clean_up")
    async def job(run):
        await run.effect("book", app.pays("seat"))
        if not run.payload:
            await run.continue_as_new("again")
        raise DoNotRetry

    app.start("job")
    assert told[0]["complete"] is False
