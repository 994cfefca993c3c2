"""Enums and errors, to and from their numbers on the wire."""

import re
from enum import StrEnum
from typing import Any, Generic, TypeVar

from worker_sdk import enums, errors
from worker_sdk.wire import types_pb2 as types

E = TypeVar("E", bound=StrEnum)

NAMESPACE_KEY = "clockfence-namespace"
REASON_KEY = "clockfence-reason"
LEADER_KEY = "clockfence-leader"

SHARED_NAME_SPACE = "step"
NAME_SPACES: dict[int, str] = {
    types.STEP_KIND_EVENT: "event",
    types.STEP_KIND_CHILD: "child",
    types.STEP_KIND_MESSAGE: "message",
    types.STEP_KIND_EMITTED: "emitted",
}
"""These kinds of step have names of their own within a run. The other kinds share theirs."""


def check_namespace(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,63}", name, re.ASCII):
        raise errors.InvalidRequest(f"bad namespace {name[:70]!r}: use 1 to 63 letters, digits, '.', '-' and '_'")
    return name


def _constant(cls: type) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).upper()


class Codes(Generic[E]):
    """Pairs an enum with the protobuf enum of the same name."""

    def __init__(self, enum: type[E], label: str) -> None:
        self._label = label
        self._numbers = {member: getattr(types, f"{_constant(enum)}_{member.name}") for member in enum}
        self._members = {number: member for member, number in self._numbers.items()}

    def number(self, member: E) -> Any:
        return self._numbers[member]

    def member(self, number: int) -> E:
        if number not in self._members:
            raise errors.InvalidRequest(f"unknown {self._label} number {number}")
        return self._members[number]

    def parse(self, text: str | None) -> Any:
        """The number for a name as a person writes it (`catch-up`, `CATCH_UP`); zero for None."""
        if text is None:
            return 0
        for member, number in self._numbers.items():
            if member.name == str(text).strip().upper().replace("-", "_").replace(" ", "_"):
                return number
        raise errors.InvalidRequest(f"{self._label} must be one of {', '.join(self._numbers)}, not {text!r}")


SCHEDULE_TYPES = Codes(enums.ScheduleType, "type")
SCHEDULE_STATES = Codes(enums.ScheduleState, "state")
RUN_STATES = Codes(enums.RunState, "state")
VERDICTS = Codes(enums.Verdict, "verdict")
MISSED = Codes(enums.Missed, "missed")
OVERLAP = Codes(enums.Overlap, "overlap")
ON_UNCERTAIN = Codes(enums.OnUncertain, "on_uncertain")
STEP_KINDS = Codes(enums.StepKind, "step kind")
STEP_STATES = Codes(enums.StepState, "step state")

_REASONS: dict[type[errors.ClockfenceError], Any] = {
    kind: getattr(types, f"REASON_{_constant(kind)}")
    for kind in (
        errors.InvalidRequest,
        errors.Conflict,
        errors.NotFound,
        errors.Unavailable,
        errors.ClockUncertain,
        errors.Denied,
        errors.LimitExceeded,
        errors.InDoubt,
        errors.StaleToken,
        errors.RunExpired,
        errors.Duplicate,
        errors.NotDue,
    )
}
_ERRORS = {reason: kind for kind, reason in _REASONS.items()}


def encode_error(error: errors.ClockfenceError) -> types.Error:
    reason = next((_REASONS[kind] for kind in type(error).__mro__ if kind in _REASONS), None)
    # A message may quote its input, and must fit in a gRPC trailer.
    return types.Error(reason=reason, message=str(error)[:600])


def decode_error(error: types.Error) -> errors.ClockfenceError:
    return _ERRORS.get(error.reason, errors.ClockfenceError)(error.message)


_TYPES = {
    "delay_us": enums.ScheduleType.DELAYED,
    "at": enums.ScheduleType.SCHEDULED,
    "cron": enums.ScheduleType.CRON,
    "interval_us": enums.ScheduleType.INTERVAL,
}


def schedule_type(definition: types.Definition) -> enums.ScheduleType:
    when = definition.WhichOneof("when")
    if when is None:
        raise errors.InvalidRequest("a schedule needs a delay, a date, a cron expression or an interval")
    return _TYPES[when]
