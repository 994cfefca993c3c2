"""What a durable model and a durable tool need to know of the agent run that calls them."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from agents.items import TResponseStreamEvent
from openai.types.responses import ResponseFunctionToolCall

from worker_sdk.integrations._handler import is_in_handler
from worker_sdk.integrations._names import Names
from worker_sdk.integrations._tools import Declaration


@dataclass(frozen=True)
class Settings:
    tools: Mapping[str, Declaration]
    on_model_event: Callable[[TResponseStreamEvent], Any] | None


@dataclass
class AgentRun:
    settings: Settings
    names: Names
    unrecorded_prompt: object | None

    async def next_request(self) -> str:
        """The name for a model request. The prompt is recorded here, since a streamed run starts without awaiting."""
        prompt, self.unrecorded_prompt = self.unrecorded_prompt, None
        if prompt is not None:
            await self.names.record_prompt(prompt)
        return self.names.child("model").path

    def number_tool_calls(self, output: Iterable[object]) -> None:
        for item in output:
            if isinstance(item, ResponseFunctionToolCall):
                self.names.tool_call(item.name, item.call_id, item.arguments)


requested: ContextVar[Settings | None] = ContextVar("clockfence_runner", default=None)
"""The settings of the `ClockfenceRunner` that led here, directly or through a tool or a guardrail."""

active: ContextVar[AgentRun | None] = ContextVar("clockfence_agent_run", default=None)


def durable_agent_run() -> AgentRun | None:
    """None where an agent is to behave as usual."""
    return active.get() if is_in_handler() else None
