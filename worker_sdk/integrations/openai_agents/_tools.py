"""Copies of an agent's tools whose calls are durable.

The framework catches a tool's exception and shows it to the model, which then calls the tool anew. A copy
makes its durable call inside that net, so the effect sees the exception first. It then lets the model
see only an error after which a second call is safe.
"""

import copy
import functools
from collections.abc import Awaitable, Callable
from typing import Any

import agents
from agents import AgentsException, FunctionTool, ModelBehaviorError, RunContextWrapper, Tool
from agents import tool as framework
from agents.tool_context import ToolContext

from worker_sdk._replay.failures import describe
from worker_sdk.errors import ClockfenceError, DoNotRetry, InvalidRequest, NotPerformed
from worker_sdk.integrations._handler import is_in_effect
from worker_sdk.integrations._names import Names, inside
from worker_sdk.integrations._tools import Effect, InHandler, ReadOnly, call_tool
from worker_sdk.integrations.openai_agents import _arguments, _records
from worker_sdk.integrations.openai_agents._agent_run import durable_agent_run, requested

Invoke = Callable[[ToolContext[Any], str], Awaitable[Any]]

_RUN_BY_THE_PROVIDER = (
    agents.CodeInterpreterTool,
    agents.FileSearchTool,
    agents.HostedMCPTool,
    agents.ImageGenerationTool,
    agents.ProgrammaticToolCallingTool,
    agents.ToolSearchTool,
    agents.WebSearchTool,
)
_MARK = "_is_durable"


class ToolStopped(AgentsException):
    """Carries an error that the model must not see out of the agent run. That error is its `__cause__`."""


def durable_tool(tool: Tool) -> Tool:
    is_hosted_shell = isinstance(tool, agents.ShellTool) and tool.executor is None
    if isinstance(tool, _RUN_BY_THE_PROVIDER) or is_hosted_shell or getattr(tool, _MARK, False):
        return tool
    if not isinstance(tool, FunctionTool):
        raise InvalidRequest(f"a {type(tool).__name__} would act again on every replay. Make it a function tool")

    async def show_to_model(context: RunContextWrapper[Any], error: Exception) -> Any:
        """None makes the framework raise the error."""
        if isinstance(error, ToolStopped):
            return None
        return await framework.maybe_invoke_function_tool_failure_error_function(
            function_tool=tool, context=context, error=error
        )

    durable = copy.copy(tool)
    setattr(durable, _MARK, True)
    framework.set_function_tool_failure_error_function(durable, show_to_model)
    net = durable.on_invoke_tool
    if isinstance(net, framework._FailureHandlingFunctionToolInvoker):
        # The framework keeps facts about the tool in attributes of this function.
        net._invoke_tool_impl = functools.wraps(net._invoke_tool_impl)(_durably(tool, net._invoke_tool_impl))
    else:
        durable.on_invoke_tool = _durably(tool, net)
    return durable


def _durably(tool: FunctionTool, invoke: Invoke) -> Invoke:
    async def invoke_durably(context: ToolContext[Any], text: str) -> Any:
        call = functools.partial(invoke, context, text)
        settings, agent_run = requested.get(), durable_agent_run()
        if settings is None or (agent_run is None and not is_in_effect()):
            return await call()
        declaration = settings.tools.get(tool.qualified_name, InHandler() if tool._is_agent_tool else Effect())
        try:
            arguments = _arguments.validate(tool, text)
        except ModelBehaviorError as invalid:
            if isinstance(tool.on_invoke_tool, framework._FailureHandlingFunctionToolInvoker):
                raise
            return str(invalid)  # A tool that was built by hand has no net, and tells the model of errors itself.
        if agent_run is None:
            return await (call() if isinstance(declaration, ReadOnly) else _in_another_effect(call))
        names = agent_run.names.tool_call(context.tool_name, context.tool_call_id, text)
        if isinstance(declaration, InHandler):
            return await _in_handler(names, call)

        async def call_for_record() -> Any:
            return _records.dump_result(tool, await call())

        return await _recorded(call_tool(names.own_name(), declaration, arguments, call_for_record))

    return invoke_durably


async def _recorded(durable_call: Awaitable[Any]) -> Any:
    try:
        result = await durable_call
        isinstance(result, str)  # If the result is lost, this use of it holds the run, and raises.
    except Exception as error:
        if _is_for_clockfence(error):
            raise ToolStopped(describe(error)) from error
        raise
    return result


async def _in_another_effect(call: Callable[[], Awaitable[Any]]) -> Any:
    """The whole agent runs inside one effect, which an error of its tool leaves in doubt."""
    try:
        return await call()
    except (ToolStopped, NotPerformed):
        raise
    except Exception as error:
        raise ToolStopped(describe(error)) from error


async def _in_handler(names: Names, call: Callable[[], Awaitable[Any]]) -> Any:
    """The tool may have performed effects before it failed, and a second call would perform them again."""
    try:
        with inside(names):
            return await call()
    except ToolStopped:
        raise
    except Exception as error:
        raise ToolStopped(describe(error)) from error


def _is_for_clockfence(error: Exception) -> bool:
    """A refusal that says when to try again, or never to, is meant for the run and not for the model."""
    if isinstance(error, NotPerformed):
        return bool(getattr(error, "final", False) or getattr(error, "retry_after", None))
    return isinstance(error, ClockfenceError | DoNotRetry)
