import asyncio
from dataclasses import dataclass

import pytest

from authority.core.model import limits
from authority.store.contract import CommitLimits
from worker_sdk import ChildFailed, Conflict, DoNotRetry, InvalidRequest, LimitExceeded, Retry

DAY = 86_400


@pytest.fixture
def napper(app):
    """A child that sleeps for as long as its payload says, pays, and returns that number."""

    @app.handler("child")
    async def child(run):
        await run.sleep("nap", abs(run.payload))
        if run.payload < 0:
            raise DoNotRetry("no stock")
        await run.effect("pay", app.pays(run.payload))
        return run.payload


@pytest.mark.parametrize("gather", ["run", "asyncio"])
def test_joining_many_children_wakes_the_parent_once(app, napper, gather):
    count = limits.OPEN_STEPS_PER_RUN + 5

    @app.handler("parent")
    async def parent(run):
        app.passes[run.id] += 1
        children = await run.gather(*(run.spawn(f"c{n}", "child", 1 + n % 3) for n in range(count)))
        return await (run if gather == "run" else asyncio).gather(*(child.result() for child in children))

    app.kit.world.after_batch = None
    assert app.start("parent").state == "WAITING"
    assert f"waits for {count} children" in app.client.explain("parent").why
    assert app.advance(10, "parent").result == [1 + n % 3 for n in range(count)]
    assert app.passes["parent"] == 2
    assert len(app.paid) == count


def test_a_child_knows_its_parent_and_takes_scheduling_options(app):
    @app.handler("child")
    async def child(run):
        return run.parent_id, run.labels

    @app.handler("parent")
    async def parent(run):
        child = await run.spawn("c", "child", id="chosen", labels={"tenant": "a"}, delay=30)
        return child.id, await child.result(), await child.result()

    assert app.start("parent", for_s=29).state == "WAITING"
    assert app.advance(2, "parent").result == ["chosen", *[["parent", {"tenant": "a"}]] * 2]
    assert app.client.get_run("chosen").parent_id == "parent"
    assert app.client.get_steps("parent")[0].child_id == "chosen"


@dataclass
class Report:
    text: str


def test_a_result_has_its_handlers_type_however_large(app):
    @app.handler("child")
    async def child(run, size: int) -> Report:
        return Report("x" * size)

    @app.handler("parent")
    async def parent(run):
        return len((await (await run.spawn("c", child, 300_000)).result()).text)

    assert app.start("parent").result == 300_000


def test_a_plain_handler_spawns_and_joins(app, napper):
    @app.handler("parent")
    def parent(run):
        app.passes[run.id] += 1
        children = [run.spawn(f"c{n}", "child", n) for n in (1, 2, 3)]
        return run.gather(*(child.result for child in children))

    assert app.start("parent", for_s=10).result == [1, 2, 3]
    assert app.passes["parent"] == 2


def test_a_failure_that_the_parent_went_on_from_stands_when_the_child_is_retried(app):
    @app.handler("child")
    async def child(run):
        if run.attempt == 1:
            raise DoNotRetry("no stock")

    @app.handler("parent")
    async def parent(run):
        try:
            await (await run.spawn("c", "child", id="child")).result()
        except ChildFailed as failed:
            await run.effect("voucher", app.pays("voucher"))
            await run.sleep("later", 60)
            return failed.child_id, failed.state, failed.error

    app.start("parent")
    app.client.retry_run("child")
    assert app.advance(61, "parent").result == ["child", "FAILED", "DoNotRetry: no stock"]
    assert app.paid == ["voucher"]


def test_retrying_a_failed_family_revives_the_children_that_were_cancelled_with_it(app):
    @app.handler("child")
    async def child(run):
        if run.id == "bad" and run.attempt == 1:
            raise DoNotRetry("no stock")
        await run.effect("reserve", app.pays(run.id))
        await run.sleep("nap", 100)

    @app.handler("parent")
    async def parent(run):
        children = [await run.spawn(id, "child", id=id) for id in ("good", "bad")]
        await run.gather(*(child.result() for child in children))

    failed = app.start("parent", for_s=20)
    assert failed.error == "ChildFailed: the child 'bad' ended FAILED: DoNotRetry: no stock"
    assert app.client.get_run("good").error == "it was cancelled, because its parent has ended"
    app.client.retry_run("bad")
    app.client.retry_run("parent")
    assert app.advance(200, "parent").state == "SUCCEEDED"
    assert sorted(app.paid) == ["bad", "good"]


