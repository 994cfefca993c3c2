"""Pydantic AI in a handler: model requests are steps, and tool calls are effects."""

from importlib.util import find_spec

if find_spec("pydantic_ai") is None:
    raise ModuleNotFoundError(
        "this adapter needs Pydantic AI: install Clockfence with its `pydantic-ai` extra", name="pydantic_ai"
    )

from worker_sdk.integrations import Effect, InHandler, ReadOnly, named
from worker_sdk.integrations.pydantic_ai._capability import ClockfenceDurability

__all__ = ["ClockfenceDurability", "Effect", "InHandler", "ReadOnly", "named"]
