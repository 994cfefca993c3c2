"""Logs which handler keeps a worker from sending its heartbeats."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Iterator

from worker_sdk import _clock, _exits
from worker_sdk._executor import Executor
from worker_sdk._jobs import describe, stack_of
from worker_sdk._threads import THREAD_NAME

log = logging.getLogger("clockfence.worker")

_STALL_AT = 0.5  # The share of the lease's TTL. From 0.6 on, a stall can cost a lease.
_LONGEST_STALL_S = 3.0  # A stall this long is logged whatever the TTL, since it can break timeouts and named leases.
_LOOKS_PER_STALL = 5
_THREADS_SHOWN = 5


class Watchdog:
    """The loop notes the time at each tick, and a thread looks at how old that note is."""

    def __init__(self, executor: Executor, ttl_s: float) -> None:
        self._executor = executor
        self._stall_s = min(ttl_s * _STALL_AT, _LONGEST_STALL_S)
        self._interval_s = self._stall_s / _LOOKS_PER_STALL
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._stopped = threading.Event()
        self._ticked_at = self._looked_at = _clock.now()
        self._unreported = [True]  # Whichever thread takes this item reports the stall.

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._tick()
        # A thread that held the GIL may end before the watchdog's own thread gets to run.
        self._executor.jobs.before_ending = self._look
        threading.Thread(target=self._watch, name=THREAD_NAME, daemon=True).start()
        try:
            yield
        finally:
            self._stopped.set()
            self._ticker.cancel()

    def _tick(self) -> None:
        self._look()
        self._ticked_at = _clock.now()
        self._unreported = [True]
        self._ticker = self._loop.call_later(self._interval_s, self._tick)

    def _watch(self) -> None:
        while not self._stopped.wait(self._interval_s) and not self._loop.is_closed():
            self._look()
            self._looked_at = _clock.now()

    def _look(self) -> None:
        unreported = self._unreported
        stalled_s = _clock.now() - self._ticked_at
        if stalled_s < self._stall_s or not self._loop.is_running():
            return
        with contextlib.suppress(IndexError):
            unreported.pop()
            self._report(stalled_s)

    def _report(self, stalled_s: float) -> None:
        is_watchdog = threading.get_ident() != self._loop_thread
        on_the_loop = self._on_the_loop() if is_watchdog else None
        if is_watchdog and _clock.now() - self._looked_at < self._stall_s / 2:  # Only the loop has stood still.
            log.warning(
                "%s has blocked the event loop for %.1f s, so no lease is being renewed. "
                "Move the blocking call into a step with a plain function:\n%s",
                *(on_the_loop or "code outside the handlers", stalled_s, stack_of(self._loop_thread)),
            )
            return
        latest = list(self._executor.jobs.running.copy().items())[::-1][:_THREADS_SHOWN]
        places = [f"\nOn a thread, {purpose}:\n{stack_of(job.thread)}" for job, purpose in latest]
        if on_the_loop is not None:
            places.append(f"\nOn the event loop, {on_the_loop}:\n{stack_of(self._loop_thread)}")
        log.warning(
            "the worker was blocked for %.1f s: a call held the GIL, or the process was frozen or starved.%s",
            *(stalled_s, "".join(places)),
        )

    def _on_the_loop(self) -> str | None:
        if (task := asyncio.current_task(self._loop)) is None:
            return None
        if (run := _exits.run_of(task)) is not None:
            return describe("the handler", run._delivery)
        attempts = self._executor.attempts.copy().values()
        return next((describe("the handler", one.delivery) for one in attempts if one.handling is task), None)
