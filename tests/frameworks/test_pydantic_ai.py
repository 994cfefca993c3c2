"""What is particular to Pydantic AI: its retry signals, approvals and toolsets."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

import pytest
from mcp.server import MCPServer
from pydantic import TypeAdapter
from pydantic_ai import (
    AbstractToolset,
    Agent,
    BinaryContent,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelRetry,
    Tool,
    ToolReturn,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks, ModelFallback
from pydantic_ai.exceptions import ModelHTTPError, ToolFailed
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.toolsets import DynamicToolset

from tests.frameworks.drivers import PydanticDriver, payer, pydantic_model
from tests.frameworks.scripts import Call, Script, pay
from worker_sdk import NotPerformed, current_run
from worker_sdk.integrations import ReadOnly
from worker_sdk.integrations.pydantic_ai import ClockfenceDurability


def napping(agent, **options):
    async def handler(run):
        output = (await agent.agent.run("go", **options)).output
        await run.sleep("nap", 60)
        return output

    return handler


def test_a_model_may_reuse_a_call_id(job, bank):
    script = Script(pay(5, "same"), pay(5, "same"), pay(6, "same"))
    assert job.start(napping(PydanticDriver(script, [payer(bank)]))).result == "paid 5 | paid 5 | paid 6"
    assert bank.paid == [5, 5, 6]
    assert script.asked == [0, 1, 2, 3]


def test_parallel_calls_keep_their_names_in_whatever_order_they_arrive(job, bank):
    delays_s = {5: [0.05, 0], 6: [0, 0.05]}

    async def delay(ctx, *, call, tool_def, args):
        await asyncio.sleep(delays_s[args["cents"]].pop(0))
        return args

    script = Script([pay(5, "a"), pay(6, "b")])
    agent = PydanticDriver(script, [payer(bank)], capabilities=[Hooks(before_tool_execute=delay)])
    assert job.start(napping(agent)).result == "paid 5 | paid 6"
    assert bank.paid == [6, 5]


def test_a_run_id_of_the_callers_is_no_part_of_a_name(job, bank):
    agent = PydanticDriver(Script(pay(5)), [payer(bank)])

    async def handler(run):
        await agent.agent.run("go", run_id=f"random-{run.token}")
        await run.sleep("nap", 60)

    assert job.start(handler).state == "SUCCEEDED"
    assert bank.paid == [5]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_replay_falls_back_to_the_same_model(job, bank, is_streamed):
    async def listen(ctx, events):
        async for _ in events:
            pass

    broken = [Script(), Script()]
    for script in broken:
        script.failures = {turn: ModelHTTPError(503, "busy", {"error": "overloaded"}) for turn in (0, 1)}
    spare = pydantic_model(Script(pay(5)))
    durability = ClockfenceDurability(models={"spare": spare}, event_stream_handler=listen if is_streamed else None)
    model = FallbackModel(*map(pydantic_model, broken))
    fallback = ModelFallback(spare, fallback_on=(ExceptionGroup, ModelHTTPError))
    agent = Agent(model, name="support", tools=[payer(bank)], capabilities=[fallback, durability])

    async def handler(run):
        output = (await agent.run("go")).output
        await run.sleep("nap", 60)
        return output

    assert job.start(handler).result == "paid 5"
    assert broken[0].asked == [0, 1]
    assert bank.paid == [5]


# Retry signals.


def refused(signal):
    signal.__cause__ = NotPerformed()
    return signal


@pytest.mark.parametrize("signal", [ModelRetry("too much"), ToolFailed("too much"), refused(ModelRetry("too much"))])
def test_a_deliberate_signal_is_the_tools_answer(job, bank, signal):
    script = Script(pay(500), pay(5, "call-2"))
    bank.before_paying = [signal]
    run = job.start(napping(PydanticDriver(script, [payer(bank)])))
    assert "too much" in run.result
    assert bank.paid == [5]
    assert script.asked == [0, 1, 2]


@pytest.mark.parametrize("how", ["caught", "timeout", "malformed"])
def test_a_signal_that_stands_for_a_lost_answer_is_a_doubt(job, bank, how):
    async def charge(cents: int) -> int:
        receipt = bank.pay(cents)
        if how == "timeout":
            await asyncio.Event().wait()
        if how == "malformed":
            return TypeAdapter(int).validate_python(receipt)
        try:
            raise ConnectionError
        except ConnectionError:
            raise ModelRetry("try again") from None

    script = Script(Call("charge", {"cents": 5}), Call("charge", {"cents": 5}, "call-2"))
    assert job.start(PydanticDriver(script, [Tool(charge, timeout=0.05)]).handler).state == "IN_DOUBT"
    assert bank.paid == [5]
    assert script.asked == [0]


def test_a_read_only_tool_may_time_out(job):
    async def look() -> str:
        await asyncio.Event().wait()

    agent = PydanticDriver(Script(Call("look", {})), [Tool(look, timeout=0.01)], tools={"look": ReadOnly()})
    assert "Timed out" in job.start(napping(agent)).result


def test_an_arguments_validator_refuses_before_the_effect(job, bank):
    def at_most_ten(ctx, cents):
        if cents > 10:
            raise ModelRetry("too much")

    agent = PydanticDriver(Script(pay(50), pay(5, "call-2")), [Tool(payer(bank), args_validator=at_most_ten)])
    assert job.start(napping(agent)).result.endswith("| paid 5")
    assert job.names("EFFECT") == ["support.1/pay.2"]


# Approvals.


def test_the_handler_waits_for_an_approval_between_two_agent_runs(job, bank):
    script = Script(pay(5))
    tools = [Tool(payer(bank), requires_approval=True)]
    agent = PydanticDriver(script, tools, output_type=[str, DeferredToolRequests]).agent

    async def handler(run):
        asking = await agent.run("go")
        answers = DeferredToolResults(approvals={"call-1": await run.wait_for_event("approval")})
        result = await agent.run(message_history=asking.all_messages(), deferred_tool_results=answers)
        await run.sleep("nap", 60)
        return result.output

    assert job.start(handler).state == "WAITING"
    assert bank.paid == []
    assert job.send("approval").result == "paid 5"
    assert bank.paid == [5]
    assert script.asked == [0, 1]


@pytest.mark.parametrize(("answer", "paid"), [(True, [5]), (False, [])])
def test_a_deferred_call_handler_may_wait_for_an_event(job, bank, answer, paid):
    async def decide(ctx, requests):
        is_approved = await current_run().wait_for_event("approval")
        return requests.build_results(approvals={call.tool_call_id: is_approved for call in requests.approvals})

    tools = [Tool(payer(bank), requires_approval=True)]
    agent = PydanticDriver(Script(pay(5)), tools, capabilities=[HandleDeferredToolCalls(decide)])
    assert job.start(napping(agent)).state == "WAITING"
    assert job.send("approval", answer).state == "SUCCEEDED"
    assert bank.paid == paid


def asking_with_a_token(bank, tokens, **options):
    async def ask(ctx, requests, token):
        tokens.append(token)

    capability = HandleDeferredToolCalls(ask, id="approvals", **options)
    return PydanticDriver(Script(pay(5)), [Tool(payer(bank), requires_approval=True)], capabilities=[capability])


def test_a_resume_token_is_the_name_of_an_event(job, bank):
    tokens = []
    assert job.start(napping(asking_with_a_token(bank, tokens))).state == "WAITING"
    assert job.send(tokens[0], {"approvals": {"call-1": True}}).result == "paid 5"
    assert len(tokens) == 1
    assert bank.paid == [5]


def test_a_token_that_nobody_answers_denies_the_call(job, bank):
    agent = asking_with_a_token(bank, [], timeout=timedelta(minutes=1))
    assert "No decision" in job.start(napping(agent)).result
    assert bank.paid == []


# Toolsets.


@dataclass
class OwnToolset(AbstractToolset):
    inner: FunctionToolset
    id = None

    async def get_tools(self, ctx):
        return await self.inner.get_tools(ctx)

    async def call_tool(self, name, tool_args, ctx, tool):
        return await self.inner.call_tool(name, tool_args, ctx, tool)


@pytest.mark.parametrize("is_given_per_run", [False, True])
@pytest.mark.parametrize(
    "make",
    [lambda plain: plain, OwnToolset, lambda plain: DynamicToolset(lambda ctx: plain)],
    ids=["function", "own", "dynamic"],
)
def test_every_kind_of_toolset_is_durable_without_an_id(job, bank, make, is_given_per_run):
    toolsets = [make(FunctionToolset([payer(bank)]))]
    script = Script(Call("pay", {"cents": "many"}), pay(5, "call-2"))
    agent = PydanticDriver(script, [], toolsets=None if is_given_per_run else toolsets)
    bank.after_paying = [TimeoutError()]
    assert job.start(napping(agent, toolsets=toolsets if is_given_per_run else None)).state == "IN_DOUBT"
    assert job.resolve("support.1/pay.2", performed=True, result="receipt 7").result.endswith("| receipt 7")
    assert bank.paid == [5]


def mcp_agent(bank, script, **options):
    """Its server runs in this process, and opens no socket."""
    server = MCPServer("bank")
    server.tool()(payer(bank))
    return PydanticDriver(script, [], toolsets=[MCPToolset(server, **options)])


def test_an_error_that_an_mcp_server_reports_is_its_answer(job, bank):
    bank.before_paying = [ValueError()]
    run = job.start(napping(mcp_agent(bank, Script(pay(500), pay(5, "call-2")))))
    assert run.result.endswith("| paid 5")
    assert bank.paid == [5]


def test_an_mcp_toolset_may_make_such_an_error_a_doubt(job, bank):
    bank.after_paying = [TimeoutError()]
    agent = mcp_agent(bank, Script(pay(5), pay(6, "call-2")), tool_error_behavior="error")
    assert job.start(napping(agent)).state == "IN_DOUBT"
    assert job.resolve("support.1/pay.1", performed=True, result="receipt 7").result == "receipt 7 | paid 6"
    assert bank.paid == [5, 6]


# Results and streams.


def test_a_rich_result_survives_replay(job):
    image = BinaryContent(b"\x89PNG\xff", media_type="image/png")
    seen = []

    async def draw():
        return ToolReturn("drawn", content=[image], metadata={"size": 5})

    agent = PydanticDriver(Script(Call("draw", {})), [draw]).agent

    async def handler(run):
        seen.append((await agent.run("go")).all_messages()[2].parts)
        await run.sleep("nap", 60)

    job.start(handler)
    returned, shown = seen[1]
    assert returned.metadata == {"size": 5}
    assert shown.content[0].data == image.data


def test_a_result_that_cannot_be_stored_is_lost_and_not_in_doubt(job, bank):
    async def charge():
        bank.pay(5)
        return object()

    run = job.start(PydanticDriver(Script(Call("charge", {})), [charge]).handler)
    assert run.held_at == "support.1/charge.1"
    assert job.resolve(run.held_at, performed=True, result="receipt 7").result == "receipt 7"
    assert bank.paid == [5]


def test_run_stream_replays(job, bank):
    script = Script(pay(5))
    agent = PydanticDriver(script, [payer(bank)]).agent
    texts = []

    async def handler(run):
        async with agent.run_stream("go") as stream:
            texts.append([text async for text in stream.stream_text(debounce_by=None)])
        await run.sleep("nap", 60)

    assert job.start(handler).state == "SUCCEEDED"
    assert texts[0][-1] == "paid 5"
    assert texts[1] == texts[0]
    assert script.asked == [0, 1]
