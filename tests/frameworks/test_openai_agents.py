"""What is particular to the OpenAI Agents SDK: its error net, approvals, handoffs and kinds of tool."""

import asyncio
import json

import agents
import httpx2
import openai
import pytest
from agents import Runner, function_tool
from agents.mcp import MCPServer
from mcp import types as mcp

from tests.frameworks.drivers import OpenAIDriver, openai_model, payer
from tests.frameworks.scripts import Call, Script, pay
from worker_sdk import NotPerformed
from worker_sdk.integrations.openai_agents import ClockfenceRunner, ReadOnly

runner = ClockfenceRunner()


def napping(agent, runner=runner, **options):
    async def handler(run):
        output = (await runner.run(agent, "go", **options)).final_output
        await run.sleep("nap", 60)
        return output

    return handler


def support(script, *tools, **options):
    return OpenAIDriver(script, tools, **options).agent


# What the model is shown.


async def test_the_framework_by_itself_pays_twice_after_a_lost_answer(bank):
    bank.after_paying = [TimeoutError()]
    await runner.run(support(Script(pay(5), pay(5, "again")), payer(bank)), "go")
    assert bank.paid == [5, 5]


def test_a_doubt_never_reaches_a_tools_error_function(job, bank):
    shown = []
    tool = function_tool(payer(bank), failure_error_function=lambda context, error: shown.append(error) or "failed")
    bank.after_paying = [TimeoutError()]
    assert job.start(napping(support(Script(pay(5), pay(5, "again")), tool))).state == "IN_DOUBT"
    assert shown == []
    assert bank.paid == [5]


@pytest.mark.parametrize(("error", "tools"), [(NotPerformed("no"), {}), (KeyError("no"), {"pay": ReadOnly()})])
def test_an_error_after_which_a_repeat_is_safe_is_shown_and_pinned(job, bank, error, tools):
    tool = function_tool(payer(bank), failure_error_function=lambda context, error: type(error).__name__)
    script = Script(pay(500), pay(5, "call-2"))
    bank.before_paying = [error]
    run = job.start(napping(support(script, tool), ClockfenceRunner(tools=tools)))
    assert run.result == f"{type(error).__name__} | paid 5"
    assert bank.paid == [5]
    assert script.asked == [0, 1, 2]


def test_a_tools_timeout_is_not_shown(job, bank):
    async def charge() -> str:
        await asyncio.sleep(0.3)
        return bank.pay(5)

    script = Script(Call("charge", {}))
    assert job.start(napping(support(script, function_tool(charge, timeout=0.1)))).result == "paid 5"
    assert bank.paid == [5]
    assert script.asked == [0, 1]


def test_the_framework_refuses_a_reused_call_id(job, bank):
    run = job.start(napping(support(Script(pay(5, "same"), pay(6, "same")), payer(bank))))
    assert "reused" in run.error
    assert bank.paid == [5]


def test_an_image_result_survives_replay(job):
    async def draw():
        return agents.ToolOutputImage(image_url="data:image/png;base64,AAAA")

    assert "'type': 'input_image'" in job.start(napping(support(Script(Call("draw", {})), draw))).result


# Approvals.


@pytest.mark.parametrize(("answer", "paid"), [(True, [5]), (False, [])])
def test_the_handler_waits_for_an_approval(job, bank, answer, paid):
    script = Script(pay(5))
    agent = support(script, function_tool(payer(bank), needs_approval=True))
    assert job.start(approving(agent)).state == "WAITING"
    assert bank.paid == []
    assert job.send("approval", answer).state == "SUCCEEDED"
    assert bank.paid == paid
    assert script.asked == [0, 1]


def approving(agent):
    async def handler(run):
        result = await runner.run(agent, "go")
        state = result.to_state()
        decide = state.approve if await run.wait_for_event("approval") else state.reject
        decide(result.interruptions[0])
        result = await runner.run(agent, state)
        await run.sleep("nap", 60)
        return result.final_output

    return handler


