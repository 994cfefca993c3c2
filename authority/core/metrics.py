"""What a node has counted in one namespace. It outlives terms, and no decision reads it."""

from bisect import bisect_left
from collections import Counter, deque
from dataclasses import dataclass, field

from authority.clock.units import Mono

BUCKETS_US = (1000, 2500, 5000, 10_000, 25_000, 100_000, 500_000, 2_500_000, 10_000_000, 60_000_000, 600_000_000)


@dataclass
class Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS_US) + 1))
    sum_us: int = 0

    def add(self, us: int) -> None:
        self.counts[bisect_left(BUCKETS_US, us)] += 1
        self.sum_us += us


@dataclass
class Metrics:
    counts: Counter[str] = field(default_factory=Counter)
    lateness: Histogram = field(default_factory=Histogram)  # From due to claimed.
    commits: Histogram = field(default_factory=Histogram)
    contradictions: deque[tuple[Mono, str, str]] = field(default_factory=lambda: deque(maxlen=20))  # Run and effect.
    last_failed: str = ""
