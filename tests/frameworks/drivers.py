"""One way to build and run an agent in either framework, so that both adapters face the same tests."""

import json
from itertools import pairwise

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from pydantic_ai import ModelResponse, RetryPromptPart, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from worker_sdk.integrations.openai_agents import ClockfenceRunner
from worker_sdk.integrations.pydantic_ai import ClockfenceDurability

agents.set_trace_processors([])
pydantic_ai.models.ALLOW_MODEL_REQUESTS = False


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def pydantic_model(script):
    def answer(messages):
        parts = [part for message in messages for part in message.parts]
        results = [
            part.model_response_str() if isinstance(part, ToolReturnPart) else f"error: {part.content}"
            for part in parts
            if isinstance(part, ToolReturnPart | RetryPromptPart)
        ]
        return script.answer(sum(isinstance(message, ModelResponse) for message in messages), results)

    async def respond(messages, info):
        if isinstance(turn := answer(messages), str):
            return ModelResponse([TextPart(turn)])
        return ModelResponse([ToolCallPart(call.tool, as_text(call.arguments), call.id) for call in turn])

    async def stream(messages, info):
        if isinstance(turn := answer(messages), str):
            for char in turn:
                yield char
        else:
            yield {
                index: DeltaToolCall(call.tool, as_text(call.arguments), tool_call_id=call.id)
                for index, call in enumerate(turn)
            }

    return FunctionModel(respond, stream_function=stream)


def openai_model(script):
    def respond(request):
        kinds = [item.get("type") for item in request.input]
        results = [item["output"] for item in request.input if item.get("type") == "function_call_output"]
        turns = sum(pair == ("function_call", "function_call_output") for pair in pairwise(kinds))
        if isinstance(turn := script.answer(turns, results), str):
            return [assistant_message(turn)]
        return [function_call(call.tool, call.arguments, call_id=call.id) for call in turn]

    return ScriptedModel([ModelStep.respond(respond) for _ in range(50)])


class PydanticDriver:
    def __init__(self, script, functions, *, name="support", tools=None, hears=None, **options):
        async def listen(ctx, events):
            async for event in events:
                if isinstance(event, pydantic_ai.PartStartEvent) and isinstance(event.part, TextPart):
                    await hears(event.part.content)
                elif isinstance(event, pydantic_ai.PartDeltaEvent):
                    await hears(event.delta.content_delta)

        durability = ClockfenceDurability(tools=tools, event_stream_handler=hears and listen)
        capabilities = [*options.pop("capabilities", ()), durability]
        model = pydantic_model(script)
        self.agent = pydantic_ai.Agent(model, name=name, tools=functions, capabilities=capabilities, **options)

    async def run(self, prompt="go"):
        return (await self.agent.run(prompt)).output

    def run_sync(self):
        return self.agent.run_sync("go").output

    async def handler(self, run):
        return await self.run()


class OpenAIDriver:
    def __init__(self, script, functions, *, name="support", tools=None, hears=None, **options):
        async def listen(event):
            if event.type == "response.output_text.delta":
                await hears(event.delta)

        own_tools = [agents.function_tool(one) if callable(one) else one for one in functions]
        self.agent = agents.Agent(name, model=openai_model(script), tools=own_tools, **options)
        self.runner = ClockfenceRunner(tools=tools, on_model_event=hears and listen)
        self.is_streamed = hears is not None

    async def run(self, prompt="go"):
        if not self.is_streamed:
            return (await self.runner.run(self.agent, prompt)).final_output
        result = self.runner.run_streamed(self.agent, prompt)
        async for _ in result.stream_events():
            pass
        return result.final_output

    def run_sync(self):
        return self.runner.run_sync(self.agent, "go").final_output

    async def handler(self, run):
        return await self.run()


def payer(bank):
    async def pay(cents: int) -> str:
        return bank.pay(cents)

    return pay
