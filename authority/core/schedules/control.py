"""What an operator does to a schedule. Each function that returns a bool says whether it changed anything."""

from authority.core.model.ids import minted_id
from authority.core.model.run import SKIPPED, Run
from authority.core.model.schedule import Schedule
from authority.core.runs import control, lifecycle
from authority.core.schedules import cursors, ownership, skips
from authority.core.storage.buffer import BatchFull
from authority.core.storage.transaction import Transaction
from worker_sdk.enums import Overlap, ScheduleState
from worker_sdk.errors import Conflict, InvalidRequest
from worker_sdk.wire import authority_pb2 as api


def change(tx: Transaction, schedule: Schedule, request: api.ChangeSchedule) -> bool:
    if tx.receipts.is_repeat(schedule, request.call_id):
        return True
    if tx.receipts.changed_nothing(schedule, request.call_id):
        return False
    check_version(schedule, request.if_version)
    changed = _apply(tx, schedule, request)
    if not changed:
        tx.receipts.note_no_change(schedule, request.call_id)
    return changed


def _apply(tx: Transaction, schedule: Schedule, request: api.ChangeSchedule) -> bool:
    match request.change:
        case api.ChangeSchedule.CHANGE_CANCEL:
            return _cancel(tx, schedule, request.call_id)
        case api.ChangeSchedule.CHANGE_PAUSE:
            return _switch(tx, schedule, ScheduleState.PAUSED, request.call_id)
        case api.ChangeSchedule.CHANGE_RESUME:
            return _switch(tx, schedule, ScheduleState.ACTIVE, request.call_id)
        case api.ChangeSchedule.CHANGE_RESUME_SKIPPING:
            return _resume_skipping(tx, schedule, request.call_id)
    raise InvalidRequest("the change is not one of cancel, pause and resume")


def check_version(schedule: Schedule, seen: int) -> None:
    if seen and seen != schedule.definition.version:
        raise Conflict(f"the schedule {schedule.id!r} has been replaced since you looked at it")


def check_live(schedule: Schedule) -> None:
    if not schedule.state.live:
        raise Conflict(f"the schedule {schedule.id!r} is {schedule.state}")


def check_makes_own_runs(schedule: Schedule) -> None:
    if schedule.definition.guarded:
        raise Conflict(f"the schedule {schedule.id!r} is a guard's. Only its own scheduler can start a run")


def _cancel(tx: Transaction, schedule: Schedule, call_id: str) -> bool:
    """An attempt in flight may finish, so that a handler can cancel its own schedule."""
    runs = ownership.runs_only_for(tx, schedule)
    # With no boundary left a schedule is FINISHED, but its last run may not be. Nor may one that was retried.
    if not (schedule.state.live or runs):
        return False
    # The last run is stopped in the schedule's own batch, so that a rerun of this command still finds one.
    runs.sort(key=lambda run: run.id == schedule.run_id)
    for run in runs[:-1]:
        control.stop(tx, run)
        if tx.is_full():
            raise BatchFull
    ownership.leave(tx, schedule)
    if runs:
        control.stop(tx, runs[-1])
    schedule.state = ScheduleState.CANCELLED
    tx.receipts.note_call(schedule, call_id)
    tx.save_schedule(schedule)
    return True


def _switch(tx: Transaction, schedule: Schedule, state: ScheduleState, call_id: str) -> bool:
    check_live(schedule)
    if schedule.state is state:
        return False
    schedule.state = state
    tx.receipts.note_call(schedule, call_id)
    tx.save_schedule(schedule)
    if schedule.run_id:
        tx.save_run(tx.state.runs[schedule.run_id])
    else:
        tx.save_cursor(tx.state.cursors[schedule.definition.task_id])
    return True


def _resume_skipping(tx: Transaction, schedule: Schedule, call_id: str) -> bool:
    tx.now.need_trust()
    cursor = None if schedule.run_id else tx.state.cursors.get(schedule.definition.task_id)
    was_still = cursor is not None and cursor.newest_active is None
    changed = _switch(tx, schedule, ScheduleState.ACTIVE, call_id)
    if cursor is None or not (was_still or tx.dispatch_held):
        return changed
    # While dispatch is held, an active schedule skips too: the store may have forgotten that its boundaries ran.
    why = "its schedule was paused" if was_still else "it was overdue while dispatch was held"
    skips.skip_until_now(tx, cursor, cursor.position, why)
    if not changed:
        tx.receipts.note_call(schedule, call_id)
        tx.save_schedule(schedule)
    return True


def trigger(tx: Transaction, request: api.TriggerScheduleRequest) -> Run:
    """One extra run now; or, for a one-time schedule, its run now instead of later."""
    schedule = tx.schedule(request.id)
    definition = schedule.definition
    run_id = schedule.run_id or f"{definition.task_id}:trigger-{minted_id(request.call_id)[-12:]}"
    run = tx.find_run(run_id)
    if run is not None and tx.receipts.is_repeat(run, request.call_id):
        return run
    if tx.receipts.is_repeat(schedule, request.call_id):
        raise Conflict(f"this call has already triggered the schedule {schedule.id!r}, which has since changed")
    check_version(schedule, request.if_version)
    check_live(schedule)
    check_makes_own_runs(schedule)
    if run is None:
        tx.refuse_if(tx.state.work_refusal)
        run = lifecycle.new(tx, run_id, definition, None)
        run.shared_with = cursors.sharers(tx.state.cursors[definition.task_id], definition)
    elif run.attempt or not schedule.run_id:
        raise Conflict(f"the run {run.id!r} has already started")
    else:
        run.accepted = tx.state.next_accepted()
        lifecycle.set_due(tx, run, None)
        schedule.state = ScheduleState.ACTIVE
    tx.receipts.note_call(schedule, request.call_id)  # After a replace, the schedule may lead to another run.
    tx.save_schedule(schedule)
    run.not_before = run.scheduled_at  # Now means now, so there is no jitter.
    tx.receipts.note_call(run, request.call_id)
    in_flight = next(iter(tx.state.started_runs_of(definition.task_id)), None)
    if in_flight is not None and definition.recurs and definition.policy.overlap is Overlap.SKIP:
        lifecycle.conclude(tx, run, SKIPPED, f"the run {in_flight.id} was in flight, and overlap is skip")
    else:
        tx.save_run(run)
    return run
