"""Lets one client serve several event loops, whose sockets, tasks and futures cannot be shared."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from worker_sdk import _fork

T = TypeVar("T")

_IDLE_LOOPS_KEPT = 8

_inherited: list[object] = []
"""A parent process's values. They are never freed: closing a copy of a loop would also break the original."""


class PerLoop(Generic[T]):
    """One value for each event loop of this process, made on first use."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[asyncio.AbstractEventLoop, T] = {}
        self._generation = _fork.generation

    def get(self) -> T:
        loop = asyncio.get_running_loop()
        values = self._own_values()
        if (value := values.get(loop)) is None:
            # A value keeps its loop alive, so a loop that was dropped without being closed looks only idle.
            idle = [other for other in list(values) if not other.is_running()]
            for other in idle[:-_IDLE_LOOPS_KEPT] + [other for other in idle if other.is_closed()]:
                values.pop(other, None)
            value = values[loop] = self._make()
        return value

    def items(self) -> list[tuple[asyncio.AbstractEventLoop, T]]:
        return list(self._own_values().items())

    def _own_values(self) -> dict[asyncio.AbstractEventLoop, T]:
        if self._generation != _fork.generation:
            _inherited.append(self._values)
            self._values = {}
            self._generation = _fork.generation
        return self._values


def spawn(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task of the SDK's own. It has an empty context, so it counts as no handler's branch and keeps no run alive."""
    return asyncio.get_running_loop().create_task(coroutine, context=contextvars.Context())


async def in_own_task(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run it with `spawn`. The caller waits on a plain future, so that replay never looks inside that task."""
    outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    def pass_on(task: asyncio.Task[T]) -> None:
        error = None if task.cancelled() else task.exception()
        if task.cancelled() or outcome.done():
            outcome.cancel()
        elif error is not None:
            outcome.set_exception(error)
        else:
            outcome.set_result(task.result())

    task = spawn(coroutine)
    task.add_done_callback(pass_on)
    try:
        return await outcome
    finally:
        task.cancel()
