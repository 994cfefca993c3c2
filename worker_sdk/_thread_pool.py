"""The event loop's default executor, so that a handler's `asyncio.to_thread` is watched as its plain steps are.

In asyncio's own pool, a few hung calls would take every thread unnoticed, and keep the process from exiting.
"""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from worker_sdk._per_loop import spawn
from worker_sdk._threads import OnThread
from worker_sdk.context import scope
from worker_sdk.sync_run import SyncRun

_AWAITED_AT_ONCE = min(32, (os.cpu_count() or 1) + 4)  # The size of asyncio's own pool.


class HandlerPool(ThreadPoolExecutor):
    def __init__(self) -> None:
        super().__init__(thread_name_prefix="asyncio")
        self._places = asyncio.Semaphore(_AWAITED_AT_ONCE)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if (here := scope.get()) is None:
            return super().submit(fn, *args, **kwargs)
        run = here.run._inner if isinstance(here.run, SyncRun) else here.run
        on_thread = run._attempt.on_thread("a call on a thread", may_borrow=False)
        outcome: Future[Any] = Future()
        task = spawn(self._run(on_thread, partial(fn, *args, **kwargs), outcome))
        outcome.add_done_callback(lambda outcome: outcome.cancelled() and task.cancel())
        return outcome

    async def _run(self, on_thread: OnThread, call: Callable[[], Any], outcome: Future[Any]) -> None:
        """A call that is given up frees its place here. Its thread counts against the worker's slots instead."""
        try:
            async with self._places:
                result = await on_thread(call)
        except BaseException as error:
            if not outcome.cancelled():
                outcome.set_exception(error)
        else:
            if not outcome.cancelled():
                outcome.set_result(result)


def install() -> None:
    """An executor that the application has set, or has already used, is left in place."""
    loop = asyncio.get_running_loop()
    if getattr(loop, "_default_executor", "unknown") is None:
        loop.set_default_executor(HandlerPool())
