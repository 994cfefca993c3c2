"""Runs past boundaries that never ran. It is decided boundary by boundary, so it may span commits."""

from itertools import islice
from typing import NamedTuple

from authority.clock.units import Utc, stamp
from authority.core import control, cursors, limits, runs, tasks
from authority.core.batch import Batch
from authority.core.model import Schedule, Task, recurring_run_id
from authority.timetable.boundaries import Span, each
from worker_sdk.errors import Conflict, InvalidRequest
from worker_sdk.wire import authority_pb2 as api


class Plan(NamedTuple):
    task_id: str
    cursor: Utc
    boundaries: list[Utc]


def plan(batch: Batch, request: api.BackfillScheduleRequest) -> Plan:
    _, task = _recurring(batch, request.id)
    if not 0 <= request.start_us <= request.end_us:
        raise InvalidRequest("a backfill must start in 1970 or later, and not after it ends")
    after, until = Utc(request.start_us) - 1, min(Utc(request.end_us), batch.now.need_trust().earliest)
    span = task.timetable.span(after, until)
    if span is None:
        return Plan(task.id, task.cursor, [])
    limits.check_count(span.size, limits.BACKFILL_RUNS, "boundaries in one backfill")
    batch.state.check_room()
    _check_remembered(task, span.first, span.last)
    if task.next is not None and span.first > task.next:
        raise Conflict(
            f"the schedule still owes its boundaries from {stamp(task.next)}. Start the backfill there, "
            "or let the schedule settle them first"
        )
    return Plan(task.id, task.cursor, list(islice(each(task.timetable, after), span.size)))


def fill(batch: Batch, request: api.BackfillScheduleRequest, planned: Plan, boundary: Utc) -> str | None:
    """Returns the run's id, unless the boundary has run. The caller has left out coalesced ones."""
    run = batch.find_run(recurring_run_id(planned.task_id, boundary, boundary))
    if run is not None and request.call_id in run.calls:
        return run.id
    if run is not None and (run.attempt or not run.state.finished):
        return None
    schedule, task = _recurring(batch, request.id)
    batch.now.need_trust()
    _check_remembered(task, boundary, boundary)
    if boundary > planned.cursor:
        if boundary != task.next:
            return None  # The schedule has settled it since the plan was made.
        task.cursor = boundary
        tasks.save(batch, task)
    if run is None:
        run = cursors.run_for(batch, task.id, schedule.definition, Span(boundary, boundary, 1))
    else:
        runs.reopen(run)
        run.definition, run.accepted = schedule.definition, batch.state.next_accepted()
    run.not_before, run.undated = batch.now.mark, False  # Its window opens now, or it would expire at once.
    run.remember(request.call_id)
    runs.save(batch, run)
    return run.id


def _check_remembered(task: Task, first: Utc, last: Utc) -> None:
    if (forgotten := task.forgotten) and first <= forgotten.last and forgotten.first <= last:
        raise Conflict(
            f"runs from {stamp(forgotten.first)} to {stamp(forgotten.last)} have been pruned, so nobody can tell "
            "which of those boundaries ran. Leave that range out"
        )


def _recurring(batch: Batch, schedule_id: str) -> tuple[Schedule, Task]:
    schedule = batch.schedule(schedule_id)
    if not schedule.definition.recurs:
        raise InvalidRequest(f"the schedule {schedule_id!r} runs once, so it has nothing to backfill")
    control.check_live(schedule)
    return schedule, batch.state.tasks[schedule.definition.task_id]
