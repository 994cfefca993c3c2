"""What Pydantic AI and the OpenAI Agents SDK must both do in a handler."""

import asyncio
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from tests.frameworks.drivers import OpenAIDriver, PydanticDriver, payer
from tests.frameworks.scripts import Call, Script, pay
from worker_sdk import InvalidRequest, NotPerformed, Retry, current_run
from worker_sdk.context import scope
from worker_sdk.integrations import Effect, InHandler, ReadOnly, named

PAYMENT = "support.1/pay.1"


@pytest.fixture(params=[PydanticDriver, OpenAIDriver], ids=["pydantic", "openai"])
def driver(request):
    return request.param


async def ignore(text):
    pass


@pytest.fixture(params=[None, ignore], ids=["whole", "streamed"])
def build(request, driver):
    """Builds an agent, whose model either streams its answers or does not."""
    return lambda *args, **options: driver(*args, hears=request.param, **options)


def replayed(agent):
    """A handler that runs the agent, suspends, and returns what its first pass and its replay got."""
    outputs = []

    async def handler(run):
        outputs.append(await agent.run())
        await run.sleep("nap", 60)
        return outputs

    return handler


def test_requests_are_steps_and_tools_are_effects(build, job, bank):
    script = Script(pay(5))
    run = job.start(replayed(build(script, [payer(bank)])))
    assert run.result == ["paid 5", "paid 5"]
    assert bank.paid == [5]
    assert script.asked == [0, 1]
    assert job.names("EFFECT") == [PAYMENT]
    assert [name for name in job.names("STEP") if "model" in name] == ["support.1/model.1", "support.1/model.2"]


# Doubt.


def test_a_lost_answer_that_was_performed(build, job, bank):
    script = Script(pay(5))
    bank.after_paying = [TimeoutError("no answer")]
    assert job.start(build(script, [payer(bank)]).handler).state == "IN_DOUBT"
    assert script.asked == [0]
    assert job.kit.client.get_steps("job")[-1].input == {"cents": 5}

    run = job.resolve(PAYMENT, performed=True, result="receipt 7")
    assert run.result == "receipt 7"
    assert bank.paid == [5]
    assert script.asked == [0, 1]


def test_a_lost_answer_that_was_not_performed(build, job, bank):
    script = Script(pay(5))
    bank.before_paying = [TimeoutError("no answer")]
    assert job.start(build(script, [payer(bank)]).handler).state == "IN_DOUBT"

    run = job.resolve(PAYMENT, performed=False)
    assert run.result == "paid 5"
    assert bank.paid == [5]
    assert script.asked == [0, 1]


@pytest.mark.parametrize("result", [None, {"id": "re_1"}, [1, 2]])
def test_an_operator_may_supply_any_json(driver, job, bank, result):
    bank.after_paying = [TimeoutError()]
    job.start(driver(Script(pay(5), pay(6, "call-2")), [payer(bank)]).handler)
    assert job.resolve(PAYMENT, performed=True, result=result).state == "SUCCEEDED"
    assert bank.paid == [5, 6]


def test_a_crash_after_the_effect_is_a_doubt(build, job, bank):
    script = Script(pay(5))
    job.serve(build(script, [payer(bank)]).handler)
    job.kit.crash(after_effect=PAYMENT)
    assert job.settle().state == "IN_DOUBT"
    assert job.resolve(PAYMENT, performed=True, result="receipt 7").result == "receipt 7"
    assert bank.paid == [5]
    assert script.asked == [0, 1]


@pytest.mark.parametrize("is_async", [False, True])
def test_reconcile_settles_a_crash(driver, job, bank, is_async):
    async def look_up(permit, arguments):
        return bank.look_up(permit, arguments)

    tools = {"pay": Effect(reconcile=look_up if is_async else bank.look_up)}
    job.serve(driver(Script(pay(5)), [payer(bank)], tools=tools).handler)
    job.kit.crash(after_effect=PAYMENT)
    assert job.settle().result == "found 5"
    assert bank.paid == [5]


def test_an_idempotent_tool_is_repeated_under_one_key(driver, job, bank):
    def pay_on_a_thread(cents: int) -> str:
        return bank.pay(cents)

    script = Script(Call("pay_on_a_thread", {"cents": 5}))
    bank.after_paying = [TimeoutError()]
    run = job.start(driver(script, [pay_on_a_thread], tools={"pay_on_a_thread": Effect(idempotent=True)}).handler)
    assert run.result == "paid 5"
    assert bank.keys[0] is not None
    assert bank.keys == [bank.keys[0]] * 2
    assert script.asked == [0, 1]


