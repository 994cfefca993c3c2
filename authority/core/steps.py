"""A run's recorded steps, and what the records of all its calls have in common."""

from authority.core import attempts, limits
from authority.core.batch import Batch, slot_of
from authority.core.model import Run, Session
from worker_sdk import codes
from worker_sdk.errors import Conflict, InvalidRequest, StaleToken
from worker_sdk.values import MAX_DURATION_US
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


def find_or_new(batch: Batch, run: Run, kind: types.StepKind, name: str, *, opens: bool = True) -> types.Step:
    """A new one has no `sequence` until it is saved."""
    limits.check_name(name, "a step's name")
    step = batch.find_step(run, slot_of(kind, name))
    if step is None:
        limits.check_count(run.steps + 1, limits.STEPS_PER_RUN, "steps in one run")
        at_once = len(batch.state.open_steps.get(run.id, ())) + opens
        limits.check_count(at_once, limits.OPEN_STEPS_PER_RUN, "effects and waits at once in one run")
        return types.Step(name=name, kind=kind)
    if step.kind != kind:
        was, now = (codes.STEP_KINDS.member(number) for number in (step.kind, kind))
        raise InvalidRequest(f"{name!r} was recorded as kind {was}, and cannot be replayed as kind {now}")
    return step


def refuse_if_pinned(batch: Batch, run: Run, step: types.Step, request: work.Request) -> None:
    if not step.HasField("pinned"):
        return
    if request.HasField("order"):
        raise Conflict(f"the failure of {step.name!r} is pinned")  # The pin has overtaken a request that was cancelled.
    # This worker knows nothing of pins, and its handler must not get to catch an error in place of the pinned one.
    why = f"the failure of {step.name!r} is pinned, and {run.claims[-1].worker} cannot replay it. Upgrade its SDK"
    attempts.revoke(batch, run, why)
    raise StaleToken(why)


def record(batch: Batch, session: Session, request: work.Request) -> None:
    wanted = request.record_step
    run = attempts.leased(batch, session, request.lease)
    step = find_or_new(batch, run, types.STEP_KIND_STEP, wanted.name, opens=False)
    refuse_if_pinned(batch, run, step, request)
    if step.state == types.STEP_STATE_DONE:
        return
    step.state, step.result_json = types.STEP_STATE_DONE, wanted.result_json
    step.untyped = wanted.untyped
    note_error(step, "", "")
    note_end(batch, step, wanted.duration_us if wanted.HasField("duration_us") else None)
    note_order(step, request.order)
    batch.save_step(run, step)
    attempts.credit_progress(batch, run, request)


def note_order(step: types.Step, order: work.Order) -> None:
    """A record keeps every completion that it was given, since no other record has them."""
    step.position, step.elapsed_us = order.position, order.elapsed_us
    if order.completions:
        known = {completion.position for completion in step.completions}
        step.completions.extend(completion for completion in order.completions if completion.position not in known)


def note_error(step: types.Step, error: str, traceback: str) -> None:
    step.error = error[: limits.TEXT_CHARS]
    step.traceback = traceback[-limits.TRACEBACK_CHARS :]


def note_start(batch: Batch, step: types.Step) -> None:
    step.ClearField("ended_at_us")
    step.ClearField("duration_us")
    if batch.now.mark:
        step.started_at_us = int(batch.now.mark)


def note_end(batch: Batch, step: types.Step, duration_us: int | None) -> None:
    """A step is first heard of at its end, so its start is counted back from there."""
    if duration_us is not None:
        step.duration_us = min(max(duration_us, 0), MAX_DURATION_US)
    if batch.now.mark:
        step.ended_at_us = int(batch.now.mark)
        if duration_us is not None and step.kind == types.STEP_KIND_STEP:
            step.started_at_us = step.ended_at_us - step.duration_us
