"""Finds the names for the agent run, or the tool call, that a `RunContext` belongs to.

Pydantic AI does some of a run's work before any hook that could set a context variable, so an agent run
is found by its id.
"""

from typing import Any
from weakref import WeakKeyDictionary

from pydantic_ai import RunContext, ToolCallPart

from worker_sdk.integrations._handler import handler_run
from worker_sdk.integrations._names import Names, current_names
from worker_sdk.run import Run

_agent_runs: WeakKeyDictionary[Run, dict[str | None, Names]] = WeakKeyDictionary()


def start(agent: str) -> str:
    """Number a new agent run, and return an id for it that is the same on every replay."""
    run, names = handler_run(), current_names().child(agent)
    run_id = f"{run.id}/{names.path}"
    _agent_runs.setdefault(run, {})[run_id] = names
    return run_id


def of_run(agent: str, ctx: RunContext[Any]) -> Names:
    """An id that the caller chose may be random, so such a run is numbered like any other."""
    known = _agent_runs.setdefault(handler_run(), {})
    if ctx.run_id not in known:
        known[ctx.run_id] = current_names().child(agent)
    return known[ctx.run_id]


def of_call(agent: str, ctx: RunContext[Any], call: ToolCallPart) -> Names:
    return of_run(agent, ctx).tool_call(call.tool_name, call.tool_call_id, repr(call.args))


def of_context(agent: str, ctx: RunContext[Any]) -> Names:
    return of_run(agent, ctx) if ctx._tool_call is None else of_call(agent, ctx, ctx._tool_call)