async def test_a_state_from_elsewhere_is_refused(job, bank):
    agent = support(Script(pay(5)), function_tool(payer(bank), needs_approval=True))
    state = (await Runner.run(agent, "go")).to_state()

    async def handler(run):
        await runner.run(agent, state)

    assert "resumes only from" in job.start(handler).error


# Other agents.


@pytest.mark.parametrize("wrap", [lambda agent: agent, agents.handoff], ids=["agent", "handoff"])
def test_an_agent_that_takes_a_handoff_is_durable(job, bank, wrap):
    script = Script(Call("transfer_to_support", {}), pay(5, "call-2"))
    cashier = support(script, payer(bank))
    triage = support(script, name="triage", handoffs=[wrap(cashier)])
    cashier.handoffs.append(wrap(triage))
    assert job.start(napping(triage)).result.endswith("| paid 5")
    assert job.names("EFFECT") == ["triage.1/pay.1"]
    assert bank.paid == [5]
    assert script.asked == [0, 1, 2]


def boss_of(agent, script=None, **options):
    script = script or Script(Call("delegate", {"input": "pay"}, "outer"))
    return support(script, agent.as_tool("delegate", "Pays.", **options), name="boss")


@pytest.mark.parametrize("on_stream", [None, lambda event: None], ids=["whole", "streamed"])
def test_an_agent_as_a_tool_has_its_own_records(job, bank, on_stream):
    script = Script(pay(5))
    bank.after_paying = [TimeoutError()]
    assert job.start(napping(boss_of(support(script, payer(bank)), on_stream=on_stream))).state == "IN_DOUBT"
    assert job.resolve("boss.1/delegate.1/support.1/pay.1", performed=True, result="receipt 7").result == "receipt 7"
    assert bank.paid == [5]
    assert script.asked == [0, 1]


def test_the_failure_of_an_agent_as_a_tool_is_not_shown(job, bank):
    script = Script(pay(5))
    script.failures[1] = ConnectionError("overloaded")
    assert job.start(napping(boss_of(support(script, payer(bank))))).result == "paid 5"
    assert bank.paid == [5]


def test_invalid_input_for_an_agent_as_a_tool_is_shown(job, bank):
    script = Script(Call("delegate", {}, "a"), Call("delegate", {"input": "pay"}, "b"))
    assert job.start(napping(boss_of(support(Script(pay(5)), payer(bank)), script))).result.endswith("| paid 5")


def test_an_agent_as_a_tool_may_need_an_approval(job, bank):
    script = Script(pay(5))
    job.start(approving(boss_of(support(script, function_tool(payer(bank), needs_approval=True)))))
    assert job.send("approval").result == "paid 5"
    assert bank.paid == [5]
    assert script.asked == [0, 1]


def test_the_users_agent_and_the_plain_runner_are_unchanged(job, bank):
    agent = support(Script(pay(5)), payer(bank))

    async def handler(run):
        await runner.run(agent, "go")
        await Runner.run(agent, "go")

    job.start(handler)
    assert bank.keys[0] is not None
    assert bank.keys[1] is None


# Kinds of model and of tool.


