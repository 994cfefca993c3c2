"""Follows a call's failure up through the handler's tasks, to tell whether any of them has got it."""

import asyncio
from itertools import pairwise
from types import FrameType
from typing import Any, NamedTuple

from worker_sdk._replay import frames
from worker_sdk._replay.branches import Branches
from worker_sdk._replay.frames import Activity, Task


class _Link(NamedTuple):
    """A task and the task that created it, at the moment of the failure."""

    child: Task
    parent: Task
    parents_waiter: asyncio.Future[Any] | None  # None unless the parent was waiting for the child.
    has_other_watchers: bool
    outermost_frame: FrameType | None


class Trail:
    def __init__(self, task: Task, branches: Branches) -> None:
        lineage = list(branches.lineage(task))
        self.task = task
        self._links = [_link(child, parent, branches) for child, parent in pairwise(lineage)]
        others = (other for other in branches.few_tasks() if other not in lineage)
        self._listeners = [(one, signal) for one in others if _is_listening(one) and (signal := frames.waiter(one))]

    def receiver(self) -> Task | None:
        """The task that has got the failure. None while it lies in a dead task, at which nobody has looked."""
        task = self.task
        for link in self._links:
            if not frames.has_died(link.child) or link.has_other_watchers:
                return link.child
            if not link.parent.done() and not link.child.cancelled():
                return link.parent if _has_been_looked_at(link) else self._signalled()
            task = link.parent
        return task

    def stop_listening(self) -> bool:
        """Once every task that the failure passed through has ended, a later signal is about something else."""
        if self.receiver() is not None:
            return False
        self._listeners = []
        return True

    def _signalled(self) -> Task | None:
        """A branch may pass word of a failure through a queue or an event, on its way out."""
        return next((task for task, signal in self._listeners if signal.done() and not signal.cancelled()), None)


def _link(child: Task, parent: Task, branches: Branches) -> _Link:
    is_waiting = not parent.done() and child in branches.awaited_by(parent)
    has_other_watchers = is_waiting and frames.count_watchers(child) > 1
    outermost = getattr(child.get_coro(), "cr_frame", None)
    return _Link(child, parent, frames.waiter(parent) if is_waiting else None, has_other_watchers, outermost)


def _has_been_looked_at(link: _Link) -> bool:
    if link.parents_waiter is None:
        return not frames.is_unread(link.child)
    has_woken = frames.waiter(link.parent) is not link.parents_waiter
    return has_woken or frames.was_raised_beyond(link.child, link.outermost_frame)


def _is_listening(task: Task) -> bool:
    return frames.awaited_tasks(task) is Activity.LOCKED and frames.wanted_lock(task) is None
