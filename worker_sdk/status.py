"""What an authority says of itself."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from worker_sdk.enums import ClockState
from worker_sdk.records import optional_instant, optional_seconds
from worker_sdk.wire import authority_pb2 as api


@dataclass(frozen=True, slots=True)
class ClockSource:
    name: str
    offset: float | None
    error: float | None
    age: float | None
    problem: str | None


@dataclass(frozen=True, slots=True)
class Clock:
    state: ClockState
    reason: str | None
    offset: float | None
    """The authority's host minus true time."""
    earliest: datetime | None
    latest: datetime | None
    sources: tuple[ClockSource, ...]
    kind: str
    skew_budget: float
    latched: bool
    override_left: float | None
    override_by: str | None

    @classmethod
    def of(cls, message: api.Clock) -> Self:
        sources = (
            ClockSource(
                s.name,
                optional_seconds(s, "offset_us"),
                optional_seconds(s, "error_us"),
                optional_seconds(s, "age_us"),
                s.problem or None,
            )
            for s in message.sources
        )
        return cls(
            state=ClockState.TRUSTED if message.trusted else ClockState.CLOCK_UNCERTAIN,
            reason=message.reason or None,
            offset=optional_seconds(message, "offset_us"),
            earliest=optional_instant(message, "earliest_us"),
            latest=optional_instant(message, "latest_us"),
            sources=tuple(sources),
            kind=message.kind,
            skew_budget=message.skew_budget_us / 1e6,
            latched=message.latched,
            override_left=optional_seconds(message, "override_left_us"),
            override_by=message.override_by or None,
        )


@dataclass(frozen=True, slots=True)
class WorkerStatus:
    id: str
    actions: tuple[str, ...]
    slots: int
    running: int
    hung_threads: int = 0
    clock_offset: float | None = None
    """Its host's clock minus true time. None for an earlier SDK, and while the authority's clock is uncertain."""

    @classmethod
    def of(cls, message: api.WorkerStatus) -> Self:
        offset = optional_seconds(message, "clock_offset_us")
        return cls(message.id, tuple(message.actions), message.slots, message.running, message.hung_threads, offset)


@dataclass(frozen=True, slots=True)
class Alert:
    name: str
    labels: dict[str, str]
    summary: str


@dataclass(frozen=True, slots=True)
class Status:
    """Of the node that answered. From `workers` on, only a leader knows."""

    namespace: str
    clock: Clock
    leading: bool
    leader: str | None
    leader_overridden: bool
    authority_version: int
    alerts: tuple[Alert, ...]
    store: str
    store_problem: str | None
    store_used: int
    store_quota: int | None
    """Both in bytes."""
    held: str | None
    """Why dispatch waits for `resume_dispatch`."""
    workers: tuple[WorkerStatus, ...]
    schedules: dict[str, int]
    runs: dict[str, int]
    backlog: int
    counts: dict[str, int]
    set_aside: tuple[str, ...]
    no_room: str | None
    """Why new work is refused."""
    pending_bytes: int
    history_bytes: int

    @classmethod
    def of(cls, message: api.Status) -> Self:
        return cls(
            namespace=message.namespace,
            clock=Clock.of(message.clock),
            leading=message.leading,
            leader=message.leader or None,
            authority_version=message.authority_version,
            store=message.store,
            store_problem=message.store_problem or None,
            workers=tuple(map(WorkerStatus.of, message.workers)),
            schedules=dict(sorted(message.schedules.items())),
            runs=dict(sorted(message.runs.items())),
            backlog=message.backlog,
            counts=dict(sorted(message.counts.items())),
            set_aside=tuple(message.set_aside),
            store_used=message.store_used_bytes,
            store_quota=message.store_quota_bytes or None,
            leader_overridden=message.leader_overridden,
            alerts=tuple(Alert(alert.name, dict(alert.labels), alert.summary) for alert in message.alerts),
            held=message.held or None,
            no_room=message.no_room or None,
            pending_bytes=message.pending_bytes,
            history_bytes=message.history_bytes,
        )
