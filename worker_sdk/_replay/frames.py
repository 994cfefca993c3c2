"""Reads what a suspended task is waiting for. asyncio has no public way to ask, so all that is private to it is here.

Whatever is not recognized counts as work in progress, which keeps a run awake.
"""

import asyncio
import contextlib
import gc
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum, auto
from functools import partial
from types import AsyncGeneratorType, CoroutineType, FrameType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple

from worker_sdk import _exits

_RUNG = object()
_CLOCK_RESOLUTION_S = 0.001
_SEARCH_DEPTH = 6
_SEARCH_WIDTH = 2000
_NOT_SEARCHED = (type, ModuleType, asyncio.AbstractEventLoop, asyncio.Future)
_SUSPENDABLE = {
    CoroutineType: ("cr_frame", "cr_await"),
    GeneratorType: ("gi_frame", "gi_yieldfrom"),
    AsyncGeneratorType: ("ag_frame", "ag_await"),
}

Task = asyncio.Task[Any]


class Activity(IntEnum):
    PARKED = auto()  # It waits only for durable calls.
    TIMED = auto()  # It waits for durable calls, under a timeout.
    LOCKED = auto()  # It waits for a lock or a queue, which may be shared with other runs.
    RUNNING = auto()


class Timer(NamedTuple):
    """A timeout that a handler has put around something."""

    identity: object
    task: "Task"
    when: float
    has_expired: Callable[[], bool]  # It can still be asked after the handler has left the timeout.
    cancels: bool  # The timeout of `asyncio.wait` only wakes its caller.
    handle: asyncio.Handle | None
    expire: Callable[[], object]


def waiter(task: Task) -> asyncio.Future[Any] | None:
    """The future that the task is blocked on; None if it is about to run."""
    future: asyncio.Future[Any] | None = task._fut_waiter  # type: ignore[attr-defined]
    return None if future is None or future.done() else future


def is_unread(task: Task) -> bool:
    """Has the task ended with an exception that nobody has retrieved?"""
    return bool(task._log_traceback)


def awaited_tasks(task: Task, *, by_cancellation: bool = False) -> list[Task] | Activity:
    """The tasks that it waits for; or, if it waits for anything else, what that makes it.

    With `by_cancellation`, only those that would be cancelled along with it.
    """
    if (future := waiter(task)) is None:
        return Activity.RUNNING
    futures: Iterable[asyncio.Future[Any]] = [future]
    if type(future) is asyncio.Future and (frames := [frame for _, frame in _suspended(task.get_coro())]):
        module, function = _place(frames[-1])
        if module in ("asyncio.locks", "asyncio.queues"):
            return Activity.LOCKED
        if module == "asyncio.taskgroups" or frames[-1].f_code.co_qualname == "TaskGroup.__aexit__":  # Or AnyIO's.
            futures = getattr(frames[-1].f_locals["self"], "_tasks", futures)
        elif module == "asyncio.tasks" and function == "_wait":
            futures = () if by_cancellation else frames[-1].f_locals["fs"]
        elif module == "asyncio.tasks" and function in ("wait_for", "_cancel_and_wait"):
            futures = [frames[-1].f_locals["fut"]]
    leaves = list(_leaves(futures, through_shields=not by_cancellation))
    tasks = [leaf for leaf in leaves if isinstance(leaf, asyncio.Task)]
    is_known = by_cancellation or all(leaf.done() or isinstance(leaf, asyncio.Task) for leaf in leaves)
    return tasks if is_known else Activity.RUNNING


def _place(frame: FrameType) -> tuple[str, str]:
    return frame.f_globals.get("__name__", ""), frame.f_code.co_name


def own_place(task: Task) -> tuple[str, str] | None:
    """The module and the function in which the task waits, leaving out asyncio and AnyIO."""
    places = [_place(frame) for _, frame in _suspended(task.get_coro())]
    return next((place for place in reversed(places) if place[0].partition(".")[0] not in ("asyncio", "anyio")), None)


def wanted_lock(task: Task) -> object:
    """The lock or semaphore that the task is trying to acquire, if any."""
    frames = [frame for _, frame in _suspended(task.get_coro())]
    return frames[-1].f_locals["self"] if frames and _place(frames[-1]) == ("asyncio.locks", "acquire") else None


