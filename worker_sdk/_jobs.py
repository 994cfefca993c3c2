"""The user's functions that a worker is running on threads, and those of them that have outlived their callers."""

import asyncio
import logging
import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from worker_sdk._threads import BlockedThread, Job
from worker_sdk.wire import worker_pb2 as work

if TYPE_CHECKING:
    from worker_sdk._attempt import Attempt

log = logging.getLogger("clockfence.worker")

_HUNG_AFTER_S = 1.0  # A thread that is still running this long after its caller gave up is reported as hung.
_FRAMES_SHOWN = 12


class Purpose(NamedTuple):
    attempt: "Attempt"
    what: str  # Such as "the step 'draft'".

    def __str__(self) -> str:
        return describe(self.what, self.attempt.delivery)


def describe(what: str, delivery: work.Delivery) -> str:
    return f"{what} of run {delivery.lease.run_id!r} (action {delivery.definition.action!r})"


class Jobs:
    """Python cannot stop a thread. `changed` is called when one is abandoned, is found hung, or ends after either."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self.running: dict[Job, Purpose] = {}
        self.abandoned: set[Job] = set()
        self.hung: set[Job] = set()
        self.before_ending: Callable[[], None] = lambda: None
        self._changed = changed

    def start(self, purpose: Purpose, fn: Callable[[], Any], on: BlockedThread | None = None) -> asyncio.Future[Any]:
        """It runs on a new thread, unless `on` is still waiting."""
        job = Job(fn, self._ended)
        self.running[job] = purpose
        try:
            if on is None or not on.offer(job):
                job.start_thread()
        except RuntimeError:  # The process can start no more threads.
            del self.running[job]
            raise
        job.future.add_done_callback(partial(self._caller_done, job))
        return job.future

    def count_slots(self, among: set[Job]) -> int:
        """An attempt that has stopped keeps its slot for as long as one of its jobs goes on."""
        return len({attempt for job in among if (attempt := self.running[job].attempt).stopped})

    def count_hung_threads(self) -> int:
        return len({job.thread for job in self.hung} - {None})

    def _caller_done(self, job: Job, future: asyncio.Future[Any]) -> None:
        if job in self.running:
            self.abandoned.add(job)
            future.get_loop().call_later(_HUNG_AFTER_S, self._report_if_hung, job)
            self._changed()

    def _report_if_hung(self, job: Job) -> None:
        if job not in self.running:
            return
        is_known = any(other.thread == job.thread for other in self.hung)  # A handler's thread also runs its steps.
        self.hung.add(job)
        self._changed()
        if not is_known:
            purpose = self.running[job]
            log.warning(
                "%s was given up, but its thread goes on. It takes a slot until it returns:\n%s",
                *(purpose, stack_of(job.thread)),
                extra={"run_id": purpose.attempt.delivery.lease.run_id},
            )

    def _ended(self, job: Job) -> None:
        self.before_ending()
        del self.running[job]
        if job in self.abandoned:
            self.abandoned.remove(job)
            self.hung.discard(job)
            self._changed()


def stack_of(thread: int | None) -> str:
    frame = None if thread is None else sys._current_frames().get(thread)
    return "  (it has returned)" if frame is None else "".join(traceback.format_stack(frame, _FRAMES_SHOWN)).rstrip()
