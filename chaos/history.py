"""What happened in one scenario, as the harness saw it. Times are true Unix seconds."""

from dataclasses import dataclass, field

from chaos.provider import Entry
from worker_sdk import InvalidRequest


class Unplayable(InvalidRequest):
    """The scenario or the worker is at fault, not a promise."""


@dataclass
class Job:
    """One execution that the harness intends."""

    run_id: str
    due_s: float
    expires_s: float = float("inf")
    must_run: bool = True  # False for one that is not due before the scenario ends.
    state: str | None = ""  # At the end, by the product. None if it has no record; empty if it was never asked.


@dataclass
class Fault:
    what: str
    start_s: float
    end_s: float = float("inf")
    holds: bool = False  # The leader's clock is out of budget, so nothing may start.
    delays: bool = False  # Deliveries may arrive late.
    frozen: str = ""  # The worker that cannot be blamed for acting late.


@dataclass(frozen=True)
class Violation:
    promise: str
    what: str
    events: tuple[Entry, ...] = ()


@dataclass
class History:
    scenario: str
    seed: int
    store: str
    own_handlers: bool
    start_s: float = 0
    end_s: float = 0
    took_s: float = 0
    jobs: dict[str, Job] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    ledger: list[Entry] = field(default_factory=list)
    clocks: list[tuple[float, str, str]] = field(default_factory=list)
    """What each authority said of itself. It is drawn, and never judged."""
    violations: list[Violation] = field(default_factory=list)

    def describe(self, entry: Entry) -> str:
        what = f"{entry.kind} {entry.detail}".strip()
        return f"{entry.at_s - self.start_s:7.3f} s  {entry.worker}  {what}  run {entry.run_id}  token {entry.token}"