def test_a_final_refusal_fails_the_run(driver, job, bank):
    script = Script(pay(5))
    bank.before_paying = [NotPerformed("closed account", final=True)]
    run = job.start(driver(script, [payer(bank)]).handler)
    assert run.state == "FAILED"
    assert run.attempt == 1
    assert script.asked == [0]


def test_a_refusal_with_a_delay_is_tried_again_by_the_run(build, job, bank):
    script = Script(pay(5))
    bank.before_paying = [NotPerformed("busy", retry_after=30)]
    assert job.start(build(script, [payer(bank)]).handler).result == "paid 5"
    assert script.asked == [0, 1]


def test_a_failed_request_is_asked_again_and_nothing_else_is(build, job, bank):
    script = Script(pay(5))
    script.failures[1] = ConnectionError("overloaded")
    assert job.start(build(script, [payer(bank)]).handler).result == "paid 5"
    assert bank.paid == [5]
    assert script.asked == [0, 1, 1]


# The model's calls.


def test_a_read_only_tool_is_a_step_with_retries(driver, job):
    tries = []

    async def look() -> str:
        tries.append(1)
        if len(tries) == 1:
            raise TimeoutError
        return "sunny"

    agent = driver(Script(Call("look", {})), [look], tools={"look": ReadOnly(retry=Retry(max_attempts=2))})
    assert job.start(replayed(agent)).result == ["sunny", "sunny"]
    assert len(tries) == 2
    assert job.names("EFFECT") == []


@pytest.mark.parametrize("arguments", [{"cents": "many"}, {}, "{not json", "[1]"])
def test_invalid_arguments_go_back_to_the_model(driver, job, bank, arguments):
    script = Script(Call("pay", arguments), pay(5, "call-2"))
    run = job.start(replayed(driver(script, [payer(bank)])))
    assert run.result[1].endswith("| paid 5")
    assert bank.paid == [5]
    assert script.asked == [0, 1, 2]
    assert job.names("EFFECT") == ["support.1/pay.2"]


def test_the_same_call_twice_is_two_effects(build, job, bank):
    script = Script([pay(5, "a"), pay(5, "b")], pay(5, "c"))
    assert job.start(replayed(build(script, [payer(bank)]))).state == "SUCCEEDED"
    assert bank.paid == [5, 5, 5]
    assert len(set(bank.keys)) == 3


def test_parallel_calls_overlap_and_one_may_be_in_doubt(build, job, bank):
    both_began = asyncio.Barrier(2)

    async def pay_slowly(cents: int) -> str:
        await both_began.wait()
        receipt = bank.pay(cents)
        if cents == 6:
            raise TimeoutError
        return receipt

    script = Script([Call("pay_slowly", {"cents": 5}, "a"), Call("pay_slowly", {"cents": 6}, "b")])
    assert job.start(build(script, [pay_slowly]).handler).state == "IN_DOUBT"
    assert job.resolve("support.1/pay_slowly.2", performed=True, result="late 6").result == "paid 5 | late 6"
    assert sorted(bank.paid) == [5, 6]
    assert script.asked == [0, 1]


def test_a_failure_beside_a_payment_in_flight_does_not_repeat_it(driver, job, bank):
    is_paying = asyncio.Event()
    refusals = [NotPerformed(retry_after=5)]

    async def pay_slowly(cents: int) -> str:
        is_paying.set()
        await asyncio.sleep(0.05)
        return bank.pay(cents)

    async def notify() -> str:
        await is_paying.wait()
        if refusals:
            raise refusals.pop()
        return "told"

    script = Script([Call("pay_slowly", {"cents": 5}, "a"), Call("notify", {}, "b")])
    assert job.start(driver(script, [pay_slowly, notify]).handler).result == "paid 5 | told"
    assert bank.paid == [5]


@dataclass
class Receipt:
    cents: Decimal
    day: date


@pytest.mark.parametrize(
    "value",
    [Receipt(Decimal("5.10"), date(2027, 1, 4)), {"day": date(2027, 1, 4)}, (1, 2), {"b": 1, "a": None}, {1: 2}, 0.5],
    ids=repr,
)
async def test_the_model_sees_a_result_as_it_would_without_clockfence(driver, job, value):
    async def make():
        return value

    usual = await driver(Script(Call("make", {})), [make]).run()
    assert job.start(replayed(driver(Script(Call("make", {})), [make]))).result == [usual, usual]


def test_a_result_that_is_too_large_is_held_for_an_operator(driver, job, bank):
    async def pay_and_dump() -> str:
        return bank.pay(5) * 500_000

    script = Script(Call("pay_and_dump", {}))
    assert job.start(driver(script, [pay_and_dump]).handler).held_at == "support.1/pay_and_dump.1"
    assert job.resolve("support.1/pay_and_dump.1", performed=True, result="short").result == "short"
    assert bank.paid == [5]
    assert script.asked == [0, 1]


