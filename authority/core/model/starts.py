"""The recent starts under one rate limit. They are stored, so that a new leader does not grant a period again."""

from dataclasses import dataclass, field

from authority.clock.bound import Bound
from authority.clock.units import Utc

_BUCKETS = 64  # Starts that are close together are kept as one, at the latest of their times.


def of_tenant(action: str, tenant: str) -> str:
    """The name of a tenant's starts. No action has a zero byte, so an action's own starts go by its name."""
    return f"{action}\0{tenant}"


def of_throttle(key: str) -> str:
    return f"\0{key}"


@dataclass(slots=True)
class Starts:
    period_us: int = 0  # The longest period of any limit that has counted them.
    buckets: list[tuple[Utc, int]] = field(default_factory=list)  # Each is a time and a count, oldest first.
    # The times at which waiting calls were told to come back. These only keep the line fair, and are not stored.
    promised: list[Utc] = field(default_factory=list, compare=False)
    has_gaps: bool = field(default=False, compare=False)  # True if a call has given up the time that it was promised.

    @property
    def forgotten_at(self) -> Utc:
        return self.buckets[-1][0] + self.period_us

    def count_since(self, since: Utc) -> int:
        return sum([count for at, count in self.buckets if at > since])

    def opens_at(self, rate: int, period_us: int) -> Utc:
        """The time from which fewer than `rate` of them are within the period."""
        for at, count in reversed(self.buckets):
            rate -= count
            if rate <= 0:
                return at + period_us
        return Utc(0)

    def add(self, count: int, period_us: int, now: Bound) -> None:
        self.period_us = max(self.period_us, period_us)
        buckets = self.buckets = [(at, earlier) for at, earlier in self.buckets if at + self.period_us > now.earliest]
        at = now.latest
        width_us = self.period_us // _BUCKETS + 1
        if buckets and int(buckets[-1][0]) // width_us >= int(at) // width_us:
            earlier_at, earlier_count = buckets.pop()
            at = max(at, earlier_at)
            count += earlier_count
        buckets.append((at, count))