@pytest.mark.parametrize("option", ["model", "model_provider"])
def test_a_model_from_the_run_config_is_durable(job, bank, option):
    script = Script(pay(5))
    model = openai_model(script)

    class Provider(agents.ModelProvider):
        def get_model(self, model_name):
            return model

    config = agents.RunConfig(**{option: model if option == "model" else Provider()})
    agent = agents.Agent("support", model="by-name", tools=[function_tool(payer(bank))])
    assert job.start(napping(agent, run_config=config)).result == "paid 5"
    assert script.asked == [0, 1]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_the_real_responses_model_replays_a_retry_and_its_answers(job, bank, is_streamed):
    """Its client has a mock transport, and opens no socket."""
    requests, outputs = [], []
    refusals = [httpx2.Response(429, json={"error": {"code": "slow_down"}}, headers={"retry-after-ms": "1"})]
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "pay", "arguments": '{"cents": 5}'}
    text = {"type": "output_text", "text": "done", "annotations": []}
    message = {"type": "message", "id": "m_1", "role": "assistant", "status": "completed", "content": [text]}

    def provider(request):
        if refusals:
            return refusals.pop()
        requests.append(json.loads(request.content))
        items = [thought, call] if len(requests) == 1 else [message]
        usage = {"input_tokens": 3, "output_tokens": 4, "total_tokens": 7}
        response = {"id": f"r_{len(requests)}", "status": "completed", "output": items, "usage": usage}
        if not is_streamed:
            return httpx2.Response(200, json=response)
        events = [
            {"type": "response.output_item.done", "item": item, "output_index": index, "sequence_number": index}
            for index, item in enumerate(items)
        ]
        events.append({"type": "response.completed", "response": response, "sequence_number": len(items)})
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return httpx2.Response(200, text=body, headers={"content-type": "text/event-stream"})

    transport = httpx2.AsyncClient(transport=httpx2.MockTransport(provider))
    client = openai.AsyncOpenAI(api_key="unused", base_url="http://127.0.0.1:1", http_client=transport, max_retries=0)
    retry = agents.ModelRetrySettings(max_retries=1, policy=agents.retry_policies.retry_after())
    agent = agents.Agent(
        "support",
        model=agents.OpenAIResponsesModel("any", client),
        model_settings=agents.ModelSettings(retry=retry),
        tools=[function_tool(payer(bank))],
    )

    async def handler(run):
        result = runner.run_streamed(agent, "go") if is_streamed else await runner.run(agent, "go")
        if is_streamed:
            raw = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
            assert [event.delta for event in raw if event.type == "response.output_text.delta"] == ["done"]
        outputs.append((result.final_output, result.context_wrapper.usage.total_tokens))
        await run.sleep("nap", 60)

    assert job.start(handler).error is None
    assert outputs == [("done", 14)] * 2
    assert [step.name for step in job.kit.client.get_steps("job") if step.pinned] == ["support.1/model.1"]
    assert len(requests) == 2
    assert thought in requests[1]["input"]
    assert bank.paid == [5]


SCHEMA = {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}


class BankServer(MCPServer):
    name = "bank"

    def __init__(self, bank):
        super().__init__()
        self.bank = bank

    async def list_tools(self, run_context=None, agent=None):
        return [mcp.Tool(name="pay", input_schema=SCHEMA)]

    async def call_tool(self, tool_name, arguments, meta=None):
        return mcp.CallToolResult(content=[mcp.TextContent(type="text", text=self.bank.pay(arguments["cents"]))])

    connect = cleanup = list_prompts = get_prompt = None


@pytest.mark.parametrize("kind", ["mcp", "by hand"])
def test_a_tool_with_only_a_schema_is_an_effect(job, bank, kind):
    async def invoke(context, text):
        return bank.pay(json.loads(text)["cents"])

    script = Script(Call("pay", {}), pay(5, "call-2"), pay(6, "call-3"))
    if kind == "mcp":
        agent = support(script, mcp_servers=[BankServer(bank)])
    else:
        agent = support(script, agents.FunctionTool("pay", "Pays.", dict(SCHEMA), invoke))
    bank.after_paying = [TimeoutError()]
    assert job.start(napping(agent)).state == "IN_DOUBT"
    assert "paid 6" in job.resolve("support.1/pay.2", performed=True, result="receipt 7").result
    assert job.names("EFFECT") == ["support.1/pay.2", "support.1/pay.3"]
    assert bank.paid == [5, 6]


def test_a_local_tool_of_another_kind_is_refused(job):
    script = Script()
    run = job.start(napping(support(script, agents.LocalShellTool(executor=lambda request: "ran"))))
    assert "LocalShellTool would act again on every replay" in run.error
    assert script.asked == []


def test_a_session_is_refused(job):
    session = agents.SQLiteSession("chat")
    assert "a session would be written again" in job.start(napping(support(Script()), session=session)).error
    session.close()
