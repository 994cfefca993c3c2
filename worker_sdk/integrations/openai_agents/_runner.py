"""What a user calls in place of `agents.Runner`."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from agents import Agent, Runner, RunResult, RunResultStreaming
from agents.items import TResponseStreamEvent

from worker_sdk.context import current_run
from worker_sdk.errors import InvalidRequest
from worker_sdk.integrations._handler import is_in_handler
from worker_sdk.integrations._tools import Declaration, checked
from worker_sdk.integrations.openai_agents import _hook
from worker_sdk.integrations.openai_agents._agent_run import Settings, requested
from worker_sdk.integrations.openai_agents._hook import Input
from worker_sdk.integrations.openai_agents._tools import ToolStopped


class ClockfenceRunner:
    """Use it in place of `agents.Runner`. In a handler, model requests are steps and tool calls are effects.

    `tools` declares, by name, the tools that are not plain effects. In a streamed run, `on_model_event`
    gets each of the model's events as it arrives, inside the model's step. It may be a coroutine function.
    """

    def __init__(
        self,
        *,
        tools: Mapping[str, Declaration] | None = None,
        on_model_event: Callable[[TResponseStreamEvent], Any] | None = None,
    ) -> None:
        self._settings = Settings(checked(tools), on_model_event)

    async def run(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        with self._applied():
            try:
                return await Runner.run(starting_agent, input, **options)
            except ToolStopped as stopped:
                error = stopped.__cause__ or stopped
        raise error

    def run_streamed(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResultStreaming:
        with self._applied():
            return Runner.run_streamed(starting_agent, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        """Only for use outside a handler."""
        if is_in_handler():
            raise InvalidRequest("a durable agent needs an `async def` handler. Await `run` there, not `run_sync`")
        return Runner.run_sync(starting_agent, input, **options)

    @contextlib.contextmanager
    def _applied(self) -> Iterator[None]:
        if current_run() is not None:
            _hook.install()
        entered = requested.set(self._settings)
        try:
            yield
        finally:
            requested.reset(entered)