def test_a_long_or_odd_name_still_fits(driver, job, bank):
    run = job.start(replayed(driver(Script(pay(5)), [payer(bank)], name="å\n" * 200)))
    assert run.result == ["paid 5", "paid 5"]
    assert bank.paid == [5]


# Streaming.


def test_a_listener_hears_the_model_once_and_inside_its_step(driver, job, bank):
    heard = []

    async def hears(text):
        heard.append((scope.get().inside.call, text))

    job.start(replayed(driver(Script(pay(5)), [payer(bank)], hears=hears)))
    assert "".join(text for _, text in heard) == "paid 5"
    assert {step for step, _ in heard} == {"support.1/model.2"}


# Tools that make durable calls.


def approver(bank):
    async def approve_and_pay(cents: int) -> str:
        run = current_run()
        if not await run.wait_for_event("approval"):
            return "declined"
        return await run.effect("payment", lambda permit: bank.pay(cents))

    return approve_and_pay


def test_a_tool_in_the_handler_suspends_the_run(build, job, bank):
    script = Script([pay(1, "a"), Call("approve_and_pay", {"cents": 5}, "b")])
    agent = build(script, [payer(bank), approver(bank)], tools={"approve_and_pay": InHandler()})
    assert job.start(agent.handler).state == "WAITING"
    assert bank.paid == [1]
    assert job.send("approval").result == "paid 1 | paid 5"
    assert bank.paid == [1, 5]
    assert script.asked == [0, 1]


def test_a_run_stays_awake_while_another_tool_is_busy(build, job, bank):
    async def dawdle() -> str:
        await asyncio.sleep(0.1)
        return await current_run().effect("late", lambda permit: bank.pay(1))

    script = Script([Call("dawdle", {}, "a"), Call("approve_and_pay", {"cents": 5}, "b")])
    agent = build(script, [dawdle, approver(bank)], tools={"dawdle": InHandler(), "approve_and_pay": InHandler()})
    assert job.start(agent.handler).state == "WAITING"
    assert bank.paid == [1]


def test_a_run_stays_awake_while_another_tool_waits_on_a_queue_of_its_own(build, job, bank):
    async def listen() -> str:
        return await asyncio.Queue().get()

    script = Script([Call("listen", {}, "a"), Call("approve_and_pay", {"cents": 5}, "b")])
    agent = build(script, [listen, approver(bank)], tools={"listen": InHandler(), "approve_and_pay": InHandler()})
    assert job.start(agent.handler).state == "RUNNING"


def test_concurrent_agent_runs_suspend_together(build, job, bank):
    waiting = build(
        Script(Call("approve_and_pay", {"cents": 5})), [approver(bank)], tools={"approve_and_pay": InHandler()}
    )
    script = Script(pay(1), pay(2, "call-2"))
    paying = build(script, [payer(bank)], name="cashier")

    async def handler(run):
        return await asyncio.gather(waiting.run(), paying.run())

    assert job.start(handler).state == "WAITING"
    assert bank.paid == [1, 2]
    assert job.send("approval").result == ["paid 5", "paid 1 | paid 2"]
    assert script.asked == [0, 1, 2]


def test_a_doubt_in_such_a_tool_stops_the_run(build, job, bank):
    script = Script(Call("approve_and_pay", {"cents": 5}))
    bank.after_paying = [TimeoutError()]
    job.start(build(script, [approver(bank)], tools={"approve_and_pay": InHandler()}).handler)
    assert job.send("approval").state == "IN_DOUBT"
    assert job.resolve("payment", performed=True, result="receipt 7").result == "receipt 7"
    assert bank.paid == [5]
    assert script.asked == [0, 1]


# Several agent runs.


def test_one_agent_runs_several_times_in_a_handler(driver, job, bank):
    script = Script(pay(5))
    agent = driver(script, [payer(bank)])

    async def handler(run):
        outputs = [await agent.run("first"), *await asyncio.gather(agent.run("second"), agent.run("third"))]
        await run.sleep("nap", 60)
        return outputs

    assert job.start(handler).result == ["paid 5"] * 3
    assert sorted(job.names("EFFECT")) == ["support.1/pay.1", "support.2/pay.1", "support.3/pay.1"]
    assert bank.paid == [5, 5, 5]
    assert len(script.asked) == 6


def racing(work):
    """A handler that starts `work` for "a" and then "b" on its first pass, and the other way round afterwards."""
    passes = []

    async def handler(run):
        passes.append(run)
        order = "ab" if len(passes) == 1 else "ba"
        outputs = dict(zip(order, await asyncio.gather(*map(work, order)), strict=True))
        await run.sleep("nap", 60)
        return outputs

    return handler


