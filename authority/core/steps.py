"""A run's recorded steps, sleeps and events."""

from authority.clock.units import Utc
from authority.core import attempts, limits, runs
from authority.core.batch import Batch, slot_of
from authority.core.model import Run, Session
from worker_sdk import codes
from worker_sdk.errors import Conflict, InvalidRequest
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


def find_or_new(batch: Batch, run: Run, kind: types.StepKind, name: str) -> types.Step:
    """A new one has no `sequence` until it is saved."""
    limits.check_name(name, "a step's name")
    step = batch.find_step(run, slot_of(kind, name))
    if step is None:
        limits.check_count(run.steps + 1, limits.STEPS_PER_RUN, "steps in one run")
        at_once = len(batch.state.open_steps.get(run.id, ())) + 1
        limits.check_count(at_once, limits.OPEN_STEPS_PER_RUN, "effects and waits at once in one run")
        return types.Step(name=name, kind=kind)
    if step.kind != kind:
        was, now = (codes.STEP_KINDS.member(number) for number in (step.kind, kind))
        raise InvalidRequest(f"{name!r} was recorded as kind {was}, and cannot be replayed as kind {now}")
    return step


def record(batch: Batch, session: Session, lease: work.Lease, wanted: work.RecordStep) -> None:
    run = attempts.leased(batch, session, lease)
    step = find_or_new(batch, run, types.STEP_KIND_STEP, wanted.name)
    if not step.sequence:
        step.state, step.result_json = types.STEP_STATE_DONE, wanted.result_json
        batch.save_step(run, step)


def begin_wait(batch: Batch, session: Session, lease: work.Lease, wanted: work.BeginWait) -> types.Step:
    is_sleep = wanted.kind == types.STEP_KIND_SLEEP
    if not (wanted.HasField("wait_us") if is_sleep else wanted.kind == types.STEP_KIND_EVENT):
        raise InvalidRequest("a wait is for an event, or is a sleep with a duration")
    limits.check_duration(wanted.wait_us, f"the wait {wanted.name!r}")
    run = attempts.leased(batch, session, lease)
    step = find_or_new(batch, run, wanted.kind, wanted.name)
    if not step.sequence:
        step.state = types.STEP_STATE_OPEN
        if wanted.HasField("wait_us"):
            step.wait_us = wanted.wait_us
            if batch.now.bound is not None:
                step.wake_at_us = int(batch.now.bound.latest + step.wait_us)
        batch.save_step(run, step)
    elif _is_over(batch, step):
        step.state = types.STEP_STATE_DONE if is_sleep else types.STEP_STATE_TIMED_OUT
        batch.save_step(run, step)
    return step


def _is_over(batch: Batch, step: types.Step) -> bool:
    bound = batch.now.trusted
    if step.state != types.STEP_STATE_OPEN or bound is None or not step.HasField("wake_at_us"):
        return False
    return bound.earliest >= Utc(step.wake_at_us)


def send_event(batch: Batch, request: api.SendEventRequest) -> bool:
    """An early event is kept. Returns false if another, or the timeout, came first."""
    run, slot = batch.run(request.run_id), slot_of(types.STEP_KIND_EVENT, request.name)
    earlier = batch.done_step(run, slot)
    if earlier is not None and earlier.call_id == request.call_id:
        return True
    if run.state.finished:
        raise Conflict(f"the run {run.id!r} is {run.state}, and takes no more events")
    step = find_or_new(batch, run, types.STEP_KIND_EVENT, request.name)
    if earlier is not None or _is_over(batch, step):
        return False
    step.state, step.result_json = types.STEP_STATE_DONE, request.value_json
    batch.save_step(run, step, request.call_id)
    if slot in run.waits:
        runs.resume(batch, run)
    else:
        batch.save_run(run)  # It now has a step to replay.
    return True
