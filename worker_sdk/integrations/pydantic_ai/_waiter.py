"""Pydantic AI's waits for an external event, such as an approval, as Clockfence events."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from pydantic import JsonValue
from pydantic_ai.durable_exec import ExternalEventError, ExternalEventWaiter

from worker_sdk.integrations._handler import handler_run
from worker_sdk.integrations._names import current_names


class EventWaiter(ExternalEventWaiter):
    async def wait(
        self, name: str, *, ask: Callable[[str], Awaitable[JsonValue]], timeout: timedelta | None
    ) -> JsonValue:
        """The token that `ask` gets is the name of the event to send to the run."""
        run, names = handler_run(), current_names().child(name)

        async def ask_once() -> Any:
            return await ask(names.path)

        answer: JsonValue = await run.step(names.child("ask").path, ask_once)
        if answer is None:
            try:
                answer = await run.wait_for_event(names.path, timeout)
            except TimeoutError as late:
                raise ExternalEventError(str(late)) from late
        return answer
