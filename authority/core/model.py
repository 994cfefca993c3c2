"""The things that the core keeps in memory. Each is equal only to itself."""

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

from authority.clock.units import Mono, Utc, stamp
from authority.core.definition import Definition, Retry
from authority.core.moves import MOVES, IllegalMove
from authority.timetable.boundaries import Span, Timetable
from worker_sdk.enums import RunState, ScheduleState
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

NOT_STARTED = "never started"  # The ending of a claim whose handler was never called.
_CALLS_KEPT = 4


class Called:
    """Remembers the first call that changed it and the latest few, so that a retry of one changes nothing."""

    __slots__ = ()
    calls: tuple[str, ...]

    def remember(self, call_id: str) -> None:
        self.calls = (*self.calls[:1], *self.calls[1:][-_CALLS_KEPT:], call_id)  # type: ignore[misc]


def spread_us(seed: str, limit_us: int) -> int:
    """A number below the limit that looks random, and is the same after any restart."""
    return int.from_bytes(blake2b(seed.encode(), digest_size=8).digest()) % limit_us if limit_us else 0


def recurring_run_id(task_id: str, first: Utc, last: Utc) -> str:
    return f"{task_id}:{stamp(last)}" if first == last else f"{task_id}:{stamp(first)}..{stamp(last)}"


@dataclass(slots=True, eq=False)
class Schedule(Called):
    definition: Definition
    accepted: int
    calls: tuple[str, ...]
    state: ScheduleState = ScheduleState.ACTIVE
    run_id: str = ""
    filed: int = 0  # The batch that finished it; zero while it is live.
    pruned: bool = False

    @property
    def id(self) -> str:
        return self.definition.schedule_id


class Drop(NamedTuple):
    """Boundaries in (after, until] are to be recorded as skipped when the cursor reaches them."""

    after: Utc
    until: Utc
    why: str


@dataclass(slots=True, eq=False)
class Task:
    """The cursor of the recurring schedules that share a task id."""

    id: str
    timing: bytes  # The encoded definition that `timetable` is made from.
    anchor: Utc
    timetable: Timetable
    cursor: Utc
    drops: tuple[Drop, ...] = ()
    schedules: tuple[Schedule, ...] = ()
    next: Utc | None = None
    filed: int = 0
    forgotten: Span | None = None

    @property
    def speaker(self) -> Schedule | None:
        """The schedule that its runs are made from: the newest that is not paused."""
        active = (schedule for schedule in self.schedules if schedule.state is ScheduleState.ACTIVE)
        return max(active, key=lambda schedule: schedule.accepted, default=None)

    def due_at(self, boundary: Utc) -> Utc:
        jitter_us = self.schedules[0].definition.policy.jitter_us
        return boundary + (jitter_us and spread_us(recurring_run_id(self.id, boundary, boundary), jitter_us))


@dataclass(slots=True, eq=False)
class Lease:
    """The part of a claim that lives on this leader's monotonic clock."""

    worker: str
    ttl_us: int
    until: Mono
    timeout_at: Mono | None
    held_by_clock: bool = False
    excused: bool = False  # For a while no leader was listening, so losing it costs no attempt.
    void: bool = False  # The store was rewound under it. That costs no attempt either.


@dataclass(slots=True, eq=False)
class Run(Called):
    """protos/clockfence/store/records.proto explains the stored fields."""

    id: str
    definition: Definition
    accepted: int
    scheduled_at: Utc
    not_before: Utc
    span: Span | None = None
    tz_version: str = ""
    state: RunState = RunState.READY
    attempt: int = 0
    attempts_forgiven: int = 0
    retry: Retry | None = None
    resumes: bool = False
    claims: tuple[types.Claim, ...] = ()
    key_held_since: Utc | None = None
    cancelled: bool = False
    revoked: str = ""
    undated: bool = False  # Enqueued while uncertain: `not_before` is only a time known to be past.
    backoff_us: int | None = None
    wake_at: Utc | None = None
    waits: tuple[str, ...] = ()
    steps: int = 0
    step_bytes: int = 0
    result_json: str = ""
    error: str = ""
    traceback: str = ""
    hold: types.Hold | None = None
    skipped: tuple[str, ...] = ()
    key_salt: int = 0
    throttled_until: Utc | None = None
    finished_at: Utc | None = None
    shared_with: tuple[str, ...] = ()
    calls: tuple[str, ...] = ()
    filed: int = 0
    pruned: bool = False
    lease: Lease | None = None

    @property
    def token(self) -> int:
        """The latest one; zero if it was never claimed."""
        return self.claims[-1].token if self.claims else 0

    @property
    def attempts_used(self) -> int:
        return self.attempt - self.attempts_forgiven

    @property
    def is_first_start(self) -> bool:
        """Of a claimed run: has no handler been called for it before?"""
        return all(claim.ending == NOT_STARTED for claim in self.claims[:-1])

    @property
    def fence_key(self) -> str:
        return self.definition.shared_fence_key or self.id

    @property
    def expires_at(self) -> Utc | None:
        return self._after_due(self.definition.policy.expires_in_us)

    @property
    def start_by(self) -> Utc | None:
        return self._after_due(self.definition.policy.start_within_us)

    @property
    def deadline(self) -> Utc | None:
        """When it can no longer be claimed."""
        return self.expires_at if self.attempt else self._after_due(self.definition.policy.window_us)

    @property
    def due_at(self) -> Utc:
        due_at = self.not_before if self.wake_at is None else max(self.wake_at, self.not_before)
        return due_at if self.throttled_until is None else max(due_at, self.throttled_until)

    def fall_due(self, at: Utc, seed: str = "") -> None:
        self.not_before = at + spread_us(seed or self.id, self.definition.policy.jitter_us)

    def move(self, state: RunState) -> None:
        if state is not self.state and (self.state, state) not in MOVES:
            raise IllegalMove(f"run {self.id!r} cannot go from {self.state} to {state}")
        self.state = state

    def _after_due(self, us: int | None) -> Utc | None:
        return None if us is None else self.not_before + us


class Stowed(NamedTuple):
    """A schedule with its run or cursor, which all have one id; and when it is next due."""

    schedule: Schedule
    work: Run | Task
    at: Utc


@dataclass(slots=True, eq=False)
class Session:
    """One stream from one worker."""

    worker: str
    ttl_us: int
    handlers: dict[str, work.Handler]
    retries: dict[str, Retry]  # By action, for schedules that set none.
    heard_at: Mono  # When its latest heartbeat arrived.
    heartbeat: int = 0
    slots: int = 0
    closed: bool = False


@dataclass(slots=True)
class Claimant:
    holder_digest: bytes
    ttl_us: int
    until: Mono


@dataclass(slots=True, eq=False)
class NamedLease:
    name: str
    holder: Claimant | None = None
    token: int = 0
    waiting: dict[bytes, Claimant] = field(default_factory=dict)  # In order of arrival.
