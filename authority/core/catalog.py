"""Live runs or schedules, by id and by search term, in order of time."""

import heapq
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from sortedcontainers import SortedList

T = TypeVar("T")

EVERYTHING = "all"
Position = tuple[int, str]
"""A time in microseconds, and an id."""

START: Position = (-(2**63), "")
_END_US = 2**63


def term(*parts: object) -> str:
    return sys.intern("\0".join(map(str, parts)))


class Shelf(NamedTuple):
    """Each item is on exactly one, so a query by any of these three only merges shelves."""

    action: str
    state: str
    type: str


@lru_cache(maxsize=4096)
def shelve(action: str, state: str, type: str) -> tuple[Shelf, str]:
    """One shared copy of the shelf, and its term."""
    return Shelf(action, state, type), term("shelf", action, state, type)


class Catalog(Generic[T]):
    def __init__(self) -> None:
        self.by_id: dict[str, T] = {}
        self.shelves: Counter[Shelf] = Counter()
        self._listed: dict[str, tuple[int, Shelf, tuple[str, ...]]] = {}
        self._entries: SortedList[tuple[str, int, str]] = SortedList()

    def put(self, id: str, item: T, at_us: int, shelf: tuple[str, str, str], terms: Iterable[str]) -> None:
        shared_shelf, shelf_term = shelve(*shelf)
        listing = (at_us, shared_shelf, (shelf_term, *terms))
        if self._listed.get(id) != listing:
            self.remove(id)
            self._listed[id] = listing
            self.shelves[shared_shelf] += 1
            for one in listing[2]:
                self._entries.add((one, at_us, id))
        self.by_id[id] = item

    def remove(self, id: str) -> bool:
        if self.by_id.pop(id, None) is None:
            return False
        at_us, shelf, terms = self._listed.pop(id)
        self.shelves[shelf] -= 1
        if not self.shelves[shelf]:
            del self.shelves[shelf]
        for one in terms:
            self._entries.remove((one, at_us, id))
        return True

    def count(self, term: str) -> int:
        return self._entries.bisect_left((term, _END_US, "")) - self._entries.bisect_left((term, *START))

    def walk(self, terms: Iterable[str], after: Position = START) -> Iterator[Position]:
        """Everything under any of the terms, from just past a position."""
        ranges = (self._entries.irange((one, *after), (one, _END_US, ""), (False, False)) for one in terms)
        return heapq.merge(*((entry[1:] for entry in entries) for entries in ranges))

    def under(self, term: str) -> list[T]:
        return [self.by_id[id] for _, id in self.walk([term])]

    def by_state(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for shelf, count in self.shelves.items():
            counts[str(shelf.state)] += count
        return counts
