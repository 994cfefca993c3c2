"""The words for states and policies. protos/clockfence/v1/types.proto explains each."""

from enum import StrEnum


class ScheduleType(StrEnum):
    DELAYED = "delayed"
    SCHEDULED = "scheduled"
    CRON = "cron"
    INTERVAL = "interval"


class ScheduleState(StrEnum):
    ACTIVE = "ACTIVE"
    PAUSED = "PAUSED"
    FINISHED = "FINISHED"
    CANCELLED = "CANCELLED"

    @property
    def live(self) -> bool:
        return self in ("ACTIVE", "PAUSED")


class RunState(StrEnum):
    READY = "READY"
    RUNNING = "RUNNING"
    WAITING = "WAITING"
    IN_DOUBT = "IN_DOUBT"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    EXPIRED = "EXPIRED"
    CANCELLED = "CANCELLED"
    SKIPPED = "SKIPPED"

    @property
    def finished(self) -> bool:
        return self not in ("READY", "RUNNING", "WAITING", "IN_DOUBT")

    @property
    def at_rest(self) -> bool:
        """Nothing more happens by itself."""
        return self.finished or self == "IN_DOUBT"


class Verdict(StrEnum):
    CLOCK_UNCERTAIN = "CLOCK_UNCERTAIN"
    NOT_READY = "NOT_READY"
    EXPIRED = "EXPIRED"
    DISPATCHABLE = "DISPATCHABLE"


class ClockState(StrEnum):
    TRUSTED = "TRUSTED"
    CLOCK_UNCERTAIN = "CLOCK_UNCERTAIN"


class Missed(StrEnum):
    CATCH_UP = "catch_up"
    SKIP = "skip"
    COALESCE = "coalesce"


class Overlap(StrEnum):
    SKIP = "skip"
    QUEUE = "queue"
    ALLOW = "allow"


class OnUncertain(StrEnum):
    HOLD = "hold"
    FINISH = "finish"


class StepKind(StrEnum):
    EFFECT = "effect"
    STEP = "step"
    SLEEP = "sleep"
    EVENT = "event"
    CHILD = "child"
    MESSAGE = "message"
    THROTTLE = "throttle"


class StepState(StrEnum):
    OPEN = "OPEN"
    DONE = "DONE"
    NOT_PERFORMED = "NOT_PERFORMED"
    TIMED_OUT = "TIMED_OUT"