def context_managers(task: Task) -> list[object]:
    return [manager for suspended in coroutines(task) for manager in _context_managers(suspended)]


def is_leaving_a_block(task: Task) -> bool:
    return any(frame.f_code.co_name == "__aexit__" for _, frame in _suspended(task.get_coro()))


def count_watchers(task: Task) -> int:
    """How many callbacks will hear of its end. Each task that awaits it has one."""
    return sum(not _only_keeps_count(callback) for callback, _ in task._callbacks or ())


def is_gather(future: object) -> bool:
    return hasattr(future, "_children")


def gathering(task: Task) -> object:
    """What stands for the `asyncio.gather` that made this task, if that alone will hear of its end."""
    if task._log_destroy_pending:  # type: ignore[attr-defined]
        return None  # `gather` clears this flag on the tasks that it makes, which no other code has.
    callbacks = [callback for callback, _ in task._callbacks or () if not _only_keeps_count(callback)]
    is_gather = len(callbacks) == 1 and getattr(callbacks[0], "__qualname__", "") == "gather.<locals>._done_callback"
    return callbacks[0] if is_gather else None


def _only_keeps_count(callback: object) -> bool:
    """Such as the SDK's own, or the usual `background_tasks.discard`."""
    is_own = (getattr(callback, "__module__", None) or "").startswith("worker_sdk.")
    # From Python 3.14, `asyncio.shield` also notes which task awaits which, for debuggers.
    is_for_debuggers = getattr(callback, "__name__", "") == "_clear_awaited_by_callback"
    return is_own or is_for_debuggers or isinstance(getattr(callback, "__self__", None), set | dict | list)


def has_died(task: Task) -> bool:
    # `Task.exception` would mark the exception as retrieved.
    return task.done() and (task.cancelled() or task._exception is not None)


def was_raised_beyond(task: Task, outermost: FrameType | None) -> bool:
    """Has another task awaited this dead one? That adds its frames to the exception's traceback."""
    traceback = None if task._exception is None else task._exception.__traceback__
    if traceback is not None and traceback.tb_frame.f_globals is vars(_exits):
        traceback = traceback.tb_next  # That frame is the task's own wrapper.
    return traceback is not None and outermost is not None and traceback.tb_frame is not outermost


def _leaves(futures: Iterable[asyncio.Future[Any]], through_shields: bool) -> Iterator[asyncio.Future[Any]]:
    for future in futures:
        inner = getattr(future, "_children", None) or (_shielded(future) if through_shields else None)
        yield from _leaves(inner, through_shields) if inner else [future]


def _shielded(future: asyncio.Future[Any]) -> list[asyncio.Future[Any]]:
    """`asyncio.shield` leaves the future that it guards in the closure of a callback."""
    callbacks = (future._callbacks or ()) if type(future) is asyncio.Future else ()
    for callback, _ in callbacks:
        if getattr(callback, "__qualname__", "") == "shield.<locals>._outer_done_callback":
            return [inspect.getclosurevars(callback).nonlocals["inner"]]
    return []


def timers(task: Task) -> list[Timer]:
    """The timeouts that a suspended task is inside, innermost first."""
    return list(_timers(task.get_coro(), task))[::-1]


def _timers(coroutine: object, task: Task) -> Iterator[Timer]:
    loop = task.get_loop()
    for suspended, frame in _suspended(coroutine):
        for manager in _context_managers(suspended):
            if isinstance(manager, asyncio.Timeout) and (when := manager.when()) is not None:
                handle = manager._timeout_handler  # type: ignore[attr-defined]
                yield Timer(manager, task, when, manager.expired, True, handle, partial(_expire, manager, when, loop))
            elif type(manager).__name__ == "CancelScope" and manager.deadline != math.inf:  # From AnyIO.
                expire = partial(setattr, manager, "deadline", loop.time())
                handle = getattr(manager, "_timeout_handle", None)
                yield Timer(
                    manager, task, manager.deadline, partial(getattr, manager, "cancel_called"), True, handle, expire
                )
            elif isinstance(manager, contextlib._GeneratorContextManagerBase):
                yield from _timers(manager.gen, task)
        for held in gc.get_referents(suspended):
            yield from _timer_of_as_completed(held, task)
        if _place(frame)[0] == "asyncio.tasks" and (handle := frame.f_locals.get("timeout_handle")):
            alarm = frame.f_locals["waiter"]
            has_expired = partial(_has_rung, alarm, handle.when())
            cancels = frame.f_code.co_name == "wait_for"
            yield Timer(handle, task, handle.when(), has_expired, cancels, handle, partial(_ring, alarm))


