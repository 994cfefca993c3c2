"""Keeps a task's timer, and its schedules' state, in step with its cursor."""

from authority.clock.units import Utc
from authority.core.batch import Batch
from authority.core.model import Drop, Task
from authority.core.state import State
from worker_sdk.enums import ScheduleState

_DROPS_KEPT = 100


def arm(state: State, task: Task) -> None:
    state.queues.leave(task)
    state.timers.discard(task)
    # Never stored, so that it follows the rules of today's tz database.
    task.next = task.timetable.next(task.cursor)
    if task.next is not None and task.speaker is not None:
        state.set_timer(task, task.due_at(task.next))


def save(batch: Batch, task: Task) -> None:
    arm(batch.state, task)
    if task.next is None:
        for schedule in task.schedules:
            schedule.state = ScheduleState.FINISHED
            batch.save_schedule(schedule)
        task.schedules = ()
    batch.save_task(task)
    for schedule in task.schedules:
        batch.state.list_schedule(schedule)


def drop(batch: Batch, task: Task, after: Utc, why: str) -> None:
    """Have the boundaries from `after` until now skipped. The cursor moves later, on a trusted clock."""
    after, until = max(after, task.cursor), batch.now.mark
    if task.timetable.span(after, until) is None:
        return
    drops = [earlier for earlier in task.drops if earlier.after < after]
    if drops and task.timetable.span(drops[-1].until, after) is None:
        after = drops.pop().after
    # Past the limit, boundaries count as missed instead: they are kept, not lost.
    task.drops = (*drops, Drop(after, until, why))[:_DROPS_KEPT]
    save(batch, task)
