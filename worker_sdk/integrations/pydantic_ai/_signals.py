"""Keeps a tool's lost answer from reaching the model as an invitation to try again.

Pydantic AI shows some of a tool's errors to the model, which then calls the tool anew. That new call is a
new effect, so an error may be shown only if the tool itself decided on it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_ai import RunContext, ToolsetTool, WrapperToolset
from pydantic_ai.exceptions import ModelRetry, RunCancelled, ToolFailed

from worker_sdk._replay.failures import describe
from worker_sdk.errors import NotPerformed
from worker_sdk.integrations._handler import is_in_effect
from worker_sdk.integrations._tools import Declaration, ReadOnly


class AnswerLost(Exception):
    """The framework does not catch this, so it leaves the tool's effect in doubt."""


@dataclass
class WatchedToolset(WrapperToolset[Any]):
    @property
    def id(self) -> str | None:
        return self.wrapped.id

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        try:
            return await super().call_tool(name, tool_args, ctx, tool)
        except (ModelRetry, ToolFailed, ValidationError, RunCancelled) as error:
            if not is_in_effect() or _is_deliberate(error):
                raise
            raise AnswerLost(describe(error)) from error


@dataclass
class NestedToolset(WatchedToolset):
    """The tools of an agent that runs inside one effect, whose doubt covers them all."""

    declarations: Mapping[str, Declaration]

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        call = self.wrapped.call_tool if isinstance(self.declarations.get(name), ReadOnly) else super().call_tool
        try:
            return await call(name, tool_args, ctx, tool)
        except NotPerformed as refusal:
            # The refusal is true of this tool, but not of the effect: the agent's earlier tools may have acted.
            raise AnswerLost(describe(refusal)) from refusal


def _is_deliberate(error: Exception) -> bool:
    """A signal that stands in for another error, such as a timeout, says nothing of what the provider did.

    A `ValidationError` is never deliberate: the arguments were valid, so it is about something later.
    """
    underlying = error.__cause__ or error.__context__
    return isinstance(error, ModelRetry | ToolFailed) and (underlying is None or isinstance(underlying, NotPerformed))
