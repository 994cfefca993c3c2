"""Adapters for agent frameworks, and what they share: the ways to declare a tool.

No framework is imported until its adapter is: `worker_sdk.integrations.pydantic_ai` or `.openai_agents`.
"""

from worker_sdk.integrations._names import named
from worker_sdk.integrations._tools import Effect, InHandler, ReadOnly

__all__ = ["Effect", "InHandler", "ReadOnly", "named"]
