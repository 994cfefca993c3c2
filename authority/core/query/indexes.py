"""The search terms of runs and schedules, and the index of those that are in memory.

An index is brought up to date only when somebody reads it, so work that nobody lists never pays for one.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from sortedcontainers import SortedList

from authority.core.model.definition import Definition
from authority.core.model.run import Run
from authority.core.model.schedule import Schedule

T = TypeVar("T", Run, Schedule)

EVERYTHING = "all"
Position = tuple[int, str]
"""A time in microseconds, and an id."""

START: Position = (-(2**63), "")
_END_US = 2**63


def term(*parts: object) -> str:
    return "\0".join(map(str, parts))


def label_terms(definition: Definition) -> list[str]:
    return [term("label", *label) for label in definition.labels]


def work_term(definition: Definition) -> str:
    return f"work\0{definition.work!a}"


def schedule_terms(definition: Definition) -> list[str]:
    applied = [term("applied", definition.applied_from)] if definition.applied_from else []
    return [*label_terms(definition), *applied, work_term(definition)]


def run_terms(run: Run) -> list[str]:
    """A run is found by its own id without a term, which spares most runs an entry."""
    names = dict.fromkeys((run.definition.task_id, *run.schedule_ids))
    return label_terms(run.definition) + [term("of", name) for name in names if name != run.id]


class Bucket(NamedTuple):
    """Each item is in exactly one, so a query by any of these three fields only merges buckets."""

    action: str
    state: str
    type: str


@lru_cache(maxsize=4096)
def bucket_term(bucket: Bucket) -> str:
    return term("bucket", *bucket)


class Listing(NamedTuple):
    """Where an index has one item."""

    at_us: int
    bucket: Bucket
    terms: list[str]


class Index(Generic[T]):
    def __init__(self, items: dict[str, T], listing_of: Callable[[T], Listing | None]) -> None:
        self.items: dict[str, T] = items
        self.listing_of: Callable[[T], Listing | None] = listing_of
        self.stale: dict[str, None] = {}  # The ids whose entries may be missing or wrong.
        self.listings: dict[str, Listing] = {}
        self.buckets: Counter[Bucket] = Counter()
        self.entries: SortedList[tuple[str, int, str]] = SortedList()

    def note_removal(self, id: str) -> None:
        if id in self.listings:
            self.stale[id] = None
        else:
            self.stale.pop(id, None)

    def catch_up(self, most: int) -> bool:
        """Correct the entries of at most this many items. True if the index is then up to date."""
        for id in list(islice(reversed(self.stale), most)):
            del self.stale[id]
            item = self.items.get(id)
            self._relist(id, None if item is None else self.listing_of(item))
        if not self.stale:
            self.stale.clear()  # A dict gives back its memory only when it is cleared.
        return not self.stale

    def count(self, term: str) -> int:
        return self.entries.bisect_left((term, _END_US, "")) - self.entries.bisect_left((term, *START))

    def walk(self, terms: Iterable[str], after: Position = START) -> Iterator[Position]:
        """Everything under any of the terms, from just past a position."""
        ranges = (self.entries.irange((one, *after), (one, _END_US, ""), (False, False)) for one in terms)
        return heapq.merge(*((entry[1:] for entry in entries) for entries in ranges))

    def _relist(self, id: str, listing: Listing | None) -> None:
        if listing == self.listings.get(id):
            return
        self._remove(id)
        if listing is not None:
            self._add(id, listing)

    def _add(self, id: str, listing: Listing) -> None:
        self.listings[id] = listing
        self.buckets[listing.bucket] += 1
        for one in (bucket_term(listing.bucket), *listing.terms):
            self.entries.add((one, listing.at_us, id))

    def _remove(self, id: str) -> None:
        if id not in self.listings:
            return
        listing: Listing = self.listings.pop(id)
        self.buckets[listing.bucket] -= 1
        if not self.buckets[listing.bucket]:
            del self.buckets[listing.bucket]
        for one in (bucket_term(listing.bucket), *listing.terms):
            self.entries.remove((one, listing.at_us, id))