def _timer_of_as_completed(held: Any, task: Task) -> Iterator[Timer]:
    """`as_completed` is a generator until Python 3.12, and then an iterator."""
    if type(held) is GeneratorType and held.gi_frame and _place(held.gi_frame) == ("asyncio.tasks", "as_completed"):
        state = held.gi_frame.f_locals
        handle, pending, expire = state.get("timeout_handle"), state.get("todo"), state.get("_on_timeout")
    elif type(held).__name__ == "_AsCompletedIterator":
        handle, pending, expire = held._timeout_handle, held._todo, held._handle_timeout
    else:
        return
    if handle is not None and expire is not None:
        yield Timer(handle, task, handle.when(), lambda: not pending, False, handle, expire)


def _expire(timeout: asyncio.Timeout, when: float, loop: asyncio.AbstractEventLoop) -> None:
    """The handler may have moved the timeout, or left its block."""
    if timeout.when() == when:
        with contextlib.suppress(RuntimeError):
            timeout.reschedule(loop.time())


def _ring(alarm: asyncio.Future[Any]) -> None:
    if not alarm.done():
        alarm.set_result(_RUNG)


def _has_rung(alarm: asyncio.Future[Any], when: float) -> bool:
    """The same future wakes the waiter when its tasks end."""
    if not alarm.done() or alarm.cancelled():
        return False
    return alarm.result() is _RUNG or when <= alarm.get_loop().time() + _CLOCK_RESOLUTION_S


def _context_managers(suspended: object) -> Iterator[Any]:
    """A frame inside a `with` block holds the method by which it will leave: from Python 3.14, beside its object."""
    for held, following in itertools.pairwise([*gc.get_referents(suspended), None]):
        if type(held) in (MethodType, FunctionType) and getattr(held, "__name__", "") in ("__exit__", "__aexit__"):
            yield held.__self__ if type(held) is MethodType else following


def _suspended(link: object) -> Iterator[tuple[object, Any]]:
    """Each coroutine in a chain of awaits, with its frame, outermost first."""
    while link is not None:
        if (attributes := _SUSPENDABLE.get(type(link))) is None:
            # The awaitable of an async generator, or of `__await__`, wraps the next link.
            link = next((held for held in gc.get_referents(link) if type(held) in _SUSPENDABLE), None)
            continue
        if (frame := getattr(link, attributes[0])) is None:
            return
        yield link, frame
        link = getattr(link, attributes[1])


def coroutines(task: Task) -> list[object]:
    return [suspended for suspended, _ in _suspended(task.get_coro())]


def refers_to(objects: Iterable[object], targets: Iterable[object]) -> bool:
    """Is a target among these objects, or a few references away from one?"""
    wanted, seen = set(map(id, targets)), set[int]()
    level = list(objects)
    for _ in range(_SEARCH_DEPTH):
        unseen = {id(one): one for one in level if id(one) not in seen}
        if not wanted.isdisjoint(unseen):
            return True
        seen.update(unseen)
        level = [held for one in unseen.values() for held in _references(one)[:_SEARCH_WIDTH] if gc.is_tracked(held)]
        level = level[: 10 * _SEARCH_WIDTH]
    return False


def _references(holder: object) -> list[object]:
    # `isinstance` would ask a lazy proxy for its class, and so evaluate it.
    if type(holder) is FunctionType:
        named = (holder.__globals__.get(name) for name in holder.__code__.co_names)
        return [holder.__closure__, holder.__defaults__, *(one for one in named if type(one) is FunctionType)]
    return [] if issubclass(type(holder), _NOT_SEARCHED) else gc.get_referents(holder)
