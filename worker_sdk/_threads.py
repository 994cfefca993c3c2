"""Calling a user's function from the event loop, and a coroutine from another thread."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from worker_sdk import _fork, _green

P = ParamSpec("P")
T = TypeVar("T")

THREAD_NAME = "clockfence"


class Job:
    """One call of a function on a thread, for a future on the loop."""

    def __init__(self, fn: Callable[[], Any], finished: Callable[["Job"], None] | None = None) -> None:
        self.future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.thread: int | None = None  # Set while the function is running.
        self._fn = fn
        self._finished = finished
        self._context = contextvars.copy_context()

    def run(self) -> None:
        generation = _fork.generation
        result, error = None, None
        self.thread = threading.get_ident()
        try:
            result = self._context.run(self._fn)
        except BaseException as raised:
            error = raised
        self.thread = None
        _fork.exit_if_forked(generation, error)
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody waits.
            self.future.get_loop().call_soon_threadsafe(self._deliver, result, error)
        del result, error, self  # An error's traceback holds this frame.

    def _deliver(self, result: Any, error: BaseException | None) -> None:
        if self._finished is not None:
            self._finished(self)
        if self.future.done():
            if inspect.iscoroutine(result):
                result.close()
        elif error is None:
            self.future.set_result(result)
        elif isinstance(error, StopIteration):
            self.future.set_exception(RuntimeError("raised StopIteration"))
        else:
            self.future.set_exception(error)

    def start_thread(self) -> None:
        """Each job gets a daemon thread: a pool could run dry, and would hold up the process's exit."""
        _green.start_thread(self.run, THREAD_NAME)


def is_async(fn: object) -> bool:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def on_thread(fn: Callable[[], T]) -> asyncio.Future[T]:
    job = Job(fn)
    job.start_thread()
    return job.future


class OnThread(Protocol):
    def __call__(self, fn: Callable[[], Any], /) -> asyncio.Future[Any]: ...


async def invoke(
    fn: Callable[..., Any],
    *args: object,
    on_thread: OnThread,
    check: Callable[[], None] = lambda: None,
    check_again: Callable[[], None] = lambda: None,
) -> Any:
    """Call a user's function: on the loop if it is a coroutine function, else through `on_thread`.

    `check` is called just before it, wherever it runs; `check_again` before a coroutine from a thread starts.
    """

    def call() -> Any:
        check()
        return fn(*args)

    generation = _fork.generation
    try:
        if is_async(fn):
            result = await call()
        elif inspect.iscoroutine(result := await on_thread(call)):
            with contextlib.closing(result):
                check_again()
                result = await result
        elif inspect.isawaitable(result):
            result = await result
    except BaseException as error:
        _fork.exit_if_forked(generation, error)
        raise
    _fork.exit_if_forked(generation)
    return result


class BlockedThread:
    """A thread that waits for a coroutine on the loop, and can be lent jobs until that ends."""

    def __init__(self) -> None:
        self._mailbox: _green.Mailbox | None = None
        self._task: asyncio.Task[Any] | None = None

    def offer(self, job: Job) -> bool:
        """Call it on the loop. False if the thread is no longer waiting."""
        if self._mailbox is None or self._task is None or self._task.done():
            return False
        self._mailbox.put(job)
        return True

    def wait_for(self, loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
        if sys.is_finalizing():  # The loop's thread has been stopped.
            coroutine.close()
            raise RuntimeError("a blocking Clockfence call was made while Python was exiting. Make it from `atexit`")
        if asyncio._get_running_loop() is loop or loop.is_closed():
            coroutine.close()
            raise RuntimeError("a blocking Clockfence call was made on its own event loop, or after that closed")
        with _green.open_mailbox() as self._mailbox:
            loop.call_soon_threadsafe(self._start, coroutine, self._mailbox)
            try:
                while isinstance(item := self._mailbox.get(), Job):
                    item.run()
            except BaseException:  # Such as KeyboardInterrupt, or gevent's Timeout.
                with contextlib.suppress(RuntimeError):
                    loop.call_soon_threadsafe(self._cancel)
                raise
        result, error = item
        if error is None:
            return result  # type: ignore[no-any-return]
        try:
            raise error
        finally:
            del item, error  # The error's traceback holds this frame.

    def _start(self, coroutine: Coroutine[Any, Any, Any], mailbox: _green.Mailbox) -> None:
        async def outcome() -> tuple[Any, BaseException | None]:
            try:
                return await coroutine, None
            except (Exception, SystemExit, KeyboardInterrupt) as error:  # The last two would stop the loop.
                return None, error

        def done(task: asyncio.Task[tuple[Any, BaseException | None]]) -> None:
            self._task = None
            coroutine.close()  # A task that is cancelled before its first step never starts it.
            # CancelledError passes through the caller's `except Exception`.
            error = asyncio.CancelledError() if task.cancelled() else task.exception()
            mailbox.put(task.result() if error is None else (None, error))

        self._task = asyncio.get_running_loop().create_task(outcome())
        self._task.add_done_callback(done)

    def _cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()


def block_on(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    """From another thread, run a coroutine on the loop and wait for it."""
    return BlockedThread().wait_for(loop, coroutine)


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    """A method for a wrapper whose `_inner` object lives on its `_loop`."""

    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return block_on(self._loop, method(self._inner, *args, **kwargs))

    return call
