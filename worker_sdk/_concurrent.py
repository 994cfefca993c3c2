"""`run.select` and `run.gather`: several calls at once, with an outcome that is the same on every replay."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any

from worker_sdk._replay.frames import Task
from worker_sdk._replay.history import Slot
from worker_sdk._replay.replayer import Replayer
from worker_sdk.errors import InvalidRequest
from worker_sdk.values import decode_json

Branch = Awaitable[Any] | Callable[[], Awaitable[Any]]
"""A durable call that has not been awaited, or a function that makes one."""

selecting: contextvars.ContextVar[str] = contextvars.ContextVar("clockfence_select", default="")
"""The name of the select that a wait is a choice of."""

_WAITS = ("Run.sleep", "Run.sleep_until", "Run.wait_for_event")


def awaitables(branches: Collection[Branch], what: str) -> list[Awaitable[Any]]:
    made = [branch() if callable(branch) else branch for branch in branches]
    for one in made:
        if not inspect.isawaitable(one):
            discard(made)
            raise InvalidRequest(f"{what} takes calls that have not been awaited, not {one!r:.80}")
    return made


def discard(calls: Collection[object]) -> None:
    for call in calls:
        if inspect.iscoroutine(call):
            call.close()


async def first_of(replayer: Replayer, name: str, calls: Mapping[str, Awaitable[Any]]) -> tuple[str, Any]:
    """Cancels the rest. An effect that has started cannot be cancelled: it is awaited, and wins if it is performed."""
    tasks = {label: _start(call, name if _method(call) in _WAITS else "") for label, call in calls.items()}
    record = replayer.history.records.get(Slot(is_event=False, name=name))
    recorded = decode_json(record.result_json) if record is not None else None
    candidates = {label: task for label, task in tasks.items() if label == recorded} or tasks
    try:
        await asyncio.wait(candidates.values(), return_when=asyncio.FIRST_COMPLETED)
        winner = next(label for label, task in candidates.items() if task.done())
        acting = {label: task for label, task in tasks.items() if replayer.must_complete(task)}
        for label, task in tasks.items():
            if label not in acting:
                task.cancel()
        await asyncio.wait(tasks.values())
        winner = next(
            (label for label, task in acting.items() if not task.cancelled() and not task.exception()), winner
        )
        return winner, tasks[winner].result()
    finally:
        _abandon(tasks.values())


async def all_of(calls: Sequence[Awaitable[Any]]) -> list[Any]:
    """After a failure, steps and effects are left to finish, and waits are cancelled."""
    tasks = [_start(call) for call in calls]
    waits = [task for task, call in zip(tasks, calls, strict=True) if _method(call) in _WAITS]
    errors: list[BaseException] = []

    def ended(task: Task) -> None:
        if not task.cancelled() and (error := task.exception()) is not None:
            errors.append(error)
            while waits:
                waits.pop().cancel()

    for task in tasks:
        task.add_done_callback(ended)
    await asyncio.gather(*tasks, return_exceptions=True)
    if errors:
        raise errors[0]
    return [task.result() for task in tasks]


def count_effects(calls: Collection[Awaitable[Any]]) -> int:
    return sum(_method(call) in ("Run.effect", "Run.schedule") for call in calls)


def _method(call: Awaitable[Any]) -> str:
    return getattr(call, "__qualname__", "")


def _start(call: Awaitable[Any], select: str = "") -> Task:
    if isinstance(call, asyncio.Task):
        return call
    context = contextvars.copy_context()
    context.run(selecting.set, select)
    return asyncio.create_task(call if inspect.iscoroutine(call) else _awaiting(call), context=context)


async def _awaiting(call: Awaitable[Any]) -> Any:
    return await call


def _abandon(tasks: Collection[Task]) -> None:
    for task in tasks:
        if not task.cancel() and not task.cancelled():
            task.exception()  # A loser's error is not the handler's to see.
