"""What an operator does to a schedule or a run. Each returns whether it changed anything."""

from authority.clock.gate import gate
from authority.clock.units import Utc
from authority.core import attempts, pins, runs, tasks
from authority.core.batch import Batch, BatchFull
from authority.core.intake import minted
from authority.core.model import Run, Schedule
from worker_sdk.enums import Overlap, RunState, ScheduleState, Verdict
from worker_sdk.errors import Conflict, InvalidRequest
from worker_sdk.wire import authority_pb2 as api


def change_schedule(batch: Batch, schedule: Schedule, request: api.ChangeSchedule) -> bool:
    if request.call_id in schedule.calls:
        return True
    match request.change:
        case api.ChangeSchedule.CHANGE_CANCEL:
            return _cancel_schedule(batch, schedule, request.call_id)
        case api.ChangeSchedule.CHANGE_PAUSE:
            return _switch(batch, schedule, ScheduleState.PAUSED, request.call_id)
        case api.ChangeSchedule.CHANGE_RESUME:
            return _switch(batch, schedule, ScheduleState.ACTIVE, request.call_id)
        case api.ChangeSchedule.CHANGE_RESUME_SKIPPING:
            batch.now.need_trust()
            task = None if schedule.run_id else batch.state.tasks.get(schedule.definition.task_id)
            was_still = task is not None and task.speaker is None
            changed = _switch(batch, schedule, ScheduleState.ACTIVE, request.call_id)
            if task is not None and was_still:
                tasks.drop(batch, task, task.cursor, "its schedule was paused")
            return changed
    raise InvalidRequest("the change is not one of cancel, pause and resume")


def _cancel_schedule(batch: Batch, schedule: Schedule, call_id: str) -> bool:
    """An attempt in flight may finish, so that a handler can cancel its own schedule."""
    unfinished = [run for run in batch.state.runs_of(schedule.id) if not run.cancelled]
    # With no boundary left it is FINISHED, but its last run may not be.
    if not (schedule.state.live or (schedule.state is ScheduleState.FINISHED and unfinished)):
        return False
    for run in unfinished:
        if run.id != schedule.run_id:
            if batch.fullness >= 1:
                raise BatchFull
            _stop(batch, run)
    schedule.state = ScheduleState.CANCELLED
    schedule.remember(call_id)
    batch.save_schedule(schedule)
    _leave_task(batch, schedule)
    if (own := batch.state.runs.by_id.get(schedule.run_id)) and not batch.state.owners(own):
        _stop(batch, own)
    return True


def detach(batch: Batch, schedule: Schedule) -> None:
    """Undo a schedule that is about to be replaced. A run that has started goes on."""
    _leave_task(batch, schedule)
    run = batch.state.runs.by_id.get(schedule.run_id)
    schedule.run_id = ""
    if run is not None and not run.attempt and not batch.state.owners(run):
        _stop(batch, run)


def _leave_task(batch: Batch, schedule: Schedule) -> None:
    task = batch.state.tasks.get(schedule.definition.task_id)
    if task is not None and schedule in task.schedules:
        task.schedules = tuple(other for other in task.schedules if other is not schedule)
        tasks.save(batch, task)


def _switch(batch: Batch, schedule: Schedule, state: ScheduleState, call_id: str) -> bool:
    check_live(schedule)
    if schedule.state is state:
        return False
    schedule.state = state
    schedule.remember(call_id)
    batch.save_schedule(schedule)
    if schedule.run_id:
        runs.arm(batch, batch.state.runs.by_id[schedule.run_id])
    else:
        tasks.arm(batch.state, batch.state.tasks[schedule.definition.task_id])
    return True


def check_live(schedule: Schedule) -> None:
    if not schedule.state.live:
        raise Conflict(f"the schedule {schedule.id!r} is {schedule.state}")


def trigger(batch: Batch, request: api.TriggerScheduleRequest) -> Run:
    """One extra run now; or, for a one-time schedule, its run now instead of later."""
    schedule = batch.schedule(request.id)
    definition = schedule.definition
    run_id = schedule.run_id or f"{definition.task_id}:trigger-{minted(request.call_id)[-12:]}"
    run = batch.find_run(run_id)
    if run is not None and request.call_id in run.calls:
        return run
    check_live(schedule)
    if run is None:
        batch.state.check_room()
        run = runs.new(batch, run_id, definition, None)
    elif run.attempt:
        raise Conflict(f"the run {run.id!r} has already started")
    else:
        runs.date(batch, run, None)
        schedule.state = ScheduleState.ACTIVE
    run.not_before = run.scheduled_at  # Now means now: no jitter.
    run.remember(request.call_id)
    holder = batch.state.queues.holders.get(run.fence_key)
    overlaps = holder is not None and holder is not run and holder.definition.task_id == definition.task_id
    if holder and overlaps and definition.policy.overlap is Overlap.SKIP:
        runs.conclude(batch, run, RunState.SKIPPED, f"the run {holder.id} was in flight, and overlap is skip")
    elif schedule.run_id:
        batch.save_run(run)
        batch.save_schedule(schedule)
        runs.arm(batch, run)
    else:
        runs.save(batch, run)
    return run


def change_run(batch: Batch, run: Run, request: api.ChangeRun) -> bool:
    if request.call_id in run.calls:
        return True
    if request.change == api.ChangeRun.CHANGE_CANCEL:
        if run.state.finished or (run.cancelled and (run.revoked or run.lease is None)):
            return False
        run.remember(request.call_id)
        _stop(batch, run)
        if run.lease is not None:
            attempts.revoke(batch, run, "the run was cancelled")
    elif request.change == api.ChangeRun.CHANGE_RETRY:
        _check_retriable(batch, run)
        if request.from_step:
            pins.forget(batch, run, request.from_step)
        run.remember(request.call_id)
        runs.reopen(run)
        runs.save(batch, run)
    else:
        raise InvalidRequest("the change is not one of cancel and retry")
    return True


def _stop(batch: Batch, run: Run) -> None:
    """No further attempt starts."""
    run.cancelled = True
    if run.lease is None:
        runs.conclude(batch, run, RunState.CANCELLED, "it was cancelled")
    else:
        batch.save_run(run)


def _check_retriable(batch: Batch, run: Run) -> None:
    if run.state not in (RunState.FAILED, RunState.CANCELLED) and run.hold is None:
        hint = (
            "resolve its effect instead"
            if run.state is RunState.IN_DOUBT
            else "only a failed, cancelled or held one can be retried"
        )
        raise Conflict(f"the run {run.id!r} is {run.state}: {hint}")
    if gate(batch.now, Utc(0), run.deadline) is Verdict.EXPIRED:
        raise Conflict(f"the run {run.id!r} is past its deadline, so a retry could not start")
