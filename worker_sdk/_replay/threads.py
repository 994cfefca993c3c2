"""The threads of a plain handler: its own, and any other that it has given its run to."""

import sys
import threading
from collections.abc import Iterator
from types import FrameType

from worker_sdk._replay import frames
from worker_sdk._replay.frames import Activity, Task
from worker_sdk._threads import THREAD_NAME

_BLOCKED = {
    ("threading", "wait"),
    ("threading", "join"),
    ("threading", "_wait_for_tstate_lock"),
    ("concurrent.futures.thread", "_worker"),
}
"""The module and function that a thread is in while it waits for another."""


class Threads:
    def __init__(self) -> None:
        self.own: int | None = None
        self._calls: dict[int, Task] = {}  # By thread: the task that serves its durable call.
        self._callers: set[int] = set()
        self._loop_thread = threading.get_ident()

    def enter(self, thread: int, task: Task) -> None:
        self._calls[thread] = task
        self._callers.add(thread)

    def leave(self, thread: int) -> None:
        self._calls.pop(thread, None)

    def is_alone(self, task: Task) -> bool:
        return self._callers == {self.own} and task in self._calls.copy().values()

    def thread_of(self, task: Task) -> int | None:
        return next((thread for thread, serving in self._calls.copy().items() if serving is task), None)

    def is_reacting(self, thread: int) -> bool:
        """Of a thread that was told an answer: has it yet to reach its next call, a lock or its end?"""
        if (task := self._calls.get(thread)) is not None:
            return task.done()
        frame = sys._current_frames().get(thread)
        return frame is not None and _activity(frame) is Activity.RUNNING

    def outside_calls(self, run: object) -> Iterator[tuple[object, Activity]]:
        if self.own is None:
            yield self, Activity.RUNNING  # The handler's thread has not started yet.
        stacks = sys._current_frames()
        for thread in threading.enumerate():
            if (frame := stacks.get(thread.ident or 0)) is None:
                continue
            if (task := self._calls.get(thread.ident or 0)) is not None:
                if task.done():
                    yield thread, Activity.RUNNING
            elif thread.ident == self.own or (
                self._may_be_a_branch(thread) and frames.refers_to(_locals(frame), [run])
            ):
                yield thread, _activity(frame)

    def _may_be_a_branch(self, thread: threading.Thread) -> bool:
        is_known = thread is threading.main_thread() or thread.ident == self._loop_thread
        return not is_known and thread.name != THREAD_NAME


def _activity(frame: FrameType) -> Activity:
    """A thread that waits with a timeout will go on by itself."""
    place = frame.f_globals.get("__name__"), frame.f_code.co_name
    is_blocked = place in _BLOCKED and frame.f_locals.get("timeout") in (None, -1)
    return Activity.LOCKED if is_blocked else Activity.RUNNING


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _locals(frame: FrameType) -> list[object]:
    return [
        value
        for outer in _stack(frame)
        if outer.f_code.co_name != "<module>"
        for value in list(outer.f_locals.values())
    ]
