"""The tasks that a handler has started: which of them can go on, and which of them a failure has reached."""

import asyncio
import weakref
from collections.abc import Callable, Container, Coroutine, Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from worker_sdk._replay import frames
from worker_sdk._replay.frames import Activity, Task, Timer
from worker_sdk._replay.threads import Threads
from worker_sdk.context import current_run, scope

if TYPE_CHECKING:
    from worker_sdk.run import Run
    from worker_sdk.sync_run import SyncRun

_FEW_TASKS = 64


@dataclass
class Survey:
    activity: Activity = Activity.PARKED
    timers: list[Timer] = field(default_factory=list)
    calling: list[Task] = field(default_factory=list)
    running: list[object] = field(default_factory=list)
    bystanders: list[Task] = field(default_factory=list)
    """Tasks that no branch awaits, and that show no way to reach the run, such as a library's keep-alive."""


class _Link(NamedTuple):
    """A task and the task that created it, at the moment of a failure."""

    child: Task
    parent: Task
    parents_waiter: object  # None unless the parent was waiting for the child.


class Trail(NamedTuple):
    """The way up which a call's failure travels."""

    task: Task
    links: list[_Link]


class Branches:
    def __init__(self) -> None:
        root = asyncio.current_task()
        assert root is not None
        self.root = root
        self.threads: Threads | None = None
        self.run: Run | SyncRun | None = None
        self.on_change: Callable[[], None] | None = None
        self.began_at = root.get_loop().time()
        self._live: dict[Task, None] = {root: None}
        self._parents: MutableMapping[Task, Task] = {}
        self._restless: set[Task] = set()
        _watch_task_creation(root.get_loop())

    def add(self, task: Task, parent: Task | None) -> None:
        if task in self._live or self.run is None:
            return
        self._live[task] = None
        if parent in self._live:
            self._parents = self._parents or weakref.WeakKeyDictionary()
            self._parents[task] = parent
        task.add_done_callback(self._remove)
        if self.on_change is not None:
            self.on_change()

    def _remove(self, task: Task) -> None:
        del self._live[task]
        if self.on_change is not None:
            self.on_change()

    def close(self) -> None:
        """The handler has ended. A task that outlives it may go on making others for ever."""
        self.run = self.on_change = None

    def is_alone(self, task: Task) -> bool:
        """Is this the handler's one line of control?"""
        if self.threads is None:
            return task is self.root and len(self._live) == 1
        return len(self._live) == 2 and self.threads.is_alone(task)

    def lineage(self, task: Task | None) -> Iterator[Task]:
        while task is not None:
            yield task
            task = self._parents.get(task)

    def timeouts_around(self, task: Task) -> list[Timer]:
        """Those that may cancel it, innermost first."""
        living = (ancestor for ancestor in self.lineage(task) if not ancestor.done())
        return [timer for ancestor in living for timer in frames.timers(ancestor) if timer.cancels]

    # Whether the handler has finished reacting.

    def about_to_run(self, last_told: Task | None) -> list[Task]:
        """In a large fan-out, looking at every task after every answer would take quadratic time."""
        watched = self._live if len(self._live) <= _FEW_TASKS else self.lineage(last_told)
        awake = (task for task in watched if not task.done() and frames.waiter(task) is None)
        return [task for task in awake if task not in self._restless]

    def stop_waiting_for(self, restless: list[Task]) -> None:
        self._restless.update(restless)

    # Whether it can go on.

    def survey(self, calling: Container[Task], start: Task | None = None) -> Survey:
        """Of the whole handler, or of what `start` waits for. The tasks in `calling` are inside durable calls."""
        survey, visited = Survey(), set[Task]()
        if start is not None:
            self._visit(start, calling, survey, visited)
            return survey
        if self.threads is None:
            self._visit(self.root, calling, survey, visited)
        else:
            visited.add(self.root)
            for thread, activity in self.threads.outside_calls(self.run):
                _note(survey, thread, activity)
        unsure = []
        for task in self._live:
            if task in visited or task.done():
                continue
            if task in calling or frames.refers_to(frames.coroutines(task), (self.run, current_run)):
                self._visit(task, calling, survey, visited)
            else:
                unsure.append(task)
        survey.bystanders = [task for task in unsure if task not in visited]
        return survey

    def _visit(self, first: Task, calling: Container[Task], survey: Survey, visited: set[Task]) -> None:
        unvisited = [first]
        while unvisited:
            if (task := unvisited.pop()) in visited or task.done():
                continue
            visited.add(task)
            if timers := [timer for timer in frames.timers(task) if not timer.has_expired]:
                survey.timers += timers
                _note(survey, task, Activity.TIMED)
            if task in calling and frames.waiter(task) is not None:
                survey.calling.append(task)
                continue
            awaited = frames.awaited_tasks(task)
            if isinstance(awaited, Activity):
                _note(survey, task, awaited)
            elif all(other.done() for other in awaited):
                _note(survey, task, Activity.RUNNING)  # A callback is about to wake it.
            else:
                unvisited += awaited

    # Whether it has gone on from a failure.

    def trail(self, task: Task) -> Trail:
        links = []
        for child in self.lineage(task):
            if (parent := self._parents.get(child)) is not None:
                awaited = [] if parent.done() else frames.awaited_tasks(parent)
                is_waiting = not isinstance(awaited, Activity) and child in awaited
                links.append(_Link(child, parent, frames.waiter(parent) if is_waiting else None))
        return Trail(task, links)


def would_cancel_a_call(task: Task, calling: Container[Task]) -> bool:
    if task in calling:
        return True
    awaited = [] if task.done() else frames.awaited_tasks(task, by_cancellation=True)
    return not isinstance(awaited, Activity) and any(would_cancel_a_call(other, calling) for other in awaited)


def receiver(trail: Trail) -> Task | None:
    """The task that has got the failure. None while it lies in a dead task, at which nobody has looked."""
    task = trail.task
    for child, parent, parents_waiter in trail.links:
        if not _has_died(child):
            return child
        if not parent.done() and not child.cancelled():
            has_looked = frames.waiter(parent) is not parents_waiter if parents_waiter else not frames.is_unread(child)
            return parent if has_looked else None
        task = parent
    return task


def _has_died(task: Task) -> bool:
    # `Task.exception` would mark the exception as retrieved.
    return task.done() and (task.cancelled() or task._exception is not None)


def _note(survey: Survey, branch: object, activity: Activity) -> None:
    survey.activity = max(survey.activity, activity)
    if activity is Activity.RUNNING:
        survey.running.append(branch)


class _TaskFactory:
    """Tells a handler's `Branches` of each task that the handler creates. The loop's own factory still makes it."""

    def __init__(self, inner: Callable[..., Any] | None) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, Any], **options: Any) -> Task:
        if self._inner is None:
            task = asyncio.Task(coroutine, loop=loop, **options)
        else:
            task = self._inner(loop, coroutine, **options)
        context = options.get("context")
        here = scope.get() if context is None else context.get(scope)
        if here is not None and here.branches is not None:
            here.branches.add(task, asyncio.current_task(loop))
        return task


def _watch_task_creation(loop: asyncio.AbstractEventLoop) -> None:
    if not isinstance(factory := loop.get_task_factory(), _TaskFactory):
        loop.set_task_factory(_TaskFactory(factory))  # type: ignore[arg-type]
