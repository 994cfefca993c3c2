import pytest

from worker_sdk import Conflict, InvalidRequest

DAY = 86_400


@pytest.fixture
def runs(app):
    """Each run's payload, and the second at which it started."""
    began, runs = app.kit.now, []

    @app.handler("reindex")
    async def reindex(run):
        await run.step("note", lambda: runs.append((run.payload, round((app.kit.now - began).total_seconds()))))
        await run.sleep("work", 100)

    app.deploy()
    return runs


def test_each_call_puts_the_run_off_and_the_latest_payload_wins(app, runs, evicting):
    for payload in (1, 2, 2):
        app.client.debounce("doc", 300, "reindex", payload)
        app.kit.advance(200)
        app.kit.restart()
    app.kit.advance(1000)
    assert runs == [(2, 700)]


def test_max_wait_ends_a_burst_and_a_call_after_the_start_makes_another_run(app, runs):
    for payload in range(8):
        app.client.debounce("doc", 30, "reindex", payload, max_wait=70)
        app.kit.advance(20)
    app.kit.advance(1000)
    assert runs == [(3, 70), (7, 150)]
    assert app.states("reindex") == {"SUCCEEDED": 2}


@pytest.mark.parametrize("later_s", [200, 35 * DAY, 60 * DAY])
def test_the_same_call_runs_again_whatever_is_left_of_the_last(app, runs, later_s):
    app.kit.world.quota.dedupe_us = 40 * DAY * 10**6
    for _ in range(3):
        app.client.debounce("doc", 30, "reindex")
        app.kit.advance(later_s)
    assert len(runs) == 3


def test_a_cancelled_burst_starts_afresh(app, runs):
    app.client.debounce("doc", 30, "reindex", "dropped", max_wait=30)
    app.kit.advance(20)
    app.client.cancel_schedule("doc")
    app.client.debounce("doc", 30, "reindex", "kept", max_wait=30)
    app.kit.advance(200)
    assert runs == [("kept", 50)]


def test_bad_calls_are_refused(app):
    app.client.schedule_every(60, "other", id="recurring")
    with pytest.raises(Conflict, match="recurs"):
        app.client.debounce("recurring", 30, "reindex")
    with pytest.raises(InvalidRequest, match="max_wait must not be shorter"):
        app.client.debounce("doc", 30, "reindex", max_wait=10)
    with pytest.raises(InvalidRequest, match="takes no task_id"):
        app.client.debounce("doc", 30, "reindex", task_id="shared")


def test_a_call_for_an_overdue_run_gets_its_whole_expiry(app, runs):
    app.client.debounce("doc", 10, "reindex", "old", max_wait=10)
    app.client.pause_schedule("doc")
    app.kit.advance(1000)
    app.client.debounce("doc", 10, "reindex", "new", max_wait=10, expires_in=60)
    app.client.resume_schedule("doc")
    app.kit.advance(30)
    assert runs == [("new", 1000)]


def test_a_shared_run_cannot_be_debounced(app, runs):
    app.client.debounce("doc", 10, "reindex", "old")
    app.client.schedule(10, "reindex", id="sharer", task_id="doc")
    app.kit.advance(20)

    with pytest.raises(Conflict, match="shared with the schedule 'sharer'"):
        app.client.debounce("doc", 10, "reindex", "new")
