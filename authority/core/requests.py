"""Answers what a worker asks on its stream."""

from authority.core import attempts, effects, limits, pins, steps, values, waits
from authority.core.batch import Batch
from authority.core.model import Session
from worker_sdk import codes
from worker_sdk.errors import ClockfenceError, InvalidRequest
from worker_sdk.values import MAX_FAILURE_BYTES
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


class Checked:
    """A request whose JSON has been checked and, if it is large, replaced by a reference to `staged`."""

    __slots__ = ("error", "input_digest", "request", "staged")

    def __init__(self, request: work.Request) -> None:
        self.request = request
        self.staged: values.Staged | None = None
        self.input_digest = b""
        self.error: ClockfenceError | None = None
        try:
            self._check()
        except ClockfenceError as error:
            self.error = error

    def _check(self) -> None:
        limits.check_length(self.request.lease.run_id, "the run id", 2 * limits.NAME_BYTES)
        limits.check_count(len(self.request.order.completions), limits.STEPS_PER_RUN, "completions in one request")
        match self.request.WhichOneof("kind"):
            case "begin_effect":
                begin = self.request.begin_effect
                limits.check_length(begin.version, "the handler's version")
                limits.check_duration(begin.idempotent_for_us, "idempotent")
                self.input_digest = values.digest(begin.input_json, f"the input of {begin.name!r}")
                begin.input_json, self.staged = values.split(begin.input_json)
            case "report_effect":
                report = self.request.report_effect
                limits.check_length(report.name, "a step's name")
                if report.outcome not in (types.OUTCOME_PERFORMED, types.OUTCOME_NOT_PERFORMED):
                    report.outcome = types.OUTCOME_UNKNOWN
                self._take_result(report, f"the result of {report.name!r}")
            case "record_step":
                self._take_result(self.request.record_step, f"the result of {self.request.record_step.name!r}")
            case "pin_failure":
                pin = self.request.pin_failure
                codes.STEP_KINDS.member(pin.kind)
                limits.check_length(pin.failure.error_json, f"the failure of {pin.name[:100]!r}", MAX_FAILURE_BYTES)
            case "finish":
                limits.check_duration(self.request.finish.retry_after_us, "retry_after")
                self._take_result(self.request.finish, "the run's result")
            case None:
                raise InvalidRequest("the request is empty, or of an unknown kind")

    def _take_result(self, holder: work.ReportEffect | work.RecordStep | work.Finish, what: str) -> None:
        if not (text := holder.result_json):
            return
        holder.result_json = ""
        try:
            values.check(text, what)
        except ClockfenceError as unstorable:
            if isinstance(holder, work.ReportEffect):
                holder.error = str(unstorable)  # It marks the result as lost.
            raise
        holder.result_json, self.staged = values.split(text)


def answer(batch: Batch, session: Session, checked: Checked) -> None:
    request, error, reply = checked.request, checked.error, None
    # An effect that happened is recorded even if its result cannot be.
    if error is None or request.report_effect.outcome == types.OUTCOME_PERFORMED:
        try:
            reply = _decide(batch, session, request, checked.input_digest)
        except ClockfenceError as refusal:
            error = refusal
    sent = batch.frames[session].replies.add()
    sent.id = request.id
    if error is not None:
        sent.error.CopyFrom(codes.encode_error(error))
    elif reply is not None:
        sent.MergeFrom(reply)


def _decide(batch: Batch, session: Session, request: work.Request, input_digest: bytes) -> work.Reply | None:
    match request.WhichOneof("kind"):
        case "finish":
            attempts.finish(batch, session, request.lease, request.finish)
        case "begin_effect":
            return effects.begin(batch, session, request, input_digest)
        case "report_effect":
            effects.report(batch, session, request)
        case "record_step":
            steps.record(batch, session, request)
        case "pin_failure":
            pins.pin(batch, session, request)
        case "begin_wait":
            return work.Reply(step=waits.begin(batch, session, request))
    return None
