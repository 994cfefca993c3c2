"""A model whose requests are steps."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Literal

from agents import Model, ModelProvider, ModelResponse, ModelSettings
from agents.items import TResponseStreamEvent
from agents.retry import ModelRetryAdvice, ModelRetryAdviceRequest

from worker_sdk.integrations._handler import handler_run
from worker_sdk.integrations.openai_agents import _model_errors, _records
from worker_sdk.integrations.openai_agents._agent_run import AgentRun, durable_agent_run


class DurableModel(Model):
    def __init__(self, inner: Model) -> None:
        self._inner = inner

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        if (agent_run := durable_agent_run()) is None:
            return await self._inner.get_response(*args, **kwargs)

        async def ask() -> Any:
            return _records.dump_response(await self._inner.get_response(*args, **kwargs))

        response = _records.load_response(await _request(agent_run, ask))
        agent_run.number_tool_calls(response.output)
        return response

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[TResponseStreamEvent]:
        if durable_agent_run() is None:
            return self._inner.stream_response(*args, **kwargs)
        return self._recorded_stream(args, kwargs)

    async def _recorded_stream(self, args: Any, kwargs: Any) -> AsyncIterator[TResponseStreamEvent]:
        """Live events go only to `on_model_event`. The handler gets the recorded ones, as it will on a replay."""
        agent_run = durable_agent_run()
        assert agent_run is not None
        listener = agent_run.settings.on_model_event

        async def ask() -> Any:
            record = _records.StreamRecord()
            stream: Any = self._inner.stream_response(*args, **kwargs)
            async with contextlib.aclosing(stream) if hasattr(stream, "aclose") else contextlib.nullcontext():
                async for event in stream:
                    record.add(event)
                    if listener is not None and inspect.isawaitable(heard := listener(event)):
                        await heard
            return record.dump()

        for event in _records.load_stream(await _request(agent_run, ask)):
            if event.type == "response.completed":
                agent_run.number_tool_calls(event.response.output)
            yield event

    def get_live_input_mode(self) -> Literal["steer", "queue", "defer"]:
        """Input that interrupted a request would not interrupt its replay."""
        return self._inner.get_live_input_mode() if durable_agent_run() is None else "defer"

    # The rest is the inner model's business.

    def get_default_model_settings(self) -> ModelSettings | None:
        return self._inner.get_default_model_settings()

    def _get_request_settings(self, settings: ModelSettings, **request: Any) -> ModelSettings:
        return self._inner._get_request_settings(settings, **request)

    def get_retry_advice(self, request: ModelRetryAdviceRequest) -> ModelRetryAdvice | None:
        return self._inner.get_retry_advice(request)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._inner._cleanup_on_run_end(owner)

    async def close(self) -> None:
        await self._inner.close()


async def _request(agent_run: AgentRun, ask: Callable[[], Awaitable[Any]]) -> Any:
    async def ask_in_step() -> Any:
        try:
            return await ask()
        except Exception as error:
            _model_errors.pack(error)
            raise

    try:
        return await handler_run().step(await agent_run.next_request(), ask_in_step)
    except Exception as error:
        _model_errors.unpack(error)
        raise


class DurableProvider(ModelProvider):
    """For the models that are given by name."""

    def __init__(self, inner: ModelProvider) -> None:
        self._inner = inner

    def get_model(self, model_name: str | None) -> Model:
        return DurableModel(self._inner.get_model(model_name))

    async def aclose(self) -> None:
        await self._inner.aclose()


def durable_model(model: str | Model | None) -> str | Model | None:
    return DurableModel(model) if isinstance(model, Model) and not isinstance(model, DurableModel) else model
