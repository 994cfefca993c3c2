import asyncio

import pytest

from authority.core.model import limits
from worker_sdk import Conflict, InvalidRequest, LimitExceeded, NotFound

DAY = 86_400


@pytest.fixture
def chat(app):
    """It pays for each message, and continues as new after every second."""

    @app.handler("chat")
    async def chat(run):
        heard = run.payload or []
        for turn in range(2):
            if (message := await run.receive("chat")) == "bye":
                return heard
            heard.append(message)
            await run.effect(f"answer-{turn}", app.pays(message))
        return await run.continue_as_new(heard)


def test_messages_come_once_and_in_order_through_continuations_and_restarts(app, chat, evicting):
    app.start("chat")
    sent = [None, *range(6), "z" * 5000]
    for number, message in enumerate(sent):
        app.client.send("chat", "chat", message, id=f"m{number}")
        app.client.send("chat", "chat", "a repeat", id=f"m{number // 2}")
        if number % 3 == 2:
            app.kit.run_until_idle()
            app.kit.restart()
    app.client.send("chat", "chat", "bye")
    run = app.client.wait("chat")
    assert run.result == sent
    assert app.paid == sent
    assert run.continuations == 4
    assert [step.name for step in app.client.get_steps("chat")] == ["chat#1"]


def test_each_continuation_has_idempotency_keys_and_attempts_of_its_own(app):
    keys = []

    @app.handler("job")
    async def job(run):
        await run.effect("pay", lambda permit: keys.append(permit.idempotency_key))
        app.passes[run.payload] += 1
        if app.passes[run.payload] < 3:
            raise OSError
        if run.payload < 3:
            await run.continue_as_new(run.payload + 1)

    assert app.start("job", 0, for_s=100).state == "SUCCEEDED"
    assert len(keys) == 4
    assert len(set(keys)) == 4
    assert not app.client.enqueue("job", 0, id="job").created


def test_topics_are_apart_and_early_messages_are_kept(app):
    @app.handler("job")
    def job(run):
        return run.receive("b"), run.receive("a"), run.receive("b", returns=int)

    app.deploy()
    app.client.schedule(60, "job", id="job")
    for topic, value in (("a", 1), ("b", 2), ("b", "3"), ("c", 4)):
        app.client.send("job", topic, value)
    assert app.advance(61, "job").result == [2, 1, 3]
    assert "Messages that it never received: 1." in app.client.explain("job").why


def test_a_message_that_comes_after_a_timeout_goes_to_the_next_wait(app):
    @app.handler("job")
    async def job(run):
        with pytest.raises(TimeoutError, match="no message on 'chat' came within 10 s"):
            await run.receive("chat", timeout=10)
        return await run.receive("chat")

    app.start("job")
    app.kit.restart(down_for=11)
    app.client.send("job", "chat", "late")
    assert app.client.wait("job").result == "late"


@pytest.mark.parametrize("style", ["select", "wait"])
def test_a_message_that_loses_a_race_is_not_lost(app, style):
    @app.handler("job")
    async def job(run):
        heard = []
        while len(heard) < 4:
            if style == "select":
                heard.append((await run.select(f"s{len(heard)}", a=run.receive("a"), b=run.receive("b")))[1])
                continue
            tasks = [asyncio.create_task(run.receive(topic)) for topic in "ab"]
            done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            heard += [task.result() for task in done]
            for task in pending:
                task.cancel()
        await run.sleep("replay", 5)
        return heard

    app.deploy()
    app.client.enqueue("job", id="job")
    for message in ("a1", "b1", "a2", "b2"):
        app.client.send("job", message[0], message)
    heard = app.advance(10, "job").result
    assert [one for one in heard if one[0] == "a"] == ["a1", "a2"]
    assert [one for one in heard if one[0] == "b"] == ["b1", "b2"]


def test_a_message_taken_by_a_wait_that_is_left_behind_goes_to_the_continuation(app):
    @app.handler("job")
    async def job(run):
        if run.payload:
            return await run.receive("chat")
        waits = [asyncio.create_task(run.wait_for_event("go")), asyncio.create_task(run.receive("chat"))]
        await waits[0]
        waits[1].cancel()
        return await run.continue_as_new("again")

    app.start("job")
    app.client.send_event("job", "go")
    app.kit.restart(down_for=1)
    app.client.send("job", "chat", "hello")
    assert app.client.wait("job").result == "hello"


