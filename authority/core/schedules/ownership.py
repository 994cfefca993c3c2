"""Which runs are a schedule's own. Schedules with one task id share their runs, and none may stop another's."""

from authority.core.model import limits
from authority.core.model.definition import Definition
from authority.core.model.run import Run
from authority.core.model.schedule import Schedule
from authority.core.runs import control
from authority.core.schedules.skips import save_or_finish
from authority.core.storage.transaction import Transaction
from worker_sdk.enums import ScheduleState
from worker_sdk.errors import Conflict


def check_can_share(definition: Definition, others: list[Schedule]) -> None:
    for other in others:
        if disagreements := definition.disagreements(other.definition):
            raise Conflict(
                f"the schedule {other.id!r} has the task_id {definition.task_id!r} too, with another "
                f"{', '.join(disagreements)}. To change what they share, cancel one of them first"
            )
    limits.check_count(len(others) + 1, limits.SCHEDULES_PER_TASK, "schedules with one task_id")


def other_schedules(tx: Transaction, task_id: str, besides: Schedule | None) -> list[Schedule]:
    """The live schedules of a task."""
    schedules = [schedule for run in tx.find_task_runs(task_id) for schedule in run.schedules]
    if (cursor := tx.state.cursors.get(task_id)) is not None:
        schedules += cursor.schedules
    return [schedule for schedule in schedules if schedule is not besides]


def runs_only_for(tx: Transaction, schedule: Schedule) -> list[Run]:
    """The unfinished runs that no other schedule wants, and that would still start an attempt."""
    task_ids = dict.fromkeys((schedule.definition.task_id, *schedule.former_task_ids))
    runs = [run for task_id in task_ids for run in tx.find_task_runs(task_id)]
    return [run for run in runs if not run.cancelled and _is_only_for(tx, run, schedule)]


def _is_only_for(tx: Transaction, run: Run, schedule: Schedule) -> bool:
    task_id = run.definition.task_id
    cursor = tx.state.cursors.get(task_id) if run.definition.recurs else None
    live = cursor.schedules if cursor else run.schedules
    is_named = schedule.id in run.schedule_ids
    # A cancelled schedule leaves its runs to any that has joined it. One that finished, or moved, keeps them.
    has_left = schedule not in live and schedule.state is not ScheduleState.CANCELLED
    keeps_its_runs = is_named and run.definition.recurs and has_left
    if not keeps_its_runs and any(other is not schedule for other in live):
        return False
    for id in run.schedule_ids:
        other = None if id == schedule.id else tx.find_schedule(id)
        if other is None or other.state is ScheduleState.CANCELLED:
            continue
        # A schedule that has moved to another task leaves its runs to those that it shared them with.
        if other.definition.task_id == task_id or not is_named:
            return False
    return is_named or schedule in live


def leave(tx: Transaction, schedule: Schedule) -> Run | None:
    """Take a schedule away from its cursor or its run. Returns the run, if it had an unfinished one."""
    cursor = tx.state.cursors.get(schedule.definition.task_id)
    if cursor is not None and schedule in cursor.schedules:
        cursor.schedules = tuple(other for other in cursor.schedules if other is not schedule)
        save_or_finish(tx, cursor)
    run = tx.state.runs.get(schedule.run_id)
    if run is None or schedule not in run.schedules:
        return None
    run.schedules = tuple(other for other in run.schedules if other is not schedule)
    follow_first_schedule(run)
    tx.save_run(run)
    return run


def leave_for_replacement(tx: Transaction, schedule: Schedule, new_task_id: str) -> None:
    """The schedule is about to get another run or cursor. A run that has started goes on."""
    old_task_id = schedule.definition.task_id
    run = leave(tx, schedule)
    if run is not None and run.schedules:
        run.shared_with = tuple(id for id in run.shared_with if id != schedule.id)
        tx.save_run(run)
    elif run is not None and not run.attempt:
        control.stop(tx, run)
    elif run is not None and run.lease is not None:
        run.lease.superseded = True
    schedule.run_id = ""
    if old_task_id != new_task_id and any(schedule.id in run.schedule_ids for run in tx.state.runs_of(old_task_id)):
        schedule.add_former_task(old_task_id)


def follow_first_schedule(run: Run) -> None:
    """Until a one-time run starts, its payload and labels are those of the first of its live schedules."""
    if run.attempt or not run.schedules:
        return
    ids = run.schedule_ids
    first = min(run.schedules, key=lambda schedule: ids.index(schedule.id))
    run.definition = first.definition
    run.shared_with = tuple(id for id in ids if id != first.id)
