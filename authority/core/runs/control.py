"""What an operator does to a run. Each function that returns a bool says whether it changed anything."""

from authority.clock.gate import gate
from authority.clock.units import Utc
from authority.core.model.run import CANCELLED, FAILED, IN_DOUBT, Run
from authority.core.runs import attempts, lifecycle, pins
from authority.core.storage.buffer import BatchFull
from authority.core.storage.transaction import Transaction
from authority.core.workflows import family
from worker_sdk.enums import Verdict
from worker_sdk.errors import Conflict, InvalidRequest
from worker_sdk.wire import authority_pb2 as api


def change(tx: Transaction, run: Run, request: api.ChangeRun) -> bool:
    if tx.receipts.is_repeat(run, request.call_id):
        return True
    if tx.receipts.changed_nothing(run, request.call_id):
        return False
    check_revision(run, request.if_revision)
    match request.change:
        case api.ChangeRun.CHANGE_CANCEL:
            return _cancel(tx, run, request.call_id)
        case api.ChangeRun.CHANGE_RETRY:
            _retry(tx, run, request)
            return True
    raise InvalidRequest("the change is not one of cancel and retry")


def check_revision(run: Run, seen: str) -> None:
    if seen and seen != run.revision:
        raise Conflict(f"the run {run.id!r} has changed since you looked at it, and is now {run.state}")


def _cancel(tx: Transaction, run: Run, call_id: str) -> bool:
    if run.state is FAILED and run.definition.guarded and not run.cancelled:
        lifecycle.reopen(tx, run)  # Otherwise its next trigger would take it over.
    if run.state.finished or (run.cancelled and (run.revoked or run.lease is None)):
        tx.receipts.note_no_change(run, call_id)
        return False
    tx.receipts.note_call(run, call_id)
    stop_at_once(tx, run)
    return True


def stop_at_once(tx: Transaction, run: Run, because: str = "") -> None:
    """Like `stop`, but an attempt in flight is stopped too."""
    stop(tx, run, because)
    if run.lease is not None:
        attempts.revoke(tx, run, "the run was cancelled")
        family.note_parent_ended(tx.state, run)


def stop(tx: Transaction, run: Run, because: str = "") -> None:
    """Let no further attempt start. One that is in flight may finish."""
    run.cancelled = True
    if run.lease is None:
        lifecycle.conclude(tx, run, CANCELLED, "it was cancelled" + (because and f", because {because}"))
    else:
        tx.save_run(run)


def _retry(tx: Transaction, run: Run, request: api.ChangeRun) -> None:
    if run.state not in (FAILED, CANCELLED) and run.hold is None:
        is_in_doubt = run.state is IN_DOUBT
        hint = "resolve its effect instead" if is_in_doubt else "only a failed, cancelled or held one can be retried"
        raise Conflict(f"the run {run.id!r} is {run.state}: {hint}")
    if gate(tx.now, Utc(0), run.deadline) is Verdict.EXPIRED:
        raise Conflict(f"the run {run.id!r} is past its deadline, so a retry could not start")
    if run.state.finished:
        tx.refuse_if(tx.state.work_refusal)
    if run.parent is not None:
        tx.find_run(run.parent.id)  # The parent may be out of memory, and the child must rejoin it.
    step = pins.find_forgettable(tx, run, request.from_step) if request.from_step else None
    _link_to_its_task(tx, run)
    if step is not None:
        pins.forget(tx, run, step, request.from_step)
    tx.receipts.note_call(run, request.call_id)
    lifecycle.reopen(tx, run)
    tx.save_run(run)


def _link_to_its_task(tx: Transaction, run: Run) -> None:
    """A schedule that has moved to another task must still find this run, if it is cancelled."""
    for schedule in tx.find_schedules_that_left(run):
        if run.definition.task_id not in schedule.former_task_ids:
            schedule.add_former_task(run.definition.task_id)
            tx.save_schedule(schedule)
            if tx.is_full():
                raise BatchFull
