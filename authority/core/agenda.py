"""A priority queue from which any item can be withdrawn."""

import heapq
from typing import Any, Generic, TypeVar

T = TypeVar("T")
K = TypeVar("K")


class Agenda(Generic[K, T]):
    """Lowest key first; of equal keys, the one that was put first."""

    __slots__ = ("_entries", "_heap", "_puts")

    def __init__(self) -> None:
        self._heap: list[tuple[Any, int, T]] = []
        self._entries: dict[T, tuple[Any, int, T]] = {}
        self._puts = 0

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, item: T, key: K) -> None:
        self.discard(item)
        self._puts += 1
        self._entries[item] = entry = (key, self._puts, item)
        heapq.heappush(self._heap, entry)

    def discard(self, item: T) -> None:
        # The heap keeps the entry until it surfaces, or until such entries outnumber the rest.
        if self._entries.pop(item, None) and len(self._heap) > 2 * len(self._entries) + 64:
            self._heap = list(self._entries.values())
            heapq.heapify(self._heap)

    def first(self) -> tuple[K, T] | None:
        while self._heap:
            key, _, item = entry = self._heap[0]
            if self._entries.get(item) is entry:
                return key, item
            heapq.heappop(self._heap)
        return None

    def pop_until(self, limit: K) -> T | None:
        """Take out the first item, if its key is at most `limit`."""
        if self.first() is None or self._heap[0][0] > limit:
            return None
        item = heapq.heappop(self._heap)[2]
        del self._entries[item]
        return item