def test_agent_runs_that_swap_places_are_stopped(driver, job, bank):
    run = job.start(racing(driver(Script(pay(5)), [payer(bank)]).run))
    assert run.state == "FAILED"
    assert "named(" in run.error
    assert bank.paid == [5, 5]


def test_named_agent_runs_may_start_in_any_order(driver, job, bank):
    agent = driver(Script(pay(5)), [payer(bank)])

    async def work(customer):
        with named(customer):
            return await agent.run(customer)

    assert job.start(racing(work)).state == "SUCCEEDED"
    assert sorted(job.names("EFFECT")) == ["a.1/support.1/pay.1", "b.1/support.1/pay.1"]
    assert bank.paid == [5, 5]


def test_a_prompt_may_differ_on_replay(driver, job, bank):
    agent = driver(Script(pay(5)), [payer(bank)])

    async def handler(run):
        output = await agent.run(f"The token is {run.token}")
        await run.sleep("nap", 60)
        return output

    assert job.start(handler).result == "paid 5"
    assert bank.paid == [5]


def delegating(driver, inner, tools):
    async def delegate() -> str:
        return await inner.run()

    script = Script(Call("delegate", {}))
    return driver(script, [delegate], name="boss", tools=tools), script


def test_an_agent_in_a_tool_in_the_handler_has_its_own_records(driver, job, bank):
    inner_script = Script(pay(5))
    boss, script = delegating(driver, driver(inner_script, [payer(bank)]), {"delegate": InHandler()})
    bank.after_paying = [TimeoutError()]
    assert job.start(boss.handler).state == "IN_DOUBT"
    assert job.resolve("boss.1/delegate.1/support.1/pay.1", performed=True, result="receipt 7").result == "receipt 7"
    assert bank.paid == [5]
    assert inner_script.asked == [0, 1]
    assert script.asked == [0, 1]


def test_an_agent_in_an_undeclared_tool_is_part_of_that_effect(driver, job, bank):
    boss, _ = delegating(driver, driver(Script(pay(5)), [payer(bank)]), {})
    assert job.start(replayed(boss)).result == ["paid 5", "paid 5"]
    assert job.names("EFFECT") == ["boss.1/delegate.1"]
    assert bank.paid == [5]


def test_a_lost_answer_in_such_an_agent_puts_that_effect_in_doubt(driver, job, bank):
    boss, _ = delegating(driver, driver(Script(pay(5), pay(5, "again")), [payer(bank)]), {})
    bank.after_paying = [TimeoutError()]
    assert job.start(boss.handler).state == "IN_DOUBT"
    assert bank.paid == [5]


def test_a_refusal_in_such_an_agent_does_not_undo_its_earlier_payment(driver, job, bank):
    async def notify() -> str:
        raise NotPerformed("busy")

    boss, _ = delegating(driver, driver(Script(pay(5), Call("notify", {}, "b")), [payer(bank), notify]), {})
    job.start(boss.handler)
    assert bank.paid == [5]


# Where an agent runs.


async def test_outside_a_run_an_agent_works_as_usual(build, bank):
    with named("anything"):
        assert await build(Script(pay(5)), [payer(bank)]).run() == "paid 5"
    assert bank.keys == [None]


async def test_an_agent_is_durable_in_a_guard(driver, kit, bank):
    agent = driver(Script(pay(5)), [payer(bank)])
    async with kit.async_client.guard("job", expires_in=60) as run:
        assert await agent.run() == "paid 5"
    assert PAYMENT in [step.name for step in kit.client.get_steps(run.id)]


def test_a_plain_handler_gets_a_clear_error(driver, job, bank):
    script = Script(pay(5))
    agent = driver(script, [payer(bank)])
    run = job.start(lambda run: agent.run_sync())
    assert "needs an `async def` handler" in run.error
    assert script.asked == []


def test_a_wrong_declaration_is_refused(driver):
    with pytest.raises(InvalidRequest, match="not 'pay' to 'read_only'"):
        driver(Script(), [], tools={"pay": "read_only"})


@pytest.mark.parametrize(("adapter", "module"), [("pydantic_ai", "pydantic_ai"), ("openai_agents", "agents")])
def test_an_adapter_without_its_framework_names_the_extra(adapter, module):
    code = f"import sys; sys.modules[{module!r}] = None; import worker_sdk.integrations.{adapter}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"with its `{adapter.replace('_', '-')}` extra" in done.stderr


def test_the_sdk_imports_no_framework():
    code = "import sys, worker_sdk.integrations; print({'agents', 'pydantic', 'pydantic_ai'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
