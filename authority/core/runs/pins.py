"""Failures that a handler went on from, which every replay must meet again."""

from authority.core.model import limits
from authority.core.model.run import Run
from authority.core.model.step import is_open, slot_of
from authority.core.model.worker import Session
from authority.core.runs import attempts, steps
from authority.core.storage.transaction import Transaction
from authority.core.workflows import messages, throttles
from worker_sdk.errors import Conflict, InDoubt, NotFound
from worker_sdk.values import was_performed
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

_FORGETTABLE = (types.STEP_KIND_STEP, types.STEP_KIND_EVENT, types.STEP_KIND_MESSAGE, types.STEP_KIND_CHILD)


def pin(tx: Transaction, session: Session, request: work.Request) -> None:
    """A result that came too late for the handler stays in the record, beside the pin."""
    wanted = request.pin_failure
    run = attempts.leased_run(tx, session, request.lease)
    step = steps.find_or_new(tx, run, wanted.kind, wanted.name, opens=False)
    if any(doubt is step for doubt in run.doubts()):
        raise InDoubt(f"the effect {step.name!r} is in doubt, so the handler cannot go on from its failure")
    if was_performed(step) and step.child_id:
        raise InDoubt(f"the child {step.name!r} has been spawned, so the handler cannot go on as if it had not")
    if step.state == types.STEP_STATE_OPEN:
        throttles.give_up_turns(tx, [step])
    if step.message_number and wanted.failure.cancelled:
        messages.give_back(tx, run, step)
    if step.state not in (types.STEP_STATE_DONE, types.STEP_STATE_TIMED_OUT):
        # A permit may be on its way to this worker. By pinning, the worker says that it will not use it.
        for intent in filter(is_open, step.intents):
            intent.outcome = types.OUTCOME_NOT_PERFORMED
        if step.state != types.STEP_STATE_NOT_PERFORMED or not step.error:
            steps.note_error(step, wanted.error, wanted.traceback)
            steps.note_end(tx, step, wanted.duration_us if wanted.HasField("duration_us") else None)
        step.state = types.STEP_STATE_NOT_PERFORMED
    step.pinned.CopyFrom(wanted.failure)
    step.pinned.SetInParent()
    steps.note_order(step, request.order)
    tx.save_step(run, step)


def find_forgettable(tx: Transaction, run: Run, name: str) -> types.Step:
    """The step that `from_step` names. Raises if it may not be forgotten."""
    limits.check_name(name, "from_step")
    slots = [slot_of(kind, name) for kind in _FORGETTABLE]
    slots.append(slot_of(types.STEP_KIND_CHILD, f"{name}#1"))  # A child's name stands for the first wait for it.
    found = [step for slot in slots if (step := tx.find_step(run, slot)) is not None]
    if not found:
        raise NotFound(f"the run {run.id!r} has no step {name!r}. A failure that is not pinned needs no from_step")
    is_misfit = _is_misfit(run, name)
    step = next((step for step in found if step.HasField("pinned") or step.refused_at), found[-1 if is_misfit else 0])
    if step.kind == types.STEP_KIND_EFFECT and step.state == types.STEP_STATE_DONE:
        raise Conflict(f"the effect {name!r} was performed, and is never forgotten")
    has_failed = step.HasField("pinned") or step.state in (types.STEP_STATE_NOT_PERFORMED, types.STEP_STATE_TIMED_OUT)
    if not (is_misfit or has_failed):
        raise Conflict(f"{name!r} has no pinned failure to forget")
    return step


def _is_misfit(run: Run, name: str) -> bool:
    return run.hold is not None and run.hold.cause == types.Hold.CAUSE_VALUE_MISFIT and run.hold.name == name


def forget(tx: Transaction, run: Run, step: types.Step, name: str) -> None:
    """Let the call be tried again. Its record stays, for the completions of other calls that it holds."""
    if _is_misfit(run, name) or step.state == types.STEP_STATE_TIMED_OUT:
        step.state = types.STEP_STATE_NOT_PERFORMED
        step.result_json = ""
        step.message_number = 0
    step.ClearField("pinned")
    step.position = step.refused_at = 0
    tx.save_step(run, step)
    tx.log("failure_forgotten", run=run.id, step=name)
