import asyncio
import itertools
import threading

import pytest

from worker_sdk import InvalidRequest, LimitExceeded, NotFound, Retry, values
from worker_sdk.wire import authority_pb2 as api

DAY = 86_400


def test_a_replay_emits_nothing_twice_even_if_its_values_differ(app):
    serials = itertools.count()

    @app.handler("job")
    async def job(run):
        for turn in range(3):
            await run.emit([turn, next(serials)])
            await run.emit(None)
            await run.sleep(f"nap{turn}", 5)
        await run.emit("end")

    app.kit.deliver_twice()
    app.start("job", for_s=7)
    app.kit.restart()
    app.kit.advance(20)
    items = list(app.client.stream("job"))
    assert [item.value for item in items] == [[0, 0], None, [1, 2], None, [2, 5], None, "end"]
    assert [item.offset for item in items] == [1, 2, 3, 4, 5, 6, 7]
    assert app.stream("job", after=5) == [None, "end"]
    assert app.stream("job", after=99) == []


def test_a_retry_that_takes_another_way_loses_none_of_its_items(app):
    @app.handler("job")
    async def job(run):
        def fetch():
            if run.attempt == 1:
                raise OSError

        await run.emit("start")
        try:
            await run.gather(run.step("fetch", fetch), run.step("other", lambda: 1))
        except OSError:
            await run.emit("failed")
            raise
        await run.emit("fetched")

    app.start("job", for_s=10)
    assert app.stream("job") == ["start", "failed", "fetched"]


def test_branches_that_replay_at_another_pace_emit_each_item_once(app):
    @app.handler("job")
    async def job(run):
        app.passes[run.id] += 1

        async def branch(name, turns):
            for _ in range(turns):
                await asyncio.sleep(0)
            await run.step(name, lambda: None)
            for _ in range(turns):
                await asyncio.sleep(0)
            await run.emit(name)

        slow = app.passes[run.id] % 2
        await asyncio.gather(branch("a", 300 * slow), branch("b", 300 * (1 - slow)))
        await run.sleep("one", 1)
        await run.sleep("two", 1)

    app.start("job", for_s=10)
    assert sorted(app.stream("job")) == ["a", "b"]


@pytest.mark.parametrize("how", ["step retry", "run retry", "crash"])
def test_the_items_of_a_try_that_fails_are_superseded(app, how):
    tries = itertools.count(1)

    @app.handler("job")
    async def job(run):
        async def draft():
            number = next(tries)
            await run.emit(f"Dear {number}")
            await run.emit("customer")
            if number == 1 and how != "crash":
                raise OSError

        if how == "crash":
            await run.effect("draft", lambda permit: draft(), idempotent=True)
        else:
            await run.step("draft", draft, retry=Retry() if how == "step retry" else None)
        await run.sleep("replay", 5)

    if how == "crash":
        app.kit.crash(after_effect="draft")
    app.start("job", for_s=20)
    items = [(item.value, item.step, item.replaces_from, item.superseded) for item in app.client.stream("job")]
    assert items == [
        ("Dear 1", "draft", None, True),
        ("customer", "draft", None, True),
        ("Dear 2", "draft", 1, False),
        ("customer", "draft", None, False),
    ]


def test_a_step_that_has_timed_out_emits_no_more_from_its_thread(app):
    released, emitted = threading.Event(), threading.Event()

    @app.handler("job")
    def job(run):
        def hang():
            released.wait()
            run.emit("zombie")
            emitted.set()

        with pytest.raises(TimeoutError):
            run.step("slow", hang, timeout=0.01)
        released.set()
        emitted.wait()
        run.step("quick", lambda: run.emit("token"))
        run.emit("end")

    app.start("job")
    assert app.stream("job") == ["token", "end"]


def test_tokens_share_their_commits(app):
    @app.handler("job")
    def job(run):
        run.step("model", lambda: [run.emit(f"token {number}") for number in range(20_000)] and None)

    app.start("job")
    assert app.stream("job") == [f"token {number}" for number in range(20_000)]
    assert app.kit.world.leader.batches_written < 2000


def test_a_reader_in_the_kit_is_told_when_no_more_can_come(app):
    @app.handler("job")
    async def job(run):
        await run.emit("waiting")
        await run.wait_for_event("go")

    app.start("job")
    items = app.client.stream("job")
    assert next(items).value == "waiting"
    with pytest.raises(InvalidRequest, match=r"would never end.*waits for event:go"):
        next(items)
    with pytest.raises(NotFound):
        app.stream("nobody")
    with pytest.raises(InvalidRequest, match="after must be an offset"):
        app.stream("job", after=-1)


