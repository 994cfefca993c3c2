"""Work that is due and waits its turn: first for its fence key, and then for a worker."""

from typing import NamedTuple

from authority.clock.units import Utc
from authority.core.dispatch.priority_queue import PriorityQueue
from authority.core.dispatch.tenants import Tenants
from authority.core.model.cursor import Cursor
from authority.core.model.run import Run

Work = Run | Cursor


class Place(NamedTuple):
    """The first two fields order the work on one fence key."""

    not_before: Utc
    accepted: int
    priority: int
    action: str
    fence_key: str | None  # None if the work needs no key, or already holds it.


class ReadyQueue:
    def __init__(self) -> None:
        self.places: dict[Work, Place] = {}
        self.backlog: dict[str, int] = {}  # How much work is due, by action.
        self.holders: dict[str, str] = {}  # The id of the run that holds each fence key.
        self.next_for_key: dict[str, Work] = {}
        self.behind: dict[str, PriorityQueue[Utc, Work]] = {}  # The rest of a key's line. Most keys never have one.
        # What needs only a worker, by action.
        self.startable: dict[str, PriorityQueue[tuple[int, Utc], Work] | Tenants] = {}
        self.tenants: dict[str, Tenants] = {}  # By action, for those with limits per tenant.

    def join(self, work: Work, place: Place) -> None:
        self.places[work] = place
        if place.action in self.backlog:
            self.backlog[place.action] += 1
        else:
            self.backlog[place.action] = 1
            self.startable[place.action] = self.tenants.get(place.action) or PriorityQueue()
        key = place.fence_key
        if key is not None and (first := self.next_for_key.setdefault(key, work)) is not work:
            if self.places[first][:2] < place[:2]:
                self._put_behind(key, work)
                return
            self._put_behind(key, first)
            self.next_for_key[key] = work
        if key not in self.holders:
            self._make_startable(work, place)

    def leave(self, work: Work) -> None:
        place = self.places.pop(work, None)
        if place is None:
            return
        self.startable[place.action].discard(work)
        if self.backlog[place.action] > 1:
            self.backlog[place.action] -= 1
        else:
            del self.backlog[place.action]
            del self.startable[place.action]
        key = place.fence_key
        if key is None:
            return
        line = self.behind.get(key)
        if line is None:
            del self.next_for_key[key]
            return
        if self.next_for_key[key] is work:
            successor = line.first()
            assert successor is not None
            line.discard(successor)
            self.next_for_key[key] = successor
            self._offer_key(key)
        else:
            line.discard(work)
        if not line.entries:
            del self.behind[key]

    def take_key(self, key: str, run_id: str) -> None:
        self.holders[key] = run_id
        if (work := self.next_for_key.get(key)) is not None:
            self.startable[self.places[work].action].discard(work)

    def release_key(self, key: str) -> None:
        self.holders.pop(key, None)
        if key in self.next_for_key:
            self._offer_key(key)

    def divide(self, action: str, tenants: Tenants | None) -> None:
        """From now on an action that has a backlog is served by these tenants' turns, or as one line."""
        waiting = sorted(self.startable[action].entries, key=lambda work: self.places[work][:2])
        self.startable[action] = tenants or PriorityQueue()
        if tenants is None:
            del self.tenants[action]
        else:
            self.tenants[action] = tenants
        for work in waiting:
            self._make_startable(work, self.places[work])

    def front(self, action: str) -> Work | None:
        """The work that should start next for this action."""
        startable = self.startable.get(action)
        return None if startable is None else startable.first()

    def blocker_id(self, work: Work) -> str | None:
        """The id of what keeps queued work from its fence key, if anything does."""
        key = self.places[work].fence_key
        if key is None:
            return None
        first = self.next_for_key[key]
        return self.holders.get(key) or (None if first is work else first.id)

    def _offer_key(self, key: str) -> None:
        if key not in self.holders:
            work = self.next_for_key[key]
            self._make_startable(work, self.places[work])

    def _make_startable(self, work: Work, place: Place) -> None:
        self.startable[place.action].put(work, (-place.priority, place.not_before), place.accepted)

    def _put_behind(self, key: str, work: Work) -> None:
        place = self.places[work]
        self.startable[place.action].discard(work)
        if key not in self.behind:
            self.behind[key] = PriorityQueue()
        self.behind[key].put(work, place.not_before, place.accepted)
