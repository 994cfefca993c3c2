"""Keeps `sys.exit` in a handler's task from ending the worker, and `os.fork` from making a second one.

asyncio lets SystemExit out of its event loop, and a forked child that yields to the loop would run every other task.
"""

import asyncio
from collections.abc import Coroutine, Generator
from typing import TYPE_CHECKING, Any

from worker_sdk import _fork

if TYPE_CHECKING:
    from worker_sdk._facts import Facts


class TaskExited(RuntimeError):
    """What a handler's task ends with, in place of SystemExit."""


class Contained(Coroutine[Any, Any, Any]):
    """The coroutine of a task that runs a handler, or that a handler has created.

    An `async def` wrapper would hide the coroutine's name and frame from whatever inspects the task.
    """

    __slots__ = ("_coroutine", "_generation", "run")

    def __init__(self, coroutine: Coroutine[Any, Any, Any], run: "Facts | None" = None) -> None:
        self.run = run
        self._coroutine = coroutine
        self._generation = _fork.generation

    def send(self, value: Any) -> Any:
        try:
            awaited = self._coroutine.send(value)
        except BaseException as error:
            self._end(error)
            raise
        if self._generation != _fork.generation:
            _fork.exit_for_awaiting()
        return awaited

    def throw(self, *thrown: Any) -> Any:
        try:
            awaited = self._coroutine.throw(*thrown)
        except BaseException as error:
            del thrown  # The error's traceback holds this frame.
            self._end(error)
            raise
        if self._generation != _fork.generation:
            _fork.exit_for_awaiting()
        return awaited

    def _end(self, error: BaseException) -> None:
        self.run = None
        _fork.exit_if_forked(self._generation, None if isinstance(error, StopIteration) else error)
        if isinstance(error, SystemExit):
            raise TaskExited(f"a task raised {error!r}") from error

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)


def run_of(task: asyncio.Task[Any]) -> "Facts | None":
    """The run whose handler created the task."""
    coroutine = task.get_coro()
    return coroutine.run if isinstance(coroutine, Contained) else None
