"""The LangGraph example, with a checkpointer that lasts and with one that each attempt loses."""

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from examples.langgraph_agent import handler_for
from tests.frameworks.scripts import Call, Script, pay
from worker_sdk import Worker

PAYMENT = "pay.2.0"


class ScriptedChat(BaseChatModel):
    script: Script
    _llm_type = "scripted"

    def bind_tools(self, tools):
        return self

    def _generate(self, messages, stop=None, run_manager=None):
        results = [message.content for message in messages if isinstance(message, ToolMessage)]
        turn = self.script.answer(sum(isinstance(message, AIMessage) for message in messages), results)
        if isinstance(turn, str):
            message = AIMessage(turn)
        else:
            message = AIMessage(
                "", tool_calls=[{"name": one.tool, "args": one.arguments, "id": one.id} for one in turn]
            )
        return ChatResult(generations=[ChatGeneration(message=message)])


@pytest.fixture(params=["kept", "lost"])
def agent(request, bank):
    @tool
    def pay(cents: int) -> str:
        """Pays."""
        return bank.pay(cents)

    def build(script, tags=None):
        pay.tags = tags
        kept = InMemorySaver()

        async def handler(run):
            checkpointer = kept if request.param == "kept" else InMemorySaver()
            answer = await handler_for(ScriptedChat(script=script), [pay], checkpointer)(run, "go")
            await run.wait_for_event("approval", timeout=7200)
            return answer

        return handler

    return build


def test_a_lost_answer_that_was_performed(agent, job, bank):
    script = Script(pay(5))
    bank.after_paying = [TimeoutError()]
    assert job.start(agent(script)).state == "IN_DOUBT"
    assert job.resolve(PAYMENT, performed=True, result="receipt 7").state == "WAITING"
    assert job.send("approval").result == "receipt 7"
    assert bank.paid == [5]
    assert script.asked == [0, 1]


def test_a_lost_answer_that_was_not_performed(agent, job, bank):
    script = Script(pay(5))
    bank.before_paying = [TimeoutError()]
    assert job.start(agent(script)).state == "IN_DOUBT"
    job.resolve(PAYMENT, performed=False)
    assert job.send("approval").result == "paid 5"
    assert bank.paid == [5]
    assert script.asked == [0, 1]


def test_a_crash_after_a_later_effect(agent, job, bank):
    script = Script(pay(5), pay(6), pay(7))
    job.serve(agent(script))
    job.kit.crash(after_effect="pay.4.0")
    assert job.settle().state == "IN_DOUBT"
    job.resolve("pay.4.0", performed=True, result="receipt 7")
    assert job.send("approval").result == "paid 5 | receipt 7 | paid 7"
    assert bank.paid == [5, 6, 7]
    assert script.asked == [0, 1, 2, 3]


@pytest.mark.parametrize(("answer", "paid"), [(True, [5]), (False, [])])
def test_a_tool_that_needs_an_approval_suspends_the_run(agent, job, bank, answer, paid):
    script = Script(pay(5))
    assert job.start(agent(script, ["needs-approval"])).state == "WAITING"
    assert bank.paid == []
    job.send(f"{PAYMENT}.approval", answer)
    assert job.send("approval").state == "SUCCEEDED"
    assert bank.paid == paid
    assert script.asked == [0, 1]


def test_after_a_deploy_a_checkpoint_that_skips_an_effect_holds_the_run(agent, job, bank, request):
    handler = agent(Script(pay(5), pay(6)), ["needs-approval"])
    job.start(handler)
    job.send(f"{PAYMENT}.approval")
    worker = Worker()
    worker.handler("job", version="2")(handler)
    job.kit.deploy(worker)
    is_kept = request.node.callspec.params["agent"] == "kept"
    assert job.send("pay.4.0.approval").held_at == ("pay.4.0" if is_kept else None)
    assert bank.paid == ([5] if is_kept else [5, 6])


def test_parallel_calls_with_one_in_doubt(agent, job, bank):
    script = Script([pay(5, "a"), pay(5, "b")])
    bank.after_paying = [TimeoutError()]
    assert job.start(agent(script)).state == "IN_DOUBT"
    [doubt] = [step.name for step in job.kit.client.get_steps("job") if step.state.name == "OPEN"]
    job.resolve(doubt, performed=True, result="paid 5")
    assert job.send("approval").result == "paid 5 | paid 5"
    assert bank.paid == [5, 5]


@pytest.mark.parametrize("mistake", [Call("pay", {"cents": "many"}), Call("steal", {})])
def test_a_mistake_of_the_model_is_no_doubt(agent, job, bank, mistake):
    job.start(agent(Script(mistake, pay(5))))
    assert job.send("approval").result.endswith("| paid 5")
    assert job.names("EFFECT") == ["pay.4.0"]
