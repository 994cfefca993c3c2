"""A run's recorded steps, and what the records of all its calls have in common."""

from authority.core.model import limits
from authority.core.model.run import Run
from authority.core.model.step import slot_of
from authority.core.model.values import LargeValue
from authority.core.model.worker import Session
from authority.core.runs import attempts
from authority.core.storage.transaction import Transaction
from authority.core.workflows import tries
from worker_sdk import codes
from worker_sdk.errors import Conflict, InvalidRequest, LimitExceeded, StaleToken
from worker_sdk.values import MAX_DURATION_US
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


def find_or_new(tx: Transaction, run: Run, kind: types.StepKind, name: str, *, opens: bool = True) -> types.Step:
    """Find a step, or make one if the limits allow. A new step has no `sequence` until it is saved."""
    limits.check_name(name, "a step's name")
    step = tx.find_step(run, slot_of(kind, name))
    if step is None:
        check_room(tx, repr(name), 0)
        limits.check_count(run.step_count + 1, limits.STEPS_PER_RUN, "steps in one run")
        at_once = len(run.open_steps) + opens
        limits.check_count(at_once, limits.OPEN_STEPS_PER_RUN, "effects and waits at once in one run")
        return types.Step(name=name, kind=kind)
    if step.kind != kind:
        was, now = (codes.STEP_KINDS.member(number) for number in (step.kind, kind))
        raise InvalidRequest(f"{name!r} was recorded as kind {was}, and cannot be replayed as kind {now}")
    return step


def store_value(tx: Transaction, step: types.Step, value: LargeValue | None) -> None:
    """Store a step's large value, if the namespace has room for it."""
    if value is not None:
        if not value.chunks_written:
            check_room(tx, repr(step.name), value.size_bytes)
        tx.store_value(value)


def check_room(tx: Transaction, what: str, large_value_bytes: int) -> None:
    state = tx.state
    if refusal := state.quota.step_refusal(state.pending_bytes, state.step_bytes, large_value_bytes):
        tx.count("work_refused")
        raise LimitExceeded(f"{what} cannot be recorded, because {refusal}")


def refuse_if_pinned(tx: Transaction, run: Run, step: types.Step, request: work.Request) -> None:
    if not step.HasField("pinned"):
        return
    if request.HasField("order"):
        raise Conflict(f"the failure of {step.name!r} is pinned")  # The pin has overtaken a request that was cancelled.
    # This worker knows nothing of pins, and its handler must not get to catch an error in place of the pinned one.
    why = f"the failure of {step.name!r} is pinned, and {run.claims[-1].grant.worker} cannot replay it. Upgrade its SDK"
    attempts.revoke(tx, run, why)
    raise StaleToken(why)


def record(tx: Transaction, session: Session, request: work.Request, large_result: LargeValue | None) -> None:
    wanted = request.record_step
    run = attempts.leased_run(tx, session, request.lease)
    step = find_or_new(tx, run, types.STEP_KIND_STEP, wanted.name, opens=False)
    refuse_if_pinned(tx, run, step, request)
    if step.state == types.STEP_STATE_DONE:
        return
    store_value(tx, step, large_result)
    step.state = types.STEP_STATE_DONE
    step.result_json = wanted.result_json
    step.untyped = wanted.untyped
    note_error(step, "", "")
    note_end(tx, step, wanted.duration_us if wanted.HasField("duration_us") else None)
    note_order(step, request.order)
    tx.save_step(run, step)
    tries.confirm(tx, run, step.name)
    attempts.credit_progress(tx, run, request)


def note_order(step: types.Step, order: work.Order) -> None:
    step.position = order.position
    step.elapsed_us = order.elapsed_us
    note_completions(step, order)


def note_completions(step: types.Step, order: work.Order) -> None:
    """A record keeps every completion that it was given, since no other record has them."""
    if order.completions:
        known = {completion.position for completion in step.completions}
        step.completions.extend(completion for completion in order.completions if completion.position not in known)


def note_error(step: types.Step, error: str, traceback: str) -> None:
    step.error = error[: limits.TEXT_CHARS]
    step.traceback = traceback[-limits.TRACEBACK_CHARS :]


def note_start(tx: Transaction, step: types.Step) -> None:
    step.ClearField("ended_at_us")
    step.ClearField("duration_us")
    if tx.now.mark:
        step.started_at_us = int(tx.now.mark)


def note_end(tx: Transaction, step: types.Step, duration_us: int | None) -> None:
    """A step is first heard of at its end, so its start is counted back from there."""
    if duration_us is not None:
        step.duration_us = min(max(duration_us, 0), MAX_DURATION_US)
    if tx.now.mark:
        step.ended_at_us = int(tx.now.mark)
        if duration_us is not None and step.kind == types.STEP_KIND_STEP:
            step.started_at_us = step.ended_at_us - step.duration_us
