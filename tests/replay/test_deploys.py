"""Rule 5: changed code cannot repeat an effect."""

import asyncio
import importlib.util
import sys
import time
from datetime import timedelta

import pytest

from worker_sdk import InvalidRequest, NotPerformed, Worker
from worker_sdk._attempt import Attempt
from worker_sdk._handler import Handler


def paying(job, name, **options):
    async def handler(run):
        receipt = await run.effect(name, job.pays(name), **options)
        await run.sleep("cool-off", 100)
        return receipt

    return handler


@pytest.fixture
def held(job):
    job.start(paying(job, "pay"), version="1")
    job.deploy(paying(job, "refund"), version="2")
    return job.advance(100)


def test_a_renamed_effect_holds_the_run_and_says_what_to_do(kit, job, held):
    assert held.state == "IN_DOUBT"
    assert held.held_at == "refund"
    assert job.paid == ["pay"]
    why = kit.client.explain("job").why
    assert "changed from version 1 to 2, and asks for the new effect 'refund' without having replayed 'pay'" in why
    assert "deploy it with was= and retry the run" in why


def test_a_hold_outlasts_a_restart_and_a_retry_on_the_same_code(kit, job, held):
    kit.restart()
    assert kit.client.get_run("job").held_at == "refund"
    kit.client.retry_run("job")
    assert job.advance(60).held_at == "refund"
    assert job.paid == ["pay"]


def test_declaring_the_rename_lets_a_held_run_finish(kit, job, held):
    job.deploy(paying(job, "refund", was="pay"), version="3")
    kit.client.retry_run("job")
    run = job.advance(0)
    assert run.result == "receipt for pay"
    assert run.held_at is None
    assert job.paid == ["pay"]


@pytest.mark.parametrize(
    ("answer", "result", "paid"),
    [
        ({"performed": True, "result": "by hand"}, "by hand", ["pay"]),
        ({"performed": False}, "receipt for refund", ["pay", "refund"]),
    ],
)
def test_an_operator_can_answer_for_the_new_effect(kit, job, held, answer, result, paid):
    kit.client.resolve("job", "refund", **answer)
    assert job.advance(0).result == result
    assert job.paid == paid


def test_a_held_run_can_be_cancelled(kit, held):
    kit.client.cancel_run("job")
    run = kit.client.get_run("job")
    assert run.state == "CANCELLED"
    assert run.held_at is None


def test_catching_the_hold_does_not_lift_it(job):
    def renamed(run):
        for name in ("refund", "voucher"):
            try:
                return run.effect(name, job.pays(name))
            except Exception:
                continue
        return "gave up"

    job.start(paying(job, "pay"), version="1")
    job.deploy(renamed, version="2")
    assert job.advance(100).held_at == "refund"
    assert job.paid == ["pay"]


def test_a_renamed_effect_in_doubt_is_repeated_under_its_first_key(kit, job):
    keys = []

    def under(name, **options):
        async def handler(run):
            await run.effect(name, lambda permit: keys.append(permit.idempotency_key), idempotent=True, **options)

        return handler

    kit.crash(after_effect="pay")
    job.start(under("pay"), version="1", for_s=0)
    job.deploy(under("refund"), version="2")
    assert job.advance(60).held_at == "refund"
    job.deploy(under("refund", was=["settle", "pay"]), version="3")
    kit.client.retry_run("job")
    assert job.advance(60).state == "SUCCEEDED"
    assert keys == [keys[0]] * 2


def test_a_new_effect_beside_a_slow_replay_is_not_held(job):
    async def old(run):
        await run.effect("pay", job.pays("pay"))
        await run.sleep("cool-off", 100)

    async def new(run):
        async def slowly():
            await asyncio.sleep(0.1)
            await old(run)

        await asyncio.gather(run.effect("mail", job.pays("mail")), slowly())

    job.start(old)
    job.deploy(new)
    assert job.advance(100).state == "SUCCEEDED"
    assert job.paid == ["pay", "mail"]


@pytest.mark.parametrize("plain", [False, True])
def test_a_patch_applies_only_to_runs_that_had_not_passed_it(kit, job, plain):
    async def old(run):
        await run.sleep("before", run.payload)
        await run.effect("pay", job.pays(f"pay {run.id}"))
        await run.sleep("after", 100)

    async def new(run):
        await run.sleep("before", run.payload)
        name = "check and pay" if await run.patched("check") else "pay"
        await run.effect(name, job.pays(f"{name} {run.id}"))
        await run.sleep("after", 100)
        return await run.patched("check")

    def new_and_plain(run):
        run.sleep("before", run.payload)
        name = "check and pay" if run.patched("check") else "pay"
        run.effect(name, job.pays(f"{name} {run.id}"))
        run.sleep("after", 100)
        return run.patched("check")

    kit.client.enqueue("job", 90, id="late")
    job.start(old, 0)
    job.deploy(new_and_plain if plain else new)
    assert job.advance(200).result is False
    assert kit.client.get_run("late").result is True
    assert job.paid == ["pay job", "check and pay late"]


