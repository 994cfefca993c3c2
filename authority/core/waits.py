"""A run's sleeps, and its waits for events."""

from authority.clock.units import Utc
from authority.core import attempts, limits, runs, steps
from authority.core.batch import Batch, slot_of
from authority.core.model import Run, Session
from worker_sdk.errors import Conflict, InvalidRequest
from worker_sdk.values import MAX_INSTANT_US
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


def begin(batch: Batch, session: Session, request: work.Request) -> types.Step:
    """Start a wait, or say how one stands."""
    wanted = request.begin_wait
    _check(wanted)
    run = attempts.leased(batch, session, request.lease)
    step = steps.find_or_new(batch, run, wanted.kind, wanted.name)
    if not request.HasField("order"):
        steps.refuse_if_pinned(batch, run, step, request)
    before = step.SerializeToString()
    is_new = step.state in (types.STEP_STATE_UNSPECIFIED, types.STEP_STATE_NOT_PERFORMED)
    if is_new and not step.HasField("pinned"):
        _open(batch, step, wanted)
        attempts.credit_progress(batch, run, request)
    if request.order.position:
        steps.note_order(step, request.order)
    if _is_undated(step) and batch.now.bound is not None:
        step.wake_at_us = int(batch.now.bound.latest + step.wait_us)
    if step.SerializeToString() != before:
        batch.save_step(run, step)
    if not is_new and _is_due(batch, step):
        _end_due(batch, run)
    runs.arm(batch, run)
    return step


def _check(wanted: work.BeginWait) -> None:
    is_timed = wanted.HasField("wait_us") or wanted.HasField("until_us")
    if not (is_timed if wanted.kind == types.STEP_KIND_SLEEP else wanted.kind == types.STEP_KIND_EVENT):
        raise InvalidRequest("a wait is for an event, or is a sleep with a duration")
    limits.check_duration(wanted.wait_us, f"the wait {wanted.name!r}")
    limits.check_length(wanted.select, "a select's name")
    if not 0 <= wanted.until_us <= MAX_INSTANT_US:
        raise InvalidRequest(f"the sleep {wanted.name!r} must end between the years 1970 and 9000")


def _open(batch: Batch, step: types.Step, wanted: work.BeginWait) -> None:
    step.state, step.select = types.STEP_STATE_OPEN, wanted.select
    steps.note_start(batch, step)
    step.ClearField("wake_at_us")
    if wanted.HasField("until_us"):
        step.wake_at_us = wanted.until_us
    elif wanted.HasField("wait_us"):
        step.wait_us = wanted.wait_us


def _is_undated(step: types.Step) -> bool:
    return step.state == types.STEP_STATE_OPEN and step.HasField("wait_us") and not step.HasField("wake_at_us")


def _is_due(batch: Batch, step: types.Step) -> bool:
    bound = batch.now.trusted
    if step.state != types.STEP_STATE_OPEN or bound is None or not step.HasField("wake_at_us"):
        return False
    return bound.earliest >= Utc(step.wake_at_us)


def end_those_due(batch: Batch, run: Run) -> None:
    """The timer of a run that stayed awake has fired."""
    _end_due(batch, run)
    runs.arm(batch, run)


def _end_due(batch: Batch, run: Run) -> None:
    """The earliest ends first, since it may close others in its select."""
    due = [step for step in batch.state.open_steps.get(run.id, {}).values() if _is_due(batch, step)]
    for step in sorted(due, key=lambda step: (step.wake_at_us, step.position)):
        if step.state == types.STEP_STATE_OPEN:
            is_sleep = step.kind == types.STEP_KIND_SLEEP
            step.state = types.STEP_STATE_DONE if is_sleep else types.STEP_STATE_TIMED_OUT
            _end(batch, run, step, max(step.wake_at_us, step.started_at_us))
    if due:
        _wake_worker(batch, run)


def _end(batch: Batch, run: Run, step: types.Step, at_us: int, call_id: str = "") -> None:
    step.ended_at_us = at_us
    if step.HasField("started_at_us"):
        step.duration_us = at_us - step.started_at_us
    batch.save_step(run, step, call_id)
    for rival in _rivals(batch, run, step):
        rival.state, rival.error = types.STEP_STATE_NOT_PERFORMED, f"{step.name!r} came first"
        rival.pinned.cancelled = True
        batch.save_step(run, rival)


def _rivals(batch: Batch, run: Run, step: types.Step) -> list[types.Step]:
    others = batch.state.open_steps.get(run.id, {}).values() if step.select else ()
    return [other for other in others if other.select == step.select and other is not step]


def _wake_worker(batch: Batch, run: Run) -> None:
    if run.lease is not None and (session := batch.state.sessions.get(run.lease.worker)):
        batch.frames[session].wakes.add(run_id=run.id, token=run.token)


def send_event(batch: Batch, request: api.SendEventRequest) -> bool:
    """An early event is kept. Returns false if another, the timeout or a rival in its select came first."""
    run, slot = batch.run(request.run_id), slot_of(types.STEP_KIND_EVENT, request.name)
    earlier = batch.done_step(run, slot)
    if earlier is not None and earlier.call_id == request.call_id:
        return True
    if run.state.finished:
        raise Conflict(f"the run {run.id!r} is {run.state}, and takes no more events")
    step = steps.find_or_new(batch, run, types.STEP_KIND_EVENT, request.name)
    is_over = step.state in (types.STEP_STATE_DONE, types.STEP_STATE_TIMED_OUT) or step.HasField("pinned")
    if is_over or any(_is_due(batch, wait) for wait in (step, *_rivals(batch, run, step))):
        return False
    step.state, step.result_json = types.STEP_STATE_DONE, request.value_json
    _end(batch, run, step, int(batch.now.mark), request.call_id)
    if any(slot not in batch.state.open_steps.get(run.id, ()) for slot in run.waits):
        runs.resume(batch, run)
    else:
        batch.save_run(run)  # It now has a step to replay.
        _wake_worker(batch, run)
    return True
