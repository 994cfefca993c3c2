"""The tasks that a handler has started: who started each, and which of them can go on."""

import asyncio
import weakref
from collections.abc import Callable, Container, Coroutine, Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from worker_sdk._exits import Contained
from worker_sdk._replay import frames
from worker_sdk._replay.frames import Activity, Task, Timer
from worker_sdk._replay.threads import Threads
from worker_sdk._replay.turns import Call
from worker_sdk.context import current_run, scope

if TYPE_CHECKING:
    from worker_sdk.run import Run
    from worker_sdk.sync_run import SyncRun

_FEW_TASKS = 64

relays: set[tuple[str, str]] = set()
"""The module and function of each place where an agent framework waits on a queue that only its own tasks fill.

Any other queue may be filled from outside the run, and keeps it awake. A framework's adapter adds its places.
"""


@dataclass
class Survey:
    activity: Activity = Activity.PARKED
    timers: list[Timer] = field(default_factory=list)
    calling: list[Task] = field(default_factory=list)
    running: list[object] = field(default_factory=list)
    locked: list[object] = field(default_factory=list)
    awaits_work: bool = False
    """The handler itself waits for something that is running. It is not only a task in the background."""
    bystanders: list[Task] = field(default_factory=list)
    """Tasks that no branch awaits, and that show no way to reach the run, such as a library's keep-alive."""


class Branches:
    def __init__(self) -> None:
        root = asyncio.current_task()
        assert root is not None
        self.root = root
        self.threads: Threads | None = None
        self.run: Run | SyncRun | None = None
        self.on_change: Callable[[], None] | None = None
        self.outer_timeouts: list[object] = []  # Those around a guard. They are its caller's, and not replayed.
        self.began_at = root.get_loop().time()
        # Each task has the latest call that it, or a task below it, was told of. A new task starts with its parent's.
        self._live: dict[Task, Call | None] = {root: None}
        self._parents: MutableMapping[Task, Task] = {}
        self._gathered: tuple[object, frozenset[Task]] | None = None
        self._restless: tuple[Task, ...] = ()
        _watch_task_creation(root.get_loop())

    def add(self, task: Task, parent: Task | None) -> None:
        if task in self._live or self.run is None:
            return
        self._live[task] = None if parent is None else self._live.get(parent)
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
        self.run = self.on_change = self._gathered = None

    def note_told(self, task: Task, call: Call) -> None:
        """A plain handler makes each call in a task of its own, so its root task stands for all of its threads."""
        for one in self.lineage(task) if self.threads is None else (self.root,):
            if one in self._live:
                self._live[one] = call

    def last_told(self, task: Task | None) -> Call | None:
        return self._live.get(task if self.threads is None and task in self._live else self.root)

    def is_alone(self, task: Task) -> bool:
        """Is this the handler's one line of control?"""
        if self.threads is None:
            return task is self.root and len(self._live) == 1
        return len(self._live) == 2 and self.threads.is_alone(task)

    def lineage(self, task: Task | None) -> Iterator[Task]:
        while task is not None:
            yield task
            task = self._parents.get(task)

    def timers_around(self, task: Task) -> list[Timer]:
        """Innermost first."""
        return [timer for ancestor in self.lineage(task) if not ancestor.done() for timer in self._timers(ancestor)]

    def _timers(self, task: Task) -> list[Timer]:
        return [timer for timer in frames.timers(task) if timer.identity not in self.outer_timeouts]

    # Whether the handler has finished reacting.

    def about_to_run(self, last_told: Task | None) -> list[Task]:
        """In a large fan-out, looking at every task after every answer would take quadratic time."""
        watched = self._live if len(self._live) <= _FEW_TASKS else self.lineage(last_told)
        awake = (task for task in watched if not task.done() and frames.waiter(task) is None)
        return [task for task in awake if task not in self._restless]

    def stop_waiting_for(self, restless: list[Task]) -> None:
        self._restless += tuple(restless)

    # Whether it can go on.

    def survey(self, calling: Container[Task], start: Task | None = None) -> Survey:
        """Of the whole handler, or of what `start` waits for. The tasks in `calling` are inside durable calls."""
        survey, visited = Survey(), set[Task]()
        if start is not None:
            self._visit(start, calling, survey, visited)
            return survey
        if self.threads is None:
            relaying = {task for task in self._live if self._is_relaying(task)} if relays else set()
            # Any task of the handler's may be the one that a relay waits for.
            for task in self._live if relaying else (self.root,):
                self._visit(task, calling, survey, visited, relaying)
        else:
            visited.add(self.root)
            for thread, activity in self.threads.outside_calls(self.run):
                _note(survey, thread, activity)
        survey.awaits_work = survey.activity is Activity.RUNNING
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

    def _is_relaying(self, task: Task) -> bool:
        """A task that is nothing but a wait, such as `create_task(event.wait())`, is judged by its parent's place."""
        if task.done() or frames.awaited_tasks(task) is not Activity.LOCKED:
            return False
        parent = self._parents.get(task)
        return (frames.own_place(task) or (parent and frames.own_place(parent))) in relays

    def _visit(
        self, first: Task, calling: Container[Task], survey: Survey, visited: set[Task], relaying: Container[Task] = ()
    ) -> None:
        unvisited = [first]
        while unvisited:
            if (task := unvisited.pop()) in visited or task.done():
                continue
            visited.add(task)
            if timers := [timer for timer in self._timers(task) if not timer.has_expired()]:
                survey.timers += timers
                _note(survey, task, Activity.TIMED)
            if task in calling and frames.waiter(task) is not None:
                survey.calling.append(task)
                continue
            if task in relaying:
                continue
            awaited = frames.awaited_tasks(task)
            if isinstance(awaited, Activity):
                _note(survey, task, awaited)
            elif all(other.done() for other in awaited):
                _note(survey, task, Activity.RUNNING)  # A callback is about to wake it.
            else:
                unvisited += awaited

    def awaited_by(self, task: Task) -> Container[Task]:
        """A gather's tasks never change, so one look serves all the thousands that a failure may cancel."""
        waiter = frames.waiter(task)
        if self._gathered is not None and self._gathered[0] is waiter:
            return self._gathered[1]
        awaited = frames.awaited_tasks(task)
        tasks = frozenset(() if isinstance(awaited, Activity) else awaited)
        if len(tasks) > _FEW_TASKS and frames.is_gather(waiter):
            self._gathered = (waiter, tasks)
        return tasks

    def few_tasks(self) -> list[Task]:
        """All that live, unless there are too many to look at after every answer."""
        return [task for task in self._live if not task.done()] if len(self._live) <= _FEW_TASKS else []

    def waits_for_a_shared_lock(self, survey: Survey) -> bool:
        """A lock that no branch holds is for another run to release."""
        tasks = (task for task in survey.locked if isinstance(task, asyncio.Task))
        wanted = {id(lock) for lock in map(frames.wanted_lock, tasks) if lock is not None}
        held = (
            manager
            for task in self._live
            for manager in frames.context_managers(task)
            if manager is not frames.wanted_lock(task)  # A block that is being entered shows among them too.
        )
        return bool(wanted) and bool(wanted - set(map(id, held)))