def test_a_timeout_does_not_run_out_while_a_replay_stores_a_patch(job, monkeypatch):
    async def handler(run, is_patched):
        try:
            async with asyncio.timeout(0.3):
                if is_patched:
                    await run.patched("check")
                await run.effect("card", job.pays("card"))
        except TimeoutError:
            await run.effect("invoice", job.pays("invoice"))
        await run.sleep("after", 100)

    async def new(run):
        await handler(run, is_patched=True)

    async def old(run):
        await handler(run, is_patched=False)

    async def slowly(attempt, request, ask=Attempt.ask):
        await asyncio.sleep(0.6)
        return await ask(attempt, request)

    assert job.start(old).state == "WAITING"
    job.deploy(new)
    monkeypatch.setattr(Attempt, "ask", slowly)
    assert job.advance(100).state == "SUCCEEDED"
    assert job.paid == ["card"]


@pytest.mark.parametrize(("strict", "state"), [(False, "SUCCEEDED"), (True, "IN_DOUBT")])
def test_unchanged_code_may_skip_an_effect_unless_it_is_strict(kit, job, strict, state):
    async def handler(run):
        for user in [user for user in "abc" if user not in job.paid]:
            await run.effect(f"mail-{user}", job.pays(user))
            await run.sleep(f"pause-{user}", 1)

    assert job.start(handler, strict=strict).state == state
    assert "'mail-a'" in kit.client.explain("job").why


def test_a_name_replayed_as_another_kind_is_refused_before_its_function_runs(job):
    async def as_a_step(run):
        try:
            await run.step("pay", job.answers("pay again"))
        except InvalidRequest:
            await run.effect("fallback", job.pays("fallback"))

    job.start(paying(job, "pay"), version="1")
    job.deploy(as_a_step, version="1")
    assert job.advance(100).error == "'pay' was recorded as kind effect, and cannot be replayed as kind step"
    assert job.tries == ["pay"]


def test_the_default_version_follows_the_module_and_not_its_name_or_line_endings(tmp_path):
    def version(name, source):
        (path := tmp_path / f"{name}.py").write_bytes(source.encode())
        spec = importlib.util.spec_from_file_location(name, path)
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, name, module := importlib.util.module_from_spec(spec))
            spec.loader.exec_module(module)
            return Handler(module.handler).version

    source = "def handler(run):\n    helper(run)\n\ndef helper(run):\n    run.effect('pay', print)\n"
    assert version("one", source) == version("two", source.replace("\n", "\r\n"))
    assert version("three", source) != version("four", source.replace("pay", "refund"))


def test_a_bad_version_is_refused():
    with pytest.raises(InvalidRequest, match="version must be text"):
        Worker().handler("job", version=2)(print)


def test_an_id_that_was_forgotten_gets_new_keys_and_a_retry_keeps_its_own(kit, job):
    keys = []

    def pay(permit):
        keys.append(permit.idempotency_key)
        if len(keys) == 1:
            raise NotPerformed(final=True)

    job.start(lambda run: run.effect("pay", pay))
    kit.restart()
    kit.client.retry_run("job")
    assert job.advance(timedelta(days=31)) is None
    assert kit.client.enqueue("job", id="job").created
    job.advance(0)
    assert keys[0] == keys[1]
    assert keys[2] != keys[0]


def test_a_decorator_that_hides_the_handler_does_not_hide_its_version():
    def hidden(fn):
        return lambda run: fn(run)

    assert Handler(hidden(paying)).version != Handler(hidden(Worker.handler)).version


def test_a_renamed_effect_that_loses_a_select_on_replay_is_held_before_the_loss_is_recorded(job, kit):
    def racing(name, was=()):
        async def handler(run):
            async def slow(permit):
                await asyncio.sleep(0.3)
                job.paid.append("card")
                raise ConnectionError

            async def record_that_the_sleep_has_ended():
                await run.step("first", lambda: time.sleep(0.05))
                await run.step("second", lambda: None)

            race = run.select("race", paid=run.effect(name, slow, was=was), late=run.sleep("late", 0))
            (which, _), _ = await run.gather(race, record_that_the_sleep_has_ended())
            await run.effect(f"tell {which}", job.pays(f"tell {which}"))

        return handler

    assert job.start(racing("card"), version="1").state == "IN_DOUBT"
    job.deploy(racing("charge"), version="2")
    kit.client.resolve("job", "card", performed=True)
    assert job.advance(60).state == "IN_DOUBT"

    job.deploy(racing("charge", was="card"), version="3")
    kit.client.retry_run("job")

    assert job.advance(60).state == "SUCCEEDED"
    assert job.paid == ["card", "tell paid"]
