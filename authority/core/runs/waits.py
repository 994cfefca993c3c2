"""A run's sleeps, and its waits for events."""

from authority.clock.units import Utc
from authority.core.model import limits
from authority.core.model.run import Run
from authority.core.model.step import is_undated, slot_of
from authority.core.model.values import LargeValue
from authority.core.model.worker import Session
from authority.core.runs import attempts, lifecycle, steps
from authority.core.storage.transaction import Transaction
from worker_sdk.errors import Conflict, InvalidRequest
from worker_sdk.values import MAX_INSTANT_US
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


def begin(tx: Transaction, session: Session, request: work.Request) -> types.Step:
    """Start a wait, or say how one stands."""
    wanted = request.begin_wait
    _check(wanted)
    run = attempts.leased_run(tx, session, request.lease)
    if run.definition.guarded:
        raise InvalidRequest(f"a guard cannot wait for {wanted.name!r}, since nothing would wake its caller")
    step = steps.find_or_new(tx, run, wanted.kind, wanted.name)
    if not request.HasField("order"):
        steps.refuse_if_pinned(tx, run, step, request)
    before = step.SerializeToString()
    is_new = step.state in (types.STEP_STATE_UNSPECIFIED, types.STEP_STATE_NOT_PERFORMED)
    if is_new and not step.HasField("pinned"):
        _open(tx, step, wanted)
        attempts.credit_progress(tx, run, request)
    if request.order.position:
        steps.note_order(step, request.order)
    if is_undated(step) and tx.now.bound is not None:
        step.wake_at_us = int(tx.now.bound.latest + step.wait_us)
    if step.SerializeToString() != before:
        tx.save_step(run, step)
    if not is_new and _is_due(tx, step):
        _end_due(tx, run)
    return step


def _check(wanted: work.BeginWait) -> None:
    is_timed = wanted.HasField("wait_us") or wanted.HasField("until_us")
    if not (is_timed if wanted.kind == types.STEP_KIND_SLEEP else wanted.kind == types.STEP_KIND_EVENT):
        raise InvalidRequest("a wait is for an event, or is a sleep with a duration")
    limits.check_duration(wanted.wait_us, f"the wait {wanted.name!r}")
    limits.check_length(wanted.select, "a select's name")
    if not 0 <= wanted.until_us <= MAX_INSTANT_US:
        raise InvalidRequest(f"the sleep {wanted.name!r} must end between the years 1970 and 9000")


def _open(tx: Transaction, step: types.Step, wanted: work.BeginWait) -> None:
    step.state = types.STEP_STATE_OPEN
    step.select = wanted.select
    steps.note_start(tx, step)
    step.ClearField("wake_at_us")
    if wanted.HasField("until_us"):
        step.wake_at_us = wanted.until_us
    elif wanted.HasField("wait_us"):
        step.wait_us = wanted.wait_us


def _is_due(tx: Transaction, step: types.Step) -> bool:
    bound = tx.now.trusted
    if step.state != types.STEP_STATE_OPEN or bound is None or not step.HasField("wake_at_us"):
        return False
    return bound.earliest >= Utc(step.wake_at_us)


def end_those_due(tx: Transaction, run: Run) -> None:
    """The timer of a run that stayed awake has fired."""
    _end_due(tx, run)
    tx.rearm(run)


def _end_due(tx: Transaction, run: Run) -> None:
    """The earliest ends first, since it may close others in its select."""
    due = [step for step in run.open_steps.values() if _is_due(tx, step)]
    for step in sorted(due, key=lambda step: (step.wake_at_us, step.position)):
        if step.state == types.STEP_STATE_OPEN:
            is_sleep = step.kind == types.STEP_KIND_SLEEP
            step.state = types.STEP_STATE_DONE if is_sleep else types.STEP_STATE_TIMED_OUT
            _end(tx, run, step, max(step.wake_at_us, step.started_at_us))
    if due:
        _wake_worker(tx, run)


def _end(tx: Transaction, run: Run, step: types.Step, at_us: int, call_id: str = "") -> None:
    step.ended_at_us = at_us
    if step.HasField("started_at_us"):
        step.duration_us = at_us - step.started_at_us
    tx.save_step(run, step, call_id)
    for rival in _rivals(tx, run, step):
        rival.state = types.STEP_STATE_NOT_PERFORMED
        rival.error = f"{step.name!r} came first"
        rival.pinned.cancelled = True
        tx.save_step(run, rival)


def _rivals(tx: Transaction, run: Run, step: types.Step) -> list[types.Step]:
    others = run.open_steps.values() if step.select else ()
    return [other for other in others if other.select == step.select and other is not step]


def _wake_worker(tx: Transaction, run: Run) -> None:
    if run.lease is not None and (session := tx.state.sessions.get(run.lease.worker)):
        tx.frames[session].wakes.add(run_id=run.id, token=run.token)


def send_event(tx: Transaction, request: api.SendEventRequest, large_value: LargeValue | None) -> bool:
    """An early event is kept. Returns false if another, the timeout or a rival in its select came first."""
    run = tx.run(request.run_id)
    slot = slot_of(types.STEP_KIND_EVENT, request.name)
    earlier = tx.find_finished_step(run, slot)
    if earlier is not None and earlier.call_id == request.call_id:
        return True
    if run.state.finished:
        raise Conflict(f"the run {run.id!r} is {run.state}, and takes no more events")
    if run.definition.guarded:
        raise Conflict(f"the run {run.id!r} is a guard's, which cannot wait for an event")
    step = steps.find_or_new(tx, run, types.STEP_KIND_EVENT, request.name)
    is_over = step.state in (types.STEP_STATE_DONE, types.STEP_STATE_TIMED_OUT) or step.HasField("pinned")
    if is_over or any(_is_due(tx, wait) for wait in (step, *_rivals(tx, run, step))):
        return False
    steps.store_value(tx, step, large_value)
    step.state = types.STEP_STATE_DONE
    step.result_json = request.value_json
    _end(tx, run, step, int(tx.now.mark), request.call_id)
    if any(slot not in run.open_steps for slot in run.waits):
        lifecycle.resume(tx, run)
    else:
        tx.save_run(run)  # It now has a step to replay.
        _wake_worker(tx, run)
    return True
