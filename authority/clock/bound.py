"""An interval that holds true time: how a sample ages, and how several agree."""

from collections.abc import Sequence
from typing import NamedTuple

from authority.clock.units import Mono, Utc

DRIFT_PPM = 200


def drift_us(elapsed_us: int) -> int:
    return -(-elapsed_us * DRIFT_PPM // 1_000_000)


class Reading(NamedTuple):
    """The host's clocks at one moment."""

    wall: Utc
    mono: Mono  # Counts suspend, but is slewed along with the wall clock.
    raw: Mono  # Is never slewed, but stops in suspend.


class Bound(NamedTuple):
    earliest: Utc
    latest: Utc

    @property
    def middle(self) -> Utc:
        return self.earliest + (self.latest - self.earliest) // 2

    def gap_us(self, other: "Bound") -> int:
        """How far apart the two are; zero if they overlap."""
        return max(0, other.earliest - self.latest, self.earliest - other.latest)

    def contains(self, other: "Bound") -> bool:
        return self.earliest <= other.earliest and other.latest <= self.latest


class Sample(NamedTuple):
    """A bound that held at a reading."""

    bound: Bound
    taken: Reading

    def at(self, now: Reading) -> Bound:
        # After a suspend or a hard slew the two clocks disagree, and either may be the right one.
        least_us, most_us = sorted((now.mono - self.taken.mono, now.raw - self.taken.raw))
        margin_us = drift_us(most_us)
        return Bound(self.bound.earliest + least_us - margin_us, self.bound.latest + most_us + margin_us)


def quorum(sources: int) -> int:
    """How many of the configured sources must agree, given that (n - 1) // 2 may lie."""
    return sources - (sources - 1) // 2


def agree(bounds: Sequence[Bound], needed: int) -> Bound | None:
    """Span every point that `needed` of the bounds cover.

    The tightest overlap would not be safe: a liar could narrow it to a wrong point.
    """
    ends = [end for bound in bounds for end in bound]
    covered = [end for end in ends if sum(earliest <= end <= latest for earliest, latest in bounds) >= needed]
    return Bound(min(covered), max(covered)) if covered else None
