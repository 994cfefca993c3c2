"""Answers what a worker asks on its stream."""

from dataclasses import dataclass

from authority.core.model import limits, values
from authority.core.model.values import LargeValue
from authority.core.model.worker import Session
from authority.core.runs import attempts, effects, pins, steps, waits
from authority.core.schedules.validate import Creation
from authority.core.storage.transaction import Transaction
from authority.core.workflows import continuing, orphans, spawning, streams
from worker_sdk import codes
from worker_sdk.errors import ClockfenceError, InvalidRequest, LimitExceeded
from worker_sdk.values import MAX_FAILURE_BYTES
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


@dataclass(slots=True)
class CheckedRequest:
    """A request whose JSON has been checked and, if it is large, replaced by a reference to `large_value`."""

    request: work.Request
    kind: str | None
    large_value: LargeValue | None = None
    digest: bytes = b""  # Of an effect's input, or of the payload with which a run continues.
    child: Creation | None = None
    error: ClockfenceError | None = None


def check(request: work.Request) -> CheckedRequest:
    checked = CheckedRequest(request, request.WhichOneof("kind"))
    try:
        _check(checked)
    except ClockfenceError as error:
        checked.error = error
    return checked


def _check(checked: CheckedRequest) -> None:
    request = checked.request
    limits.check_id(request.lease.run_id)
    if checked.kind == "finish":
        finish = request.finish
        if finish.retry_after_us:
            limits.check_duration(finish.retry_after_us, "retry_after")
        if finish.ending == work.Finish.ENDING_CONTINUED:
            checked.digest = values.digest(finish.result_json, "the payload")
        if finish.result_json:
            checked.large_value = _take_result(finish, "the run's result")
        return
    limits.check_count(len(request.order.completions), limits.STEPS_PER_RUN, "completions in one request")
    match checked.kind:
        case "begin_effect":
            begin = request.begin_effect
            limits.check_length(begin.version, "the handler's version")
            limits.check_duration(begin.idempotent_for_us, "idempotent")
            checked.digest = values.digest(begin.input_json, f"the input of {begin.name!r}")
            if begin.input_json:
                begin.input_json, checked.large_value = values.split(begin.input_json)
            if begin.HasField("child"):
                checked.child = spawning.check(begin.child)
        case "emit":
            streams.check(request.emit)
        case "report_effect":
            report = request.report_effect
            limits.check_length(report.name, "a step's name")
            if report.outcome not in (types.OUTCOME_PERFORMED, types.OUTCOME_NOT_PERFORMED):
                report.outcome = types.OUTCOME_UNKNOWN
            checked.large_value = _take_result(report, f"the result of {report.name!r}")
        case "record_step":
            checked.large_value = _take_result(request.record_step, f"the result of {request.record_step.name!r}")
        case "pin_failure":
            pin = request.pin_failure
            codes.STEP_KINDS.member(pin.kind)
            limits.check_length(pin.failure.error_json, f"the failure of {pin.name[:100]!r}", MAX_FAILURE_BYTES)
        case None:
            raise InvalidRequest("the request is empty, or of an unknown kind")


def _take_result(holder: work.ReportEffect | work.RecordStep | work.Finish, what: str) -> LargeValue | None:
    text = holder.result_json
    if not text:
        return None
    holder.result_json = ""
    try:
        values.check(text, what)
    except ClockfenceError as unstorable:
        if isinstance(holder, work.ReportEffect):
            holder.error = str(unstorable)  # This marks the result as lost.
        raise
    holder.result_json, large_value = values.split(text)
    return large_value


def answer(tx: Transaction, session: Session, checked: CheckedRequest) -> None:
    request = checked.request
    if checked.kind == "report_effect" and checked.large_value is not None:
        _lose_result_if_store_is_full(tx, checked)
    error = checked.error
    answered: work.Permit | types.Step | None = None
    # An effect that happened is recorded even if its result cannot be.
    if error is None or request.report_effect.outcome == types.OUTCOME_PERFORMED:
        try:
            answered = _decide(tx, session, checked)
        except ClockfenceError as refusal:
            error = refusal
    reply = tx.frames[session].replies.add()
    reply.id = request.id
    if error is not None:
        reply.error.CopyFrom(codes.encode_error(error))
    elif isinstance(answered, work.Permit):
        reply.permit.CopyFrom(answered)
    elif answered is not None:
        reply.step.CopyFrom(answered)


def _lose_result_if_store_is_full(tx: Transaction, checked: CheckedRequest) -> None:
    """The namespace's own limit refuses only the next effect. The store's must hold at once, since others share it."""
    if refusal := tx.state.quota.store_refusal(tx.state.pending_bytes):
        report = checked.request.report_effect
        checked.error = LimitExceeded(f"the result of {report.name!r} cannot be stored, because {refusal}")
        checked.large_value = None
        report.result_json = ""
        report.error = str(checked.error)


def _decide(tx: Transaction, session: Session, checked: CheckedRequest) -> work.Permit | types.Step | None:
    request = checked.request
    match checked.kind:
        case "finish" if request.finish.ending == work.Finish.ENDING_CONTINUED:
            _continue(tx, session, checked)
        case "finish":
            attempts.finish(tx, session, request.lease, request.finish, checked.large_value)
        case "begin_effect":
            return effects.begin(tx, session, request, checked.digest, checked.large_value, checked.child)
        case "report_effect":
            effects.report(tx, session, request, checked.large_value)
        case "record_step":
            steps.record(tx, session, request, checked.large_value)
        case "pin_failure":
            pins.pin(tx, session, request)
        case "begin_wait":
            return waits.begin(tx, session, request)
        case "emit":
            streams.emit(tx, attempts.leased_run(tx, session, request.lease), request)
        case "rejoin":
            orphans.rejoin(tx, attempts.leased_run(tx, session, request.lease), request.rejoin)
    return None


def _continue(tx: Transaction, session: Session, checked: CheckedRequest) -> None:
    request = checked.request
    run = attempts.leased_run(tx, session, request.lease, even_revoked=True)
    if continuing.may_continue(run):
        continuing.continue_as_new(tx, run, request.finish, checked.digest, checked.large_value)
    else:
        attempts.finish(tx, session, request.lease, work.Finish(ending=work.Finish.ENDING_FAILED), None)
