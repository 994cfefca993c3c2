"""Starts each agent run that is to be durable on copies of its agents and its configuration.

`Agent.as_tool` starts its runs through `agents.Runner`, and the only way to reach those is to replace the
framework's default runner. A run that no `ClockfenceRunner` led to passes through unchanged.
"""

import asyncio
import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from agents import Agent, ModelProvider, RunResult, RunResultStreaming, RunState
from agents.items import TResponseInputItem
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from agents.run_internal.model_provider_lifecycle import _normalize_run_config_for_runner

from worker_sdk._replay.branches import relays
from worker_sdk.errors import InvalidRequest
from worker_sdk.integrations._handler import is_in_effect, is_in_handler
from worker_sdk.integrations._names import current_names, inside
from worker_sdk.integrations.openai_agents._agent_run import AgentRun, Settings, active, requested
from worker_sdk.integrations.openai_agents._agents import Copies, is_durable
from worker_sdk.integrations.openai_agents._model import DurableProvider, durable_model

Input = str | list[TResponseInputItem] | RunState[Any]

# Without this, a streamed run would keep its slot while one of its tools waits.
relays.add(("agents.result", "stream_events"))

_closing: set[asyncio.Task[None]] = set()


def install() -> None:
    if not isinstance(runner := get_default_agent_runner(), _Hook):
        set_default_agent_runner(_Hook(runner))


class _Hook(AgentRunner):
    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        if (settings := requested.get()) is None or not is_in_handler():
            return await self._inner.run(_unrecorded(starting_agent), input, **options)
        options, own_provider = _durable_options(options)
        try:
            with _agent_run(settings, starting_agent, input) as agent:
                return await self._inner.run(agent, input, **options)
        finally:
            if own_provider is not None:
                await own_provider.aclose()

    def run_streamed(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResultStreaming:
        if (settings := requested.get()) is None or not is_in_handler():
            return self._inner.run_streamed(_unrecorded(starting_agent), input, **options)
        options, own_provider = _durable_options(options)
        with _agent_run(settings, starting_agent, input) as agent:
            result = self._inner.run_streamed(agent, input, **options)
        if own_provider is not None and result.run_loop_task is not None:
            result.run_loop_task.add_done_callback(lambda task: _close_soon(own_provider))
        return result

    def run_sync(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        return self._inner.run_sync(starting_agent, input, **options)


def _unrecorded(agent: Agent[Any]) -> Agent[Any]:
    """Inside an effect nothing is recorded, but a copy still keeps its tools' errors from the model."""
    return Copies().of(agent) if requested.get() is not None and is_in_effect() else agent


def _close_soon(provider: ModelProvider) -> None:
    task = asyncio.create_task(provider.aclose())
    _closing.add(task)
    task.add_done_callback(_closing.discard)


def _durable_options(options: dict[str, Any]) -> tuple[dict[str, Any], ModelProvider | None]:
    """Also returns the provider if it was made for this run. The framework closes only one that it made itself."""
    if options.get("session") is not None:
        raise InvalidRequest("a session would be written again on every replay. Read and save the history in steps")
    config, is_own = _normalize_run_config_for_runner(options.get("run_config"))
    if not isinstance(config.model_provider, DurableProvider):
        config = dataclasses.replace(config, model_provider=DurableProvider(config.model_provider))
    config = dataclasses.replace(config, model=durable_model(config.model))
    return options | {"run_config": config}, config.model_provider if is_own else None


@contextlib.contextmanager
def _agent_run(settings: Settings, agent: Agent[Any], input: Input) -> Iterator[Agent[Any]]:
    """Yields the agent to start. The tasks that start in the block inherit the agent run."""
    agent_run = AgentRun(settings, current_names().child(agent.name), input)
    if isinstance(input, RunState):
        agent = _resume(agent_run, input)
    entered = active.set(agent_run)
    try:
        with inside(agent_run.names):
            yield Copies().of(agent)
    finally:
        active.reset(entered)


def _resume(agent_run: AgentRun, state: RunState[Any]) -> Agent[Any]:
    """A state holds the agents and tools that it goes on with, so they have to be durable copies already."""
    agent = state._starting_agent
    if agent is None or not is_durable(agent):
        raise InvalidRequest("a durable run resumes only from the `to_state()` of another, in the same handler")
    agent_run.unrecorded_prompt = None
    for response in state._model_responses[-1:]:
        agent_run.number_tool_calls(response.output)
    return agent