def would_cancel_a_call(task: Task, calling: Container[Task]) -> bool:
    if task in calling:
        return True
    awaited = [] if task.done() else frames.awaited_tasks(task, by_cancellation=True)
    return not isinstance(awaited, Activity) and any(would_cancel_a_call(other, calling) for other in awaited)


def _note(survey: Survey, branch: object, activity: Activity) -> None:
    survey.activity = max(survey.activity, activity)
    if activity is Activity.RUNNING:
        survey.running.append(branch)
    elif activity is Activity.LOCKED:
        survey.locked.append(branch)


class _TaskFactory:
    """Tells a handler's `Branches` of each task that the handler creates. The loop's own factory still makes it."""

    def __init__(self, inner: Callable[..., Any] | None) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, Any], **options: Any) -> Task:
        context = options.get("context")
        here = scope.get() if context is None else context.get(scope)
        if here is not None and asyncio.iscoroutine(coroutine):
            coroutine = Contained(coroutine, here.run)
        if self._inner is None:
            task = asyncio.Task(coroutine, loop=loop, **options)
        else:
            task = self._inner(loop, coroutine, **options)
        if here is not None and here.branches is not None:
            here.branches.add(task, asyncio.current_task(loop))
        return task


def _watch_task_creation(loop: asyncio.AbstractEventLoop) -> None:
    if not isinstance(factory := loop.get_task_factory(), _TaskFactory):
        loop.set_task_factory(_TaskFactory(factory))  # type: ignore[arg-type]
