"""The OpenAI Agents SDK in a handler: model requests are steps, and tool calls are effects."""

from importlib.util import find_spec

if find_spec("agents") is None:
    raise ModuleNotFoundError(
        "this adapter needs the OpenAI Agents SDK: install Clockfence with its `openai-agents` extra", name="agents"
    )

from worker_sdk.integrations import Effect, InHandler, ReadOnly, named
from worker_sdk.integrations.openai_agents._runner import ClockfenceRunner
from worker_sdk.integrations.openai_agents._tools import ToolStopped

__all__ = ["ClockfenceRunner", "Effect", "InHandler", "ReadOnly", "ToolStopped", "named"]
