"""A priority queue from which any item can be withdrawn.

Not a heap: that keeps withdrawn entries until it is rebuilt, and rebuilding a large one stalls the event loop.
"""

from typing import Any, Generic, TypeVar

from sortedcontainers import SortedList

T = TypeVar("T")
K = TypeVar("K")


class Agenda(Generic[K, T]):
    """Lowest key first; of equal keys, the lowest rank, and then the one that was put first."""

    __slots__ = ("_entries", "_ordered", "_puts")

    def __init__(self) -> None:
        self._ordered: SortedList[tuple[Any, int, int, T]] = SortedList()
        self._entries: dict[T, tuple[Any, int, int, T]] = {}
        self._puts = 0

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, item: T, key: K, rank: int = 0) -> None:
        self.discard(item)
        self._puts += 1
        self._entries[item] = entry = (key, rank, self._puts, item)
        self._ordered.add(entry)

    def discard(self, item: T) -> None:
        if entry := self._entries.pop(item, None):
            self._ordered.remove(entry)

    def first(self) -> tuple[K, T] | None:
        if not self._entries:
            return None
        key, _, _, item = self._ordered[0]
        return key, item

    def pop_until(self, limit: K) -> T | None:
        """Take out the first item, if its key is at most `limit`."""
        if not self._entries or self._ordered[0][0] > limit:
            return None
        item = self._ordered.pop(0)[-1]
        del self._entries[item]
        return item
