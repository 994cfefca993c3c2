"""Rule 2: the failures of this attempt that are not pinned yet, and which of them the handler has gone on from."""

from dataclasses import dataclass

from worker_sdk._replay import failures
from worker_sdk._replay.branches import Trail, receiver
from worker_sdk._replay.frames import Task
from worker_sdk._replay.turns import Call
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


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

    @property
    def could_end_the_attempt(self) -> bool:
        """A call that merely lost a race raises nothing in the handler."""
        return self.error is not None or bool(self.timeout_rank)

    def request(self) -> work.Request:
        call = self.call
        pin = work.PinFailure(name=call.name, kind=call.kind)
        if self.duration_s is not None:
            pin.duration_us = round(self.duration_s * 1e6)
        if self.error is None:
            pin.failure.cancelled, pin.failure.timeout_rank = True, self.timeout_rank
            pin.error = "a timeout in the handler cancelled it" if self.timeout_rank else "the handler cancelled it"
        else:
            pin.failure.error_json = self.error_json
            pin.error, pin.traceback = failures.describe(self.error), failures.format_traceback(self.error)
        completion = types.Completion(call=call.position, position=call.completed_at)
        order = work.Order(position=call.position, completions=[completion], elapsed_us=round(self.at_s * 1e6))
        return work.Request(pin_failure=pin, order=order)


def gone_on_from(unpinned: list[Failure]) -> dict[Failure, Task]:
    """Those that the next call may depend on, each with the task that got it."""
    received: dict[Failure, Task] = {}
    for failure in unpinned:
        cause = failure.cause
        if (cause is None or cause.is_pinned or cause in received) and (task := receiver(failure.trail)) is not None:
            received[failure] = task
    return received