def test_a_parent_follows_its_childs_stream_and_a_stream_spans_continuations(app):
    @app.handler("child")
    async def child(run):
        await run.emit(run.payload)
        if run.payload < 3:
            await run.continue_as_new(run.payload + 1)

    @app.handler("parent")
    async def parent(run):
        child = await run.spawn("c", "child", 1)
        return [item.value async for item in run.client.stream(child.id)]

    assert app.start("parent").result == [1, 2, 3]


def test_an_item_past_a_limit_is_refused_on_every_pass(app, monkeypatch):
    monkeypatch.setattr(values, "MAX_STREAM_BYTES", 100)

    @app.handler("job")
    async def job(run):
        await run.emit("x" * 90)
        with pytest.raises(LimitExceeded, match="stream is at its limit"):
            await run.emit("y")
        with pytest.raises(LimitExceeded, match="longer than 128 KiB"):
            await run.emit("y" * 200_000)
        with pytest.raises(InvalidRequest, match="not a JSON value"):
            await run.emit(object())
        await run.sleep("replay", 5)

    assert app.start("job", for_s=10).state == "SUCCEEDED"
    assert app.stream("job") == ["x" * 90]


def test_a_step_whose_items_find_no_room_is_not_recorded(app):
    @app.handler("job")
    async def job(run):
        await run.step("model", lambda: run.emit("x" * 50_000))

    app.kit.world.quota.pending_bytes = 20_000
    assert "the stream's items cannot be recorded" in app.start("job").error
    assert app.client.get_steps("job") == []


def test_a_stream_is_pruned_before_its_run(app):
    @app.handler("job")
    async def job(run):
        await run.emit("old")
        await run.sleep("long", 3 * DAY)

    app.start("job", for_s=3.5 * DAY)
    assert app.stream("job") == ["old"]
    assert app.advance(DAY, "job").state == "SUCCEEDED"
    with pytest.raises(NotFound, match="pruned up to the offset 1"):
        app.stream("job")


def test_a_guard_has_a_stream(app):
    with app.client.guard("digest") as run:
        run.emit("working")
    assert app.stream("digest") == ["working"]


async def test_a_client_of_the_first_release_is_shown_only_the_kinds_of_step_that_it_knows(app):
    @app.handler("job")
    async def job(run):
        await run.emit("working")
        await run.step("think", lambda: 1)
        await run.receive("chat")

    app.start("job")
    page = await app.kit.async_client.calls.call("ListSteps", api.ListStepsRequest(run_id="job"), api.StepPage)
    assert [step.name for step in page.items] == ["think"]
    assert [step.name for step in app.client.get_steps("job")] == ["think", "chat#1"]


def test_a_retry_emits_what_differs_from_where_the_failed_attempt_stopped(app):
    @app.handler("job")
    async def job(run):
        await run.emit(f"attempt {run.attempt}")
        await run.step("think", lambda: 1)
        await run.emit("thought")
        if run.attempt == 1:
            await run.emit("error")
            raise OSError
        await run.emit("result")
        await run.sleep("replay", 5)

    app.start("job", for_s=20)
    assert app.stream("job") == ["attempt 1", "thought", "error", "result"]


def test_a_step_of_a_later_continuation_replaces_nothing(app):
    @app.handler("job")
    async def job(run):
        def answer():
            run.emit(run.payload)  # A plain function does not await it.

        await run.step("answer", answer)
        if run.payload < 2:
            await run.continue_as_new(run.payload + 1)

    app.start("job", 1)
    assert [(item.value, item.replaces_from) for item in app.client.stream("job")] == [(1, None), (2, None)]


@pytest.mark.parametrize("reconcile", [None, lambda permit: "receipt"])
def test_the_items_of_an_effect_stand_once_it_is_known_to_be_performed(app, reconcile):
    @app.handler("job")
    async def job(run):
        async def pay(permit):
            await asyncio.create_task(run.emit("paying"))
            raise TimeoutError

        await run.effect("pay", pay, reconcile=reconcile)

    if app.start("job", for_s=60).state == "IN_DOUBT":
        app.client.resolve("job", "pay", performed=True)
    assert app.stream("job") == ["paying"]
