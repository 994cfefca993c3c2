"""The capability that makes an agent durable."""

import itertools
from collections.abc import Mapping
from typing import Any

from pydantic_ai import AbstractToolset, AgentRunResult, FunctionToolset, RunContext, ToolCallPart, WrapperToolset
from pydantic_ai.agent import AbstractAgent, CallToolsNode, EventStreamHandler
from pydantic_ai.capabilities import AgentNode, ValidatedToolArgs, WrapRunHandler, WrapToolExecuteHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    conversation_id_from_run_id,
)
from pydantic_ai.models import Model
from pydantic_ai.tools import AgentDepsT, ToolDefinition
from pydantic_ai.toolsets import DynamicToolset

from worker_sdk._replay.branches import relays
from worker_sdk.errors import ClockfenceError
from worker_sdk.integrations._handler import handler_run, is_in_effect, is_in_handler
from worker_sdk.integrations._names import current_names, inside
from worker_sdk.integrations._tools import Declaration, checked
from worker_sdk.integrations.pydantic_ai import _agent_runs
from worker_sdk.integrations.pydantic_ai._backend import Backend
from worker_sdk.integrations.pydantic_ai._signals import NestedToolset, WatchedToolset
from worker_sdk.integrations.pydantic_ai._waiter import EventWaiter

# Without these, a run would keep its slot while one of its agent's tools waits.
relays.add(("pydantic_graph.graph_builder", "iter_graph"))
relays.add(("pydantic_ai.agent", "do_run"))
relays.add(("pydantic_ai._tool_execution", "_iter_completed_or_buffered"))
relays.add(("pydantic_ai._tool_execution", "_iter_buffered_once_waiting"))


class ClockfenceDurability(BaseDurabilityCapability[AgentDepsT]):
    """In a handler, the agent's model requests are steps and its tool calls are effects. Elsewhere nothing changes.

    `tools` declares, by name, the tools that are not plain effects. `event_stream_handler` sees each event
    inside a step, and a model's events as they arrive. `models` registers those that a run may choose
    besides the agent's own. `name` replaces the agent's name in the names of its durable calls.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="Clockfence",
        durable_unit_noun="step",
        durable_container_noun="handler",
        codec=JSON_CODEC,
        # The framework never shows these to a model, even from a sandbox that shows it other errors.
        nondeterminism_error_types=(ClockfenceError,),
        _records_unit_failures=True,
        _suspends_by_ending_run=True,
    )
    _records_wrapper_toolset_leaves = True

    def __init__(
        self,
        *,
        tools: Mapping[str, Declaration] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        models: Mapping[str, Model] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        self._tools = checked(tools)

    @property
    def in_durable_context(self) -> bool:
        return is_in_handler()

    def get_durable_operation_backend(self) -> Backend:
        return Backend(self.name, self._tools)

    # Naming.

    def get_default_run_id(self) -> str | None:
        return _agent_runs.start(self.name) if is_in_handler() else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if is_in_handler() else None

    async def wrap_run(self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        if not is_in_handler():
            return await handler()
        names = _agent_runs.of_run(self.name, ctx)
        await names.record_prompt(ctx.prompt)
        with inside(names):
            return await super().wrap_run(ctx, handler=handler)

    async def before_node_run(
        self, ctx: RunContext[AgentDepsT], *, node: "AgentNode[AgentDepsT]"
    ) -> "AgentNode[AgentDepsT]":
        """Number the tool calls in the order in which the model made them."""
        if is_in_handler() and isinstance(node, CallToolsNode):
            for call in node.model_response.tool_calls:
                _agent_runs.of_call(self.name, ctx, call)
        return await super().before_node_run(ctx, node=node)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[AgentDepsT],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: ValidatedToolArgs,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        """An agent that the tool runs is named under the tool's call."""
        if not is_in_handler():
            return await handler(args)
        with inside(_agent_runs.of_call(self.name, ctx, call)):
            return await super().wrap_tool_execute(ctx, call=call, tool_def=tool_def, args=args, handler=handler)

    # Waiting.

    async def durable_sleep(self, seconds: float) -> None:
        await handler_run().sleep(current_names().child("sleep").path, max(seconds, 0))

    def external_event_waiter(self) -> EventWaiter:
        return EventWaiter()

    # Toolsets. The base class wraps those that the agent is built with, if they have an id and are of a
    # kind that it knows. Any other would act again on every replay, so all are wrapped here, for each run.

    def _register_toolsets(self, agent: AbstractAgent[AgentDepsT, Any]) -> None:
        """`get_wrapper_toolset` never sees the toolsets that other capabilities add around it."""
        self._wrapper_toolset_leaf_ids = self._register_wrapper_toolset_leaves(agent)

    def get_wrapper_toolset(self, toolset: AbstractToolset[AgentDepsT]) -> AbstractToolset[AgentDepsT] | None:
        if not is_in_handler():
            return NestedToolset(toolset, self._tools) if is_in_effect() else None
        numbers = itertools.count(1)
        return toolset.visit_and_replace(lambda leaf: self._durable_toolset(leaf, f"toolset-{next(numbers)}") or leaf)

    def _wrap_leaf_toolset(self, ts: AbstractToolset[AgentDepsT]) -> WrapperToolset[AgentDepsT] | None:
        durable = self._durable_toolset(ts, "toolset")
        if durable is not None:
            durable.wrapped = ts  # The base class recognizes the toolset by this.
        return durable

    def _durable_toolset(self, leaf: AbstractToolset[AgentDepsT], default_id: str) -> WrapperToolset[AgentDepsT] | None:
        if not leaf._executes_tools:
            return None
        watched: Any = WatchedToolset(leaf)
        if isinstance(leaf, FunctionToolset):
            return self._build_function_toolset(watched)
        # Any other toolset may do I/O to list its tools. As a dynamic one, it does that in a step.
        dynamic = DynamicToolset[AgentDepsT](
            lambda ctx: watched, per_run_step=False, id=leaf._explicit_id or default_id
        )
        return self._build_dynamic_toolset(dynamic)
