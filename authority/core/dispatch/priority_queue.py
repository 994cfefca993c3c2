"""A priority queue from which any item can be withdrawn."""

import heapq
from typing import Any, Generic, TypeVar

T = TypeVar("T")
K = TypeVar("K")

_KEY = 0
_ITEM = 3
_LEAST_TO_REBUILD = 64


class PriorityQueue(Generic[K, T]):
    """The lowest key comes first. Of equal keys, the lowest rank does, and then the item that was put first.

    An entry is a key, a rank, a serial number and the item. Withdrawing an item blanks its entry, which stays in the
    heap until it reaches the top, or until blank entries are the majority.
    """

    __slots__ = ("_heap", "_puts", "entries")

    def __init__(self) -> None:
        self.entries: dict[T, list[Any]] = {}
        self._heap: list[list[Any]] = []
        self._puts = 0

    def put(self, item: T, key: K, rank: int = 0) -> None:
        if item in self.entries:
            self.discard(item)
        self._puts += 1
        self.entries[item] = entry = [key, rank, self._puts, item]
        heapq.heappush(self._heap, entry)

    def discard(self, item: T) -> None:
        entry = self.entries.pop(item, None)
        if entry is None:
            return
        entry[_ITEM] = None
        if self._heap[0] is entry:
            heapq.heappop(self._heap)
        elif len(self._heap) > 2 * len(self.entries) + _LEAST_TO_REBUILD:
            self._heap = list(self.entries.values())
            heapq.heapify(self._heap)

    def key_of(self, item: T) -> K | None:
        entry = self.entries.get(item)
        return None if entry is None else entry[_KEY]

    def first(self) -> T | None:
        heap = self._heap
        while heap:
            item: T | None = heap[0][_ITEM]
            if item is not None:
                return item
            heapq.heappop(heap)
        return None

    def first_key(self) -> K | None:
        return None if self.first() is None else self._heap[0][_KEY]

    def pop_until(self, limit: K) -> T | None:
        """Take out the first item, if its key is at most `limit`."""
        item = self.first()
        if item is None or self._heap[0][_KEY] > limit:
            return None
        heapq.heappop(self._heap)
        del self.entries[item]
        return item

    def peek_until(self, limit: K, most: int) -> list[T]:
        """The first items whose keys are at most `limit`. They stay in the queue."""
        taken: list[list[Any]] = []
        while len(taken) < most and self.first() is not None and self._heap[0][_KEY] <= limit:
            taken.append(heapq.heappop(self._heap))
        for entry in taken:
            heapq.heappush(self._heap, entry)
        return [entry[_ITEM] for entry in taken]
