"""Turns each of Pydantic AI's durable operations into a step or an effect."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from pydantic_ai import RunContext
from pydantic_ai import durable_exec as durable
from pydantic_core import PydanticSerializationError

from worker_sdk.context import current_run
from worker_sdk.integrations._handler import handler_run, is_in_handler
from worker_sdk.integrations._names import current_names
from worker_sdk.integrations._tools import Declaration, Effect, InHandler, ReadOnly, call_tool
from worker_sdk.integrations.pydantic_ai import _agent_runs, _model_errors

Operation = durable.DurableOperation[Any, Any, Any]

# These workspace methods would act again, or fail, if they were repeated. The others are steps.
_WORKSPACE_EFFECTS = ("run", "move", "copy", "remove")
_ENVELOPE = "$pydantic_ai"


class Backend(durable.DurableOperationBackend[Declaration]):
    def __init__(self, agent: str, tools: Mapping[str, Declaration]) -> None:
        self._agent = agent
        self._tools = tools

    def bind(self, operation: Operation) -> "BoundOperation":
        return BoundOperation(self._agent, operation)

    def config_for_tool(
        self, operation: Operation, *, tool: object | None, tool_name: str
    ) -> Declaration | Literal[False]:
        """False tells the framework to call the tool directly."""
        declaration = self._tools.get(tool_name, Effect())
        return False if isinstance(declaration, InHandler) else declaration

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()

    def execution_attempt(self) -> int:
        """The framework wants a number that only rises. `run.attempt` falls back as a run makes progress."""
        run = current_run()
        return 1 if run is None else run.token


class BoundOperation(durable.BoundDurableOperation[Any, Any, Any]):
    def __init__(self, agent: str, operation: Operation) -> None:
        self._agent = agent
        self._operation = operation

    @property
    def operation(self) -> Operation:
        return self._operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        if not is_in_handler():
            return await self._operation.handler(params)
        if isinstance(self._operation.operation_id, durable.ToolsetCallToolId):
            assert isinstance(config, Effect | ReadOnly)
            recorded = await self._call_tool(params, config)
        else:
            recorded = await self._call_other(params)
        return self._operation.result_codec.load(recorded)

    async def _execute(self, params: Any) -> Any:
        with durable.durable_unit_scope():
            return await self._operation.handler(params)

    async def _call_tool(self, params: Any, declaration: Effect | ReadOnly) -> Any:
        async def call() -> Any:
            outcome = await self._execute(params)
            try:
                return _to_record(self._operation.result_codec.dump(outcome))
            except (PydanticSerializationError, TypeError, ValueError):
                # The tool did act. The SDK cannot store this either, and records an effect whose result is lost.
                return outcome

        ctx: RunContext[Any] = params.ctx
        # A tool that another toolset calls directly has no call of the model's.
        arguments = {} if ctx._tool_call is None else ctx._tool_call.args_as_dict()
        name = _agent_runs.of_context(self._agent, ctx).own_name()
        return _from_record(await call_tool(name, declaration, arguments, call))

    async def _call_other(self, params: Any) -> Any:
        async def call() -> Any:
            try:
                return self._operation.result_codec.dump(await self._execute(params))
            except Exception as error:
                _model_errors.pack(error)
                raise

        ctx = getattr(params, "run_context", None) or getattr(params, "ctx", None)
        names = current_names() if ctx is None else _agent_runs.of_context(self._agent, ctx)
        name = names.child(_label(self._operation.operation_id)).path
        if isinstance(params, durable.WorkspaceCallParams) and params.call.method in _WORKSPACE_EFFECTS:
            return await call_tool(name, Effect(), {"method": params.call.method}, call) or {}
        try:
            return await handler_run().step(name, call)
        except Exception as error:
            _model_errors.unpack(error)
            raise


def _label(operation: durable.DurableOperationId) -> str:
    """A label leaves out the model's name, so that a run which outlives a change of model keeps its answers."""
    match operation:
        case durable.ModelRequestId():
            return "model"
        case durable.EventStreamHandlerId():
            return "event"
        case _:
            return durable.JournalOperationNamer("").operation_name(operation).removeprefix("__")


def _to_record(outcome: Any) -> Any:
    """A plain result is stored bare, so that an operator and `reconcile` can supply one in the same form."""
    result = outcome.get("result")
    return result if not _is_envelope(result) and outcome == _from_record(result) else {_ENVELOPE: outcome}


def _from_record(record: Any) -> Any:
    return record[_ENVELOPE] if _is_envelope(record) else {"result": record, "kind": "tool_return"}


def _is_envelope(value: object) -> bool:
    return isinstance(value, dict) and _ENVELOPE in value
