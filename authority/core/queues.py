"""Work that is due and waits its turn: first for its fence key, then for a worker."""

from collections import Counter
from typing import NamedTuple

from authority.clock.units import Utc
from authority.core.agenda import Agenda
from authority.core.model import Run, Task

Work = Run | Task


class Place(NamedTuple):
    action: str
    fence_key: str | None
    priority: int
    not_before: Utc
    accepted: int


class Queues:
    def __init__(self) -> None:
        self.places: dict[Work, Place] = {}
        self.backlog: Counter[str] = Counter()  # By action.
        self.holders: dict[str, Run] = {}
        self._lines: dict[str, Agenda[tuple[Utc, int], Work]] = {}  # By fence key.
        self._ready: dict[str, Agenda[tuple[int, Utc, int], Work]] = {}  # By action.

    def join(self, work: Work, place: Place) -> None:
        self.places[work] = place
        self.backlog[place.action] += 1
        key = place.fence_key
        if key is None or self.holders.get(key) is work:
            self._make_ready(work)
            return
        if key not in self._lines:
            self._lines[key] = Agenda()
        self._lines[key].put(work, (place.not_before, place.accepted))
        if self.ahead_of(work) is None:
            self._make_ready(work)

    def leave(self, work: Work) -> None:
        if (place := self.places.pop(work, None)) is None:
            return
        self.backlog[place.action] -= 1
        if not self.backlog[place.action]:
            del self.backlog[place.action]
            self._ready.pop(place.action, None)
        elif ready := self._ready.get(place.action):
            ready.discard(work)
        if place.fence_key is not None and (line := self._lines.get(place.fence_key)):
            line.discard(work)
            if not line:
                del self._lines[place.fence_key]
            self._offer(place.fence_key)

    def release(self, fence_key: str) -> None:
        del self.holders[fence_key]
        self._offer(fence_key)

    def front(self, action: str) -> Work | None:
        ready = self._ready.get(action)
        while ready and (first := ready.first()):
            if self.ahead_of(first[1]) is None:
                return first[1]
            ready.discard(first[1])  # Overtaken in its line; it is offered again in its turn.
        return None

    def ahead_of(self, work: Work) -> Work | None:
        """What keeps this from its fence key."""
        key = self.places[work].fence_key
        front = None if key is None else self.holders.get(key) or self._next_in_line(key)
        return None if front is work else front

    def _next_in_line(self, fence_key: str) -> Work | None:
        first = line.first() if (line := self._lines.get(fence_key)) else None
        return first[1] if first else None

    def _offer(self, fence_key: str) -> None:
        if fence_key not in self.holders and (work := self._next_in_line(fence_key)):
            self._make_ready(work)

    def _make_ready(self, work: Work) -> None:
        action, _, priority, not_before, accepted = self.places[work]
        if action not in self._ready:
            self._ready[action] = Agenda()
        self._ready[action].put(work, (-priority, not_before, accepted))