def test_code_that_continues_sooner_than_it_did_is_held_and_answers_nothing_twice(app):
    def deploy(turns):
        @app.handler("chat", version="same")
        async def chat(run):
            for turn in range(turns):
                await run.effect(f"answer-{turn}", app.pays(await run.receive("chat")))
            await run.continue_as_new()

    deploy(turns=5)
    app.start("chat")
    for message in "abc":
        app.client.send("chat", "chat", message)
    app.kit.run_until_idle()
    deploy(turns=1)
    app.deploy()
    app.client.send("chat", "chat", "d")
    assert "without having replayed the message 'chat#2'" in app.client.wait("chat").error
    app.client.resolve("chat", "continue_as_new", performed=False)
    app.kit.run_until_idle()
    assert app.paid == list("abcd")


def test_a_select_takes_no_effect_beside_a_message(app):
    @app.handler("job")
    async def job(run):
        await run.select("race", pay=run.effect("pay", app.pays(1)), stop=run.receive("stop"))

    assert "which would be lost" in app.start("job", for_s=20).error
    assert app.paid == []


def test_one_run_notifies_another_once_however_often_it_is_replayed(app, chat):
    @app.handler("notifier")
    async def notifier(run):
        await run.send("notify", "chat", "chat", "news")
        with pytest.raises(NotFound):
            await run.send("miss", "nobody", "chat", "news")
        await run.sleep("replay", 5)

    app.start("chat")
    app.kit.crash(after_effect="notify")
    assert app.start("notifier", for_s=20).state == "SUCCEEDED"
    assert app.paid == ["news"]


def test_a_message_to_a_run_that_has_ended_is_refused_unless_it_is_a_repeat(app, chat):
    app.start("chat")
    app.client.send("chat", "chat", "bye", id="last")
    app.client.wait("chat")
    app.client.send("chat", "chat", "bye", id="last")
    with pytest.raises(Conflict, match="is SUCCEEDED, and takes no more messages"):
        app.client.send("chat", "chat", "hello?")
    with pytest.raises(InvalidRequest, match="the topic is empty"):
        app.client.send("chat", "", "hello?")


@pytest.mark.parametrize("limit", ["MAILBOX_MESSAGES", "MAILBOX_TOPICS"])
def test_a_full_mailbox_refuses_a_message_and_forgets_its_id(app, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)

    @app.handler("job")
    async def job(run):
        return [await run.receive(topic) for topic in "abc"]

    app.deploy()
    app.client.enqueue("job", id="job")
    app.client.send("job", "a", 1)
    app.client.send("job", "b", 2)
    with pytest.raises(LimitExceeded):
        app.client.send("job", "c", 3, id="third")
    app.kit.run_until_idle()
    app.client.send("job", "c", 3, id="third")
    assert app.client.wait("job").result == [1, 2, 3]


def test_a_long_conversation_stores_no_more_than_a_short_one_and_is_pruned_whole(app, monkeypatch):
    monkeypatch.setattr(limits, "MESSAGE_IDS_KEPT", 3)

    @app.handler("chat")
    async def chat(run):
        await run.receive("chat")
        await run.continue_as_new()

    def talk(turns):
        for _ in range(turns):
            app.client.send("chat", "chat", "hello")
            app.kit.run_until_idle()
        return len(records), app.client.status().pending_bytes

    records = app.kit.world.store.records["default"]
    app.start("chat")
    assert talk(4) == talk(8)
    app.client.cancel_run("chat")
    app.kit.advance(40 * DAY)
    assert list(records) == []


async def test_messages_that_are_sent_at_once_keep_their_order(app, evicting):
    @app.handler("job")
    async def job(run):
        return [await run.receive("chat") for _ in range(20)]

    app.start("job")
    await asyncio.gather(*(app.kit.async_client.send("job", "chat", number) for number in range(20)))
    assert app.client.wait("job").result == list(range(20))


def test_a_guard_takes_no_message(app):
    with app.client.guard("guarded") as run:
        with pytest.raises(InvalidRequest, match="a guard cannot wait"):
            run.receive("chat")
        with pytest.raises(InvalidRequest, match="a guard cannot continue"):
            run.continue_as_new()
        with pytest.raises(Conflict, match="is a guard's"):
            app.client.send("guarded", "chat", 1)


def test_a_wait_that_timed_out_can_be_made_anew(app):
    app.handler("job")(lambda run: run.receive("chat", timeout=5))
    assert app.start("job", for_s=60).state == "FAILED"
    app.client.retry_run("job", from_step="chat#1")
    app.client.send("job", "chat", "hello")
    assert app.client.wait("job").result == "hello"
