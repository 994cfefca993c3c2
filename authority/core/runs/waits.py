"""A run's sleeps, and its waits for events, messages and throttles."""

from authority.clock.units import Utc
from authority.core.model import limits
from authority.core.model.run import Run
from authority.core.model.step import is_undated, slot_of
from authority.core.model.values import LargeValue
from authority.core.model.worker import Session
from authority.core.runs import attempts, lifecycle, steps
from authority.core.storage.transaction import Transaction
from authority.core.workflows import joining, mailbox, throttles
from worker_sdk.errors import Conflict, InvalidRequest
from worker_sdk.values import MAX_INSTANT_US
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

_KINDS = (
    types.STEP_KIND_SLEEP,
    types.STEP_KIND_EVENT,
    types.STEP_KIND_CHILD,
    types.STEP_KIND_MESSAGE,
    types.STEP_KIND_THROTTLE,
)


def begin(tx: Transaction, session: Session, request: work.Request) -> types.Step:
    """Start a wait, or say how one stands."""
    wanted = request.begin_wait
    _check(wanted)
    run = attempts.leased_run(tx, session, request.lease)
    if run.definition.guarded:
        raise InvalidRequest(f"a guard cannot wait for {wanted.name!r}, since nothing would wake its caller")
    if wanted.kind == types.STEP_KIND_CHILD:
        return joining.begin(tx, run, request)
    step = steps.find_or_new(tx, run, wanted.kind, wanted.name)
    if not request.HasField("order"):
        steps.refuse_if_pinned(tx, run, step, request)
    before = step.SerializeToString()
    is_new = step.state in (types.STEP_STATE_UNSPECIFIED, types.STEP_STATE_NOT_PERFORMED)
    opens = is_new and not step.HasField("pinned")
    may_take = wanted.topic and (opens or step.state == types.STEP_STATE_OPEN)
    message_json = mailbox.peek(tx, run, wanted.topic) if may_take else None
    if opens and wanted.kind == types.STEP_KIND_THROTTLE:
        throttles.check(tx, wanted.throttle)

    if opens:
        _open(tx, step, wanted)
        attempts.credit_progress(tx, run, request)
    if request.order.position:
        steps.note_order(step, request.order)
    if is_undated(step) and tx.now.bound is not None:
        step.wake_at_us = int(tx.now.bound.latest + step.wait_us)
    if message_json is not None and (opens or is_in_time(tx, run, step)):
        mailbox.take(tx, run, step, message_json)
        _end_now(tx, run, step)
    elif opens and step.kind == types.STEP_KIND_THROTTLE and throttles.try_to_pass(tx, step):
        step.state = types.STEP_STATE_DONE
        _end_now(tx, run, step)
    elif step.SerializeToString() != before:
        tx.save_step(run, step)
    if not is_new and _is_due(tx, step):
        _end_due(tx, run)
    return step


def _check(wanted: work.BeginWait) -> None:
    if wanted.kind not in _KINDS:
        raise InvalidRequest("a wait is for an event, a message, a child or a throttle, or is a sleep")
    if wanted.kind == types.STEP_KIND_SLEEP and not (wanted.HasField("wait_us") or wanted.HasField("until_us")):
        raise InvalidRequest("a sleep needs a duration")
    if wanted.kind == types.STEP_KIND_MESSAGE:
        limits.check_name(wanted.topic, "the topic")
    elif wanted.topic:
        raise InvalidRequest("only a wait for a message has a topic")
    limits.check_id(wanted.child_id)
    limits.check_duration(wanted.wait_us, f"the wait {wanted.name!r}")
    limits.check_length(wanted.select, "a select's name")
    if not 0 <= wanted.until_us <= MAX_INSTANT_US:
        raise InvalidRequest(f"the sleep {wanted.name!r} must end between the years 1970 and 9000")


def _open(tx: Transaction, step: types.Step, wanted: work.BeginWait) -> None:
    step.state = types.STEP_STATE_OPEN
    step.select = wanted.select
    step.topic = wanted.topic
    if wanted.kind == types.STEP_KIND_THROTTLE:
        step.throttle.CopyFrom(wanted.throttle)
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


def is_in_time(tx: Transaction, run: Run, step: types.Step) -> bool:
    """False once the wait's timeout has run out, or that of a rival in its select."""
    return not any(_is_due(tx, wait) for wait in (step, *_rivals(tx, run, step)))


def end_those_due(tx: Transaction, run: Run) -> None:
    """The timer of a run that stayed awake has fired."""
    _end_due(tx, run)
    tx.rearm(run)


def _end_due(tx: Transaction, run: Run) -> None:
    """The earliest ends first, since it may close others in its select."""
    due = [step for step in run.open_steps.values() if _is_due(tx, step)]
    for step in sorted(due, key=lambda step: (step.wake_at_us, step.position)):
        if step.state != types.STEP_STATE_OPEN:
            continue
        if step.kind == types.STEP_KIND_THROTTLE and not throttles.try_to_pass(tx, step):
            tx.save_step(run, step)
            continue
        is_timeout = step.kind in (types.STEP_KIND_EVENT, types.STEP_KIND_MESSAGE)
        step.state = types.STEP_STATE_TIMED_OUT if is_timeout else types.STEP_STATE_DONE
        _end(tx, run, step, max(step.wake_at_us, step.started_at_us))
    if any(step.state != types.STEP_STATE_OPEN for step in due):
        lifecycle.wake(tx, run)


def _end_now(tx: Transaction, run: Run, step: types.Step) -> None:
    """For a wait whose own worker is being answered. That worker may also be waiting for a rival."""
    has_rivals = bool(_rivals(tx, run, step))
    _end(tx, run, step, int(tx.now.mark))
    if has_rivals:
        lifecycle.wake(tx, run)


def end_and_wake(tx: Transaction, run: Run, step: types.Step, call_id: str = "") -> None:
    """The wait has been given its event or its message."""
    _end(tx, run, step, int(tx.now.mark), call_id)
    tx.save_run(run)  # It now has a step to replay.
    if run.lease is not None or any(slot not in run.open_steps for slot in run.waits):
        lifecycle.wake(tx, run)


def _end(tx: Transaction, run: Run, step: types.Step, at_us: int, call_id: str = "") -> None:
    step.ended_at_us = at_us
    if step.HasField("started_at_us"):
        step.duration_us = at_us - step.started_at_us
    tx.save_step(run, step, call_id)
    throttles.give_up_turns(tx, _rivals(tx, run, step))
    for rival in _rivals(tx, run, step):
        rival.state = types.STEP_STATE_NOT_PERFORMED
        rival.error = f"{step.name!r} came first"
        rival.pinned.cancelled = True
        tx.save_step(run, rival)


def _rivals(tx: Transaction, run: Run, step: types.Step) -> list[types.Step]:
    others = run.open_steps.values() if step.select else ()
    return [other for other in others if other.select == step.select and other is not step]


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
    if is_over or not is_in_time(tx, run, step):
        return False
    steps.store_value(tx, step, large_value)
    step.state = types.STEP_STATE_DONE
    step.result_json = request.value_json
    end_and_wake(tx, run, step, request.call_id)
    return True
