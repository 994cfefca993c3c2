"""Crossing between the event loop and threads."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

THREAD_NAME = "clockfence"


def is_async(fn: object) -> bool:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def on_thread(fn: Callable[[], T], finished: Callable[[], None] = lambda: None) -> asyncio.Future[T]:
    """Each call gets a daemon thread: a pool could run dry, and would hold up the process's exit."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    future: asyncio.Future[T] = loop.create_future()

    def settle(result: Any, error: BaseException | None) -> None:
        finished()
        if future.done():
            if inspect.iscoroutine(result):
                result.close()
        elif error is None:
            future.set_result(result)
        else:
            future.set_exception(RuntimeError("raised StopIteration") if isinstance(error, StopIteration) else error)

    def run() -> None:
        try:
            outcome = context.run(fn), None
        except BaseException as error:
            outcome = None, error  # type: ignore[assignment]
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody waits.
            loop.call_soon_threadsafe(settle, *outcome)

    threading.Thread(target=run, name=THREAD_NAME, daemon=True).start()
    return future


async def invoke(
    fn: Callable[..., Any],
    *args: object,
    check: Callable[[], None] = lambda: None,
    check_again: Callable[[], None] = lambda: None,
) -> Any:
    """Call a user's function: on the loop if it is a coroutine function, else on a thread.

    `check` is called just before it, wherever it runs; `check_again` before a coroutine from a thread starts.
    """

    def call() -> Any:
        check()
        return fn(*args)

    if is_async(fn):
        return await call()
    result = await on_thread(call)
    if not inspect.iscoroutine(result):
        return await result if inspect.isawaitable(result) else result
    with contextlib.closing(result):
        check_again()
        return await result


def block_on(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    """From another thread, run a coroutine on the loop and wait for it."""
    on_the_loop = False
    with contextlib.suppress(RuntimeError):
        on_the_loop = asyncio.get_running_loop() is loop
    if on_the_loop or loop.is_closed():
        coroutine.close()
        raise RuntimeError("a blocking Clockfence call was made on its own event loop, or after that closed")
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return future.result()
    except concurrent.futures.CancelledError:
        raise asyncio.CancelledError from None  # This one passes through `except Exception`.
    finally:
        future.cancel()  # After a KeyboardInterrupt.


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    """A method for a wrapper whose `_inner` object lives on its `_loop`."""

    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return block_on(self._loop, method(self._inner, *args, **kwargs))

    return call
