"""The work of one action that needs only a worker, with a line for each tenant. The tenants take turns."""

from collections import Counter

from authority.clock.units import Utc
from authority.core.dispatch.priority_queue import PriorityQueue
from authority.core.model import limits
from authority.core.model.cursor import Cursor
from authority.core.model.definition import Definition
from authority.core.model.run import Run

Work = Run | Cursor

_SHARED = ""  # The tenant of all work that lacks the label.


class Tenants:
    """It stands in for an action's PriorityQueue. A higher priority still goes first, whichever tenant has it."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.limits: object = None  # The limits by which tenants were parked.
        self.entries: dict[Work, str] = {}  # Each with its tenant.
        self.lines: dict[str, PriorityQueue[tuple[int, Utc], Work]] = {}
        self.turns: PriorityQueue[int, str] = PriorityQueue()  # Tenants, by the priority of their first work.
        self.parked: dict[str, None] = {}  # These are at a limit, and take no turn until that may have changed.
        self.openings: PriorityQueue[Utc, str] = PriorityQueue()  # When a parked tenant's rate limit has room again.
        self.running: Counter[str] = Counter()

    def tenant_of(self, work: Work) -> str:
        if isinstance(work, Run):
            return self._tenant_in(work.definition)
        # A cursor that has just lost its last active schedule leaves the queue before the next dispatch.
        return _SHARED if (schedule := work.newest_active) is None else self._tenant_in(schedule.definition)

    def _tenant_in(self, definition: Definition) -> str:
        for name, value in definition.labels:
            if name == self.label:
                return value
        return _SHARED

    def check_room(self, definition: Definition) -> None:
        if len(self.lines) >= limits.TENANTS and self._tenant_in(definition) not in self.lines:
            limits.check_count(len(self.lines) + 1, limits.TENANTS, f"tenants of {definition.action!r} with due work")

    # As a queue.

    def put(self, work: Work, key: tuple[int, Utc], rank: int) -> None:
        self.discard(work)
        tenant = self.entries[work] = self.tenant_of(work)
        if (line := self.lines.get(tenant)) is None:
            line = self.lines[tenant] = PriorityQueue()
        line.put(work, key, rank)
        self._queue_for_turn(tenant)

    def discard(self, work: Work) -> None:
        tenant = self.entries.pop(work, None)
        if tenant is None:
            return
        line = self.lines[tenant]
        line.discard(work)
        if line.entries:
            self._queue_for_turn(tenant)
            return
        del self.lines[tenant]
        self.turns.discard(tenant)
        self.parked.pop(tenant, None)
        self.openings.discard(tenant)

    def first(self) -> Work | None:
        tenant = self.turns.first()
        return None if tenant is None else self.lines[tenant].first()

    def _queue_for_turn(self, tenant: str) -> None:
        """A tenant keeps its place, unless the priority of its first work has changed."""
        key = self.lines[tenant].first_key()
        if key is not None and tenant not in self.parked and self.turns.key_of(tenant) != key[0]:
            self.turns.put(tenant, key[0])

    # Limits.

    def note_start(self, run: Run) -> None:
        """The tenant has had its turn, so it goes behind the others."""
        tenant = self.tenant_of(run)
        self.running[tenant] += 1
        if (priority := self.turns.key_of(tenant)) is not None:
            self.turns.put(tenant, priority)

    def note_end(self, run: Run) -> None:
        tenant = self.tenant_of(run)
        self.running[tenant] -= 1
        if not self.running[tenant]:
            del self.running[tenant]
        self.unpark(tenant)

    def park(self, tenant: str, until: Utc | None) -> None:
        """Without `until`, it stays parked until one of its attempts ends."""
        self.parked[tenant] = None
        self.turns.discard(tenant)
        if until is not None:
            self.openings.put(tenant, until)

    def unpark(self, tenant: str) -> None:
        if tenant in self.parked:
            del self.parked[tenant]
            self.openings.discard(tenant)
            self._queue_for_turn(tenant)
