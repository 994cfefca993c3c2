"""Rule 2: the failures of this attempt that are not pinned yet, and which of them the handler has gone on from."""

from dataclasses import dataclass

from worker_sdk._finish import is_final
from worker_sdk._replay import failures, frames
from worker_sdk._replay.branches import Branches
from worker_sdk._replay.callers import Callers
from worker_sdk._replay.frames import Activity, Task
from worker_sdk._replay.recorder import Pin, Recorder
from worker_sdk._replay.trails import Trail
from worker_sdk._replay.turns import Call
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

_UNWINDING_S = 2.0  # How long other branches wait to see whether a failure ends the handler.
_CLEANUP_S = 30.0  # Likewise, while it is passing out of an `async with` block.


@dataclass(eq=False)
class Failure:
    call: Call
    trail: Trail
    at_s: float  # Since the attempt began.
    duration_s: float | None
    error: BaseException | None = None  # None if the call was cancelled.
    error_json: str = ""
    timeout_rank: int = 0
    cause: "Failure | None" = None  # The failure to which the handler was reacting when it cancelled this call.
    is_pinned: bool = False

    def request(self) -> work.Request:
        call = self.call
        pin = work.PinFailure(name=call.name, kind=call.kind)
        if self.duration_s is not None:
            pin.duration_us = round(self.duration_s * 1e6)
        if self.error is None:
            pin.failure.cancelled = True
            pin.failure.timeout_rank = self.timeout_rank
            pin.error = "a timeout in the handler cancelled it" if self.timeout_rank else "the handler cancelled it"
        else:
            pin.failure.error_json = self.error_json
            pin.error = failures.describe(self.error)
            pin.traceback = failures.format_traceback(self.error)
        completion = types.Completion(call=call.position, position=call.completed_at)
        order = work.Order(position=call.position, completions=[completion], elapsed_us=round(self.at_s * 1e6))
        return work.Request(pin_failure=pin, order=order)


class Unpinned:
    def __init__(self, callers: Callers, branches: Branches, recorder: Recorder, handler_module: str) -> None:
        self.failures: list[Failure] = []
        self._listening: list[Trail] = []
        self._callers = callers
        self._branches = branches
        self._recorder = recorder
        self._handler_module = handler_module

    def add(self, call: Call, now_s: float, error: BaseException | None) -> Failure:
        caller = self._callers[call]
        duration_s = None if caller.began_s is None or call.is_wait else now_s - caller.began_s
        failure = Failure(call, Trail(caller.task, self._branches), now_s, duration_s, error)
        if error is not None:
            failure.error_json = failures.encode(error, self._handler_module)  # The handler may change the error.
        self.failures.append(failure)
        self._listening.append(failure.trail)
        return failure

    def forget(self) -> None:
        self.failures = []
        self._listening = []

    def note_stillness(self) -> None:
        self._listening = [trail for trail in self._listening if not trail.stop_listening()]

    def pin(self) -> None:
        """Pin those that the handler has gone on from, and that its next call may therefore depend on."""
        if received := self._received():
            self._recorder.pin([Pin(failure.call, failure.request()) for failure in received])
            self.failures = [failure for failure in self.failures if failure not in received]
            self._listening = [failure.trail for failure in self.failures]
        for failure in received:
            failure.is_pinned = True

    def may_be_unwinding(self, now_s: float) -> bool:
        """A task that is busy with a failure, and has made no further call, may be on its way out."""
        for failure, task in self._received().items():
            # A call that merely lost a race raises nothing in the handler.
            if failure.error is None and not failure.timeout_rank:
                continue
            is_recent = now_s - failure.at_s < (_CLEANUP_S if frames.is_leaving_a_block(task) else _UNWINDING_S)
            if is_recent and self._branches.survey(self._callers.by_task, task).activity is Activity.RUNNING:
                return True
        return False

    def _received(self) -> dict[Failure, Task]:
        """A final refusal counts even if nobody has looked at it, since it must never be tried again.

        So does a cancelled wait for a message, since only its pin frees a message that it has taken.
        """
        received: dict[Failure, Task] = {}
        for failure in self.failures:
            cause = failure.cause
            if cause is not None and not cause.is_pinned and cause not in received:
                continue
            if task := failure.trail.receiver():
                received[failure] = task
            elif failure.call.kind == types.STEP_KIND_MESSAGE or (
                failure.error is not None and is_final(failure.error)
            ):
                received[failure] = failure.trail.task
        return received
