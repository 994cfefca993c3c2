"""Runs past boundaries that never ran. A backfill is decided boundary by boundary, so it may span commits."""

from bisect import bisect_left, bisect_right
from itertools import islice
from typing import NamedTuple

from authority.clock.units import Utc, stamp
from authority.core.model import limits
from authority.core.model.cursor import Cursor
from authority.core.model.definition import instant, timetable
from authority.core.model.ids import recurring_run_id
from authority.core.model.run import Run
from authority.core.model.schedule import Schedule
from authority.core.runs import lifecycle
from authority.core.schedules import control, cursors, skips
from authority.core.storage.transaction import Transaction
from authority.timetable.boundaries import Span, each
from worker_sdk.errors import Conflict, InvalidRequest
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types


class Plan(NamedTuple):
    task_id: str
    position: Utc  # The cursor's, when the plan was made.
    boundaries: list[Utc]


def plan(tx: Transaction, request: api.BackfillScheduleRequest) -> Plan:
    _, cursor = _recurring(tx, request)
    if not 0 <= request.start_us <= request.end_us:
        raise InvalidRequest("a backfill must start in 1970 or later, and not after it ends")
    after = Utc(request.start_us) - 1
    until = min(Utc(request.end_us), tx.now.need_trust().earliest)
    span = cursor.timetable.span(after, until) if after < until else None
    if span is None:
        return Plan(cursor.id, cursor.position, [])
    limits.check_count(span.size, limits.BACKFILL_RUNS, "boundaries in one backfill")
    _check_remembered(cursor, span.first, span.last)
    if cursor.next is not None and span.first > cursor.next:
        raise Conflict(
            f"the schedule still owes its boundaries from {stamp(cursor.next)}. Start the backfill there, "
            "or let the schedule settle them first"
        )
    return Plan(cursor.id, cursor.position, list(islice(each(cursor.timetable, after), span.size)))


def leave_out_coalesced(planned: Plan, run: types.Run) -> None:
    """Take out of the plan the boundaries that this run stands for. It may have been made from another timetable."""
    span = Span(Utc(run.span.first_us), Utc(run.span.last_us), run.span.count)
    within = slice(bisect_left(planned.boundaries, span.first), bisect_right(planned.boundaries, span.last))
    candidates = planned.boundaries[within]
    if not candidates:
        return
    start_at = instant(run.definition.start_at)
    of_run = timetable(run.definition, span.first if start_at is None else start_at)
    if of_run.span(span.first - 1, span.last) == span:
        planned.boundaries[within] = [boundary for boundary in candidates if of_run.next(boundary - 1) != boundary]
    else:
        del planned.boundaries[within]  # The zone's rules have changed since, so any of them may have run.


def check_room(tx: Transaction, request: api.BackfillScheduleRequest, planned: Plan) -> None:
    """Refuse the whole backfill, unless the namespace has room for every run that it would make."""
    schedule, _ = _recurring(tx, request)
    run_ids = [recurring_run_id(planned.task_id, boundary, boundary) for boundary in planned.boundaries]
    tx.prefetch(run_ids=run_ids)
    if new_runs := sum(_needs_to_run(tx.find_run(id)) for id in run_ids):
        state = tx.state
        others = new_runs - 1
        size_bytes = state.pending_bytes + others * schedule.definition.size_bytes
        tx.refuse_if(state.work_refusal or state.quota.work_refusal(state.pending_runs + others, size_bytes))


def fill(tx: Transaction, request: api.BackfillScheduleRequest, planned: Plan, boundary: Utc) -> str | None:
    """Returns the run's id, unless the boundary has run. The caller has left out those that a coalesced run covers."""
    run = tx.find_run(recurring_run_id(planned.task_id, boundary, boundary))
    if run is not None and tx.receipts.is_repeat(run, request.call_id):
        return run.id
    if not _needs_to_run(run):
        return None
    schedule, cursor = _recurring(tx, request)
    if cursor.id != planned.task_id:
        raise Conflict(f"the schedule {schedule.id!r} was given another task_id during the backfill")
    tx.now.need_trust()
    _check_remembered(cursor, boundary, boundary)
    if boundary > planned.position and boundary != cursor.next:
        return None  # The schedule has dealt with it since the plan was made.
    tx.refuse_if(tx.state.work_refusal)
    _keep_to_one_version(tx, schedule, request.call_id)
    if run is None:
        run = cursors.run_for(tx, cursor, schedule.definition, Span(boundary, boundary, 1))
    else:
        lifecycle.reopen(tx, run)
        run.definition = schedule.definition
        run.shared_with = cursors.sharers(cursor, schedule.definition)
        run.accepted = tx.state.next_accepted()
    run.not_before = tx.now.mark  # Its window opens now, or it would expire at once.
    tx.receipts.note_call(run, request.call_id)
    tx.save_run(run)
    if boundary > planned.position:
        cursor.position = boundary
        skips.save_or_finish(tx, cursor)
    return run.id


def _keep_to_one_version(tx: Transaction, schedule: Schedule, call_id: str) -> None:
    """A call that is sent again may finish its work. After a replace, though, it could do that work a second time."""
    any_version = "backfilled"
    this_version = f"backfilled version {schedule.definition.version}"
    if not tx.receipts.has_outcome(schedule, call_id, any_version):
        tx.receipts.note_outcome(schedule, call_id, any_version)
        tx.receipts.note_outcome(schedule, call_id, this_version)
    elif not tx.receipts.has_outcome(schedule, call_id, this_version):
        raise Conflict(f"the schedule {schedule.id!r} has been replaced since this backfill made its first run")


def look_ahead(tx: Transaction, planned: Plan, boundary: Utc) -> None:
    tx.prefetch(run_ids=[recurring_run_id(planned.task_id, boundary, boundary)])


def _needs_to_run(run: Run | None) -> bool:
    return run is None or (run.state.finished and not run.attempt)


def _check_remembered(cursor: Cursor, first: Utc, last: Utc) -> None:
    if cursor.zone_change is not None and first <= cursor.zone_change.position:
        raise Conflict(
            f"up to {stamp(cursor.zone_change.position)} the schedule had another zone, so its runs had other times. "
            "Start the backfill after that"
        )
    if (pruned := cursor.pruned_runs) and first <= pruned.last and pruned.first <= last:
        raise Conflict(
            f"runs from {stamp(pruned.first)} to {stamp(pruned.last)} have been pruned, so nobody can tell "
            "which of those boundaries ran. Leave that range out"
        )


def _recurring(tx: Transaction, request: api.BackfillScheduleRequest) -> tuple[Schedule, Cursor]:
    schedule = tx.schedule(request.id)
    control.check_version(schedule, request.if_version)
    if not schedule.definition.recurs:
        raise InvalidRequest(f"the schedule {schedule.id!r} runs once, so it has nothing to backfill")
    control.check_live(schedule)
    control.check_makes_own_runs(schedule)
    return schedule, tx.state.cursors[schedule.definition.task_id]
