"""What the authority is told of an attempt that did not succeed."""

import contextlib
import logging
from collections.abc import Iterable
from typing import NamedTuple

from worker_sdk._replay.failures import describe, format_traceback, leaves
from worker_sdk.errors import ClockfenceError, DoNotRetry, NotPerformed
from worker_sdk.values import optional_us
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

log = logging.getLogger("clockfence.worker")
Finish = work.Finish


class Halt(NamedTuple):
    """Why an attempt may make no further call, whether or not its handler catches the error."""

    error: ClockfenceError
    final: bool  # Another attempt would end the same way.
    hold: types.Hold | None  # An operator is needed.


def failed(delivery: work.Delivery, error: BaseException) -> Finish:
    members = list(leaves(error))
    is_expected = all(isinstance(member, ClockfenceError | NotPerformed | DoNotRetry) for member in members)
    text = "; ".join(dict.fromkeys(map(describe, members)))
    run_id = delivery.lease.run_id
    log.log(
        logging.DEBUG if delivery.definition.guarded else logging.WARNING,  # A guard's caller gets the error itself.
        "run %r, attempt %d, failed: %s",
        *(run_id, delivery.attempt, text),
        exc_info=None if is_expected else error,
        extra={"run_id": run_id},
    )
    return Finish(
        ending=Finish.ENDING_FAILED,
        error=text,
        traceback=format_traceback(error),
        final=any(map(is_final, members)),
        retry_after_us=longest_retry_after_us(members),
    )


def halted(halt: Halt, own: Finish, error: BaseException | None) -> Finish:
    """`own` is how the handler itself ended, and `error` what it raised."""
    if halt.hold is not None:
        return Finish(ending=Finish.ENDING_HELD, error=str(halt.error), hold=halt.hold)
    has_own_reason = error is not None and not all(isinstance(member, ClockfenceError) for member in leaves(error))
    cause = halt.error.__cause__
    return Finish(
        ending=Finish.ENDING_FAILED,
        error=f"{own.error}; {halt.error}" if has_own_reason else str(halt.error),
        traceback=own.traceback or format_traceback(halt.error),
        final=halt.final or own.final or (isinstance(cause, NotPerformed) and is_final(cause)),
        retry_after_us=max(own.retry_after_us, longest_retry_after_us([cause] if cause else [])),
    )


def is_final(error: BaseException) -> bool:
    return isinstance(error, DoNotRetry) or (isinstance(error, NotPerformed) and bool(getattr(error, "final", False)))


def longest_retry_after_us(errors: Iterable[BaseException]) -> int:
    longest_us = 0
    for error in errors:
        if isinstance(error, NotPerformed):
            with contextlib.suppress(ClockfenceError):
                longest_us = max(longest_us, optional_us(getattr(error, "retry_after", None), "retry_after") or 0)
    return longest_us
