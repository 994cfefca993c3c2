"""What every timetable answers, and the two that are plain arithmetic."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from authority.clock.units import Utc


class Span(NamedTuple):
    """Consecutive boundaries."""

    first: Utc
    last: Utc
    size: int


class Timetable(Protocol):
    def next(self, after: Utc) -> Utc | None:
        """The first boundary later than `after`."""

    def span(self, after: Utc, until: Utc) -> Span | None:
        """The boundaries in (after, until], counted without visiting each."""


def each(timetable: Timetable, after: Utc) -> Iterator[Utc]:
    while (boundary := timetable.next(after)) is not None:
        yield boundary
        after = boundary


@dataclass(frozen=True, slots=True)
class Interval:
    """anchor + k * interval: it cannot drift, and a boundary is the same after any restart."""

    anchor: Utc
    interval_us: int

    def next(self, after: Utc) -> Utc:
        return after + self.interval_us - (after - self.anchor) % self.interval_us

    def span(self, after: Utc, until: Utc) -> Span | None:
        first = self.next(after)
        if first > until:
            return None
        more = (until - first) // self.interval_us
        return Span(first, first + more * self.interval_us, more + 1)


@dataclass(frozen=True, slots=True)
class Between:
    """Another timetable's boundaries from `start` to `end`, both included."""

    inner: Timetable
    start: Utc | None
    end: Utc | None

    def next(self, after: Utc) -> Utc | None:
        boundary = self.inner.next(self._from(after))
        return None if boundary is None or (self.end is not None and boundary > self.end) else boundary

    def span(self, after: Utc, until: Utc) -> Span | None:
        return self.inner.span(self._from(after), until if self.end is None else min(until, self.end))

    def _from(self, after: Utc) -> Utc:
        return after if self.start is None else max(after, self.start - 1)