def test_a_child_in_doubt_keeps_its_ancestors_waiting_and_explain_says_so(app):
    @app.handler("job")
    async def job(run):
        if run.payload == 2:
            return await run.effect("pay", app.pays("once", TimeoutError()))
        return await (await run.spawn("c", "job", run.payload + 1, id=f"level{run.payload + 1}")).result()

    assert app.start("job", 0, for_s=DAY).state == "WAITING"
    assert "Its child level2 is in doubt" in app.client.explain("level1").why
    assert "Its descendant level2 is in doubt" in app.client.explain("job").why
    app.client.resolve("level2", "pay", performed=True, result="receipt")
    assert app.client.wait("job").result == "receipt"
    assert app.paid == ["once"]


@pytest.mark.parametrize("ending", ["cancel", "return", "expire", "continue"])
def test_a_parents_end_reaches_its_descendants_but_not_a_detached_one(app, napper, evicting, ending):
    @app.handler("middle")
    async def middle(run):
        await run.spawn("detached", "child", 200, detached=True)
        await run.gather(*[(await run.spawn(f"c{n}", "child", 100)).result() for n in range(12)])

    @app.handler("parent")
    async def parent(run):
        if run.payload:
            return
        await run.spawn("m", "middle")
        await run.wait_for_event("end")
        if ending == "continue":
            await run.continue_as_new("again")

    app.kit.world.store.limits = CommitLimits(20, 10**6)  # Cancelling them takes several batches.
    app.start("parent", expires_in=50)
    if ending == "cancel":
        app.client.cancel_run("parent")
    elif ending != "expire":
        app.client.send_event("parent", "end")
    app.kit.advance(300)
    assert app.states("middle") == {"CANCELLED": 1}
    assert app.states("child") == {"CANCELLED": 12, "SUCCEEDED": 1}
    assert app.paid == [200]


def test_a_new_leader_finishes_cancelling_before_it_dispatches(app, napper):
    @app.handler("parent")
    async def parent(run):
        await run.gather(*[(await run.spawn(f"c{n}", "child", 5)).result() for n in range(12)])

    app.kit.world.store.limits = CommitLimits(8, 10**6)
    app.start("parent")
    left = []

    def crash(tx):
        if tx.state.ended_parents and not left:
            left.append(len(tx.state.children["parent"]))
            app.kit.world.leader.resign()

    app.kit.world.after_batch = crash
    app.client.cancel_run("parent")
    app.kit.restart(down_for=60)
    app.kit.advance(60)
    assert left[0] > 0
    assert app.paid == []


def test_a_result_outlasts_the_childs_record(app, evicting):
    @app.handler("child")
    async def child(run):
        return "y" * 5000

    @app.handler("parent")
    async def parent(run):
        child = await run.spawn("c", "child", id="child")
        await run.sleep("long", 60 * DAY)
        return await child.result()

    app.start("parent", for_s=50 * DAY)
    assert app.client.get_run("child") is None
    assert app.advance(11 * DAY, "parent").result == "y" * 5000


def test_a_new_leader_wakes_a_waiting_parent(app, napper):
    @app.handler("parent")
    async def parent(run):
        return await run.gather(*[(await run.spawn(f"c{n}", "child", n)).result() for n in (10, 20, 30)])

    app.start("parent", for_s=15)
    app.kit.restart()
    assert app.advance(20, "parent").result == [10, 20, 30]


@pytest.mark.parametrize(("nap", "winner"), [(5, "child"), (50, "late")])
def test_a_select_takes_what_ended_first_even_if_no_worker_was_there(app, napper, nap, winner):
    @app.handler("parent", concurrency=1)
    async def parent(run):
        child = await run.spawn("c", "child", nap)
        which, _ = await run.select("race", child=child.result(), late=run.sleep("deadline", 20))
        await run.sleep("replay", 100)
        return which

    assert app.start("parent", for_s=200).result == winner


def test_a_renamed_spawn_holds_the_run_until_it_is_declared(app, napper):
    def deploy(name, version, **options):
        @app.handler("parent", version=version)
        async def parent(run):
            await run.spawn(name, "child", 0, detached=True, **options)
            await run.sleep("nap", 10)

    deploy("old", "1")
    app.start("parent")
    deploy("new", "2")
    app.deploy()
    assert app.advance(20, "parent").held_at == "new"
    deploy("new", "3", was="old")
    app.deploy()
    app.client.retry_run("parent")
    assert app.client.wait("parent").state == "SUCCEEDED"
    assert app.states("child") == {"SUCCEEDED": 1}


def test_a_handler_that_gives_up_on_a_spawn_cannot_fall_back_beside_it(app, napper):
    @app.handler("parent")
    async def parent(run):
        spawning = asyncio.create_task(run.spawn("c", "child", 0, detached=True))
        if run.attempt == 1:
            app.kit.world.after_batch = lambda tx: tx.state.children and spawning.cancel()
        await asyncio.wait([spawning])
        if spawning.cancelled():
            await run.effect("fallback", app.pays("fallback"))

    assert app.start("parent", for_s=10).state == "SUCCEEDED"
    assert app.paid == [0]


def test_a_spawn_waits_for_the_clock_and_is_refused_once_the_run_has_expired(app, napper):
    @app.handler("parent")
    async def parent(run):
        await run.step("slow", lambda: setattr(app.kit.world.time, "true", app.kit.world.time.true + 6_000_000))
        await run.spawn("c", "child", 0, detached=True)

    assert app.start("parent", expires_in=5, for_s=10).state == "EXPIRED"
    assert app.states("child") == {}


@pytest.mark.parametrize(
    ("limit", "options", "error", "cause"),
    [
        ("CHILDREN", {}, LimitExceeded, "unfinished children of one run"),
        (None, {"id": "first"}, Conflict, "the id 'first' is taken"),
        (None, {"key": "account"}, Conflict, "could never start"),
        (None, {"task_id": "shared"}, InvalidRequest, "a child takes no option 'task_id'"),
    ],
)
def test_a_refused_spawn_names_its_cause_and_makes_nothing(app, napper, monkeypatch, limit, options, error, cause):
    if limit:
        monkeypatch.setattr(limits, limit, 1)

    @app.handler("parent")
    async def parent(run):
        await run.spawn("first", "child", 5, id="first")
        with pytest.raises(error) as refusal:
            await run.spawn("second", "child", 5, **options)
        await run.sleep("replay", 60)
        return str(refusal.value)

    assert cause in app.start("parent", key="account", for_s=100).result
    assert app.paid == [5]


def test_children_nest_only_so_deep(app):
    @app.handler("job", retry=Retry(max_attempts=1))
    async def job(run):
        try:
            return await (await run.spawn("c", "job", run.payload + 1)).result()
        except LimitExceeded:
            return run.payload

    assert app.start("job", 0).result == limits.DEPTH


def test_a_guard_spawns_only_detached_children(app, napper):
    app.deploy()
    with app.client.guard("detaches") as run:
        run.spawn("c", "child", 0, detached=True)
    with pytest.raises(InvalidRequest, match="Detach it"), app.client.guard("attaches") as run:
        run.spawn("c", "child", 1)
    app.kit.advance(10)
    assert app.paid == [0]


def test_a_retried_parent_gets_its_children_back_without_awaiting_them(app, evicting):
    @app.handler("child")
    async def child(run):
        await run.send("answer", run.parent_id, "answer", await run.receive("question"))

    @app.handler("parent")
    async def parent(run):
        child = await run.spawn("c", "child")
        await run.sleep("nap", 500)
        await run.send("ask", child.id, "question", 42)
        return await run.receive("answer")

    app.start("parent")
    app.client.cancel_run("parent")
    assert app.states("child") == {"CANCELLED": 1}
    app.client.retry_run("parent")
    assert app.advance(600, "parent").result == 42


def test_a_child_that_was_retried_before_its_parent_is_cancelled_with_it_again(app, napper, evicting):
    @app.handler("parent")
    async def parent(run):
        await (await run.spawn("c", "child", 1000, id="child")).result()

    app.start("parent")
    app.client.cancel_run("parent")
    app.client.retry_run("child")
    app.kit.run_until_idle()
    app.client.retry_run("parent")
    app.kit.run_until_idle()
    app.client.cancel_run("parent")
    assert app.advance(2000, "child").state == "CANCELLED"


def test_detached_children_follow_each_other_on_one_key_without_end(app):
    @app.handler("job")
    async def job(run):
        app.paid.append(run.payload)
        if run.payload < limits.DEPTH + 2:
            child = await run.spawn("next", "job", run.payload + 1, detached=True, key="line")
            with pytest.raises(Conflict, match="holds the key of both"):
                await child.result()

    app.start("job", 0, key="line")
    assert app.paid == list(range(limits.DEPTH + 3))


def start_with_a_delayed_child(app, detached=False):
    @app.handler("parent")
    async def parent(run):
        child = await run.spawn("c", "child", 1, id="kid", delay=100, detached=detached)
        return await child.result()

    app.start("parent", key="account")


def test_no_schedule_can_share_a_childs_task(app, napper):
    start_with_a_delayed_child(app)

    with pytest.raises(Conflict, match="is a child of 'parent'"):
        app.client.schedule(100, "child", 1, id="other", task_id="kid")

    assert app.client.get_schedule("other") is None


@pytest.mark.parametrize("detached", [False, True])
def test_a_replace_cannot_give_a_child_its_parents_key(app, napper, detached):
    start_with_a_delayed_child(app, detached)

    with pytest.raises(Conflict, match="could never start"):
        app.client.schedule(100, "child", 1, id="kid", key="account", replace=True)

    assert app.advance(200, "parent").result == 1
