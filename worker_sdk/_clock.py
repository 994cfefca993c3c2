"""The only module of the SDK that reads a clock. No decision reads the wall clock."""

import time
from typing import NewType

Mono = NewType("Mono", float)
"""Seconds on this process's monotonic clock."""

NEVER = Mono(float("inf"))
GIVE_UP_AT = 0.8
"""The share of a lease's TTL after which its holder stops trusting it."""
BEATS_PER_TTL = 5

_DRIFT = 0.001
_suspended_s = 0.0


def now() -> Mono:
    """It counts suspend, and no time daemon can slow it."""
    global _suspended_s
    if not hasattr(time, "CLOCK_BOOTTIME"):
        return Mono(
            time.clock_gettime(time.CLOCK_MONOTONIC_RAW) if hasattr(time, "CLOCK_MONOTONIC_RAW") else time.monotonic()
        )
    # Linux has no one clock that does both. BOOTTIME runs ahead of MONOTONIC by the time suspended.
    _suspended_s = max(_suspended_s, time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic())
    return Mono(time.clock_gettime(time.CLOCK_MONOTONIC_RAW) + _suspended_s)


def wall_us() -> int:
    """Only for showing an operator how far off this host is."""
    return time.time_ns() // 1000


def deadline(sent_at: Mono, duration_us: float) -> Mono:
    """When a duration from the authority runs out, erring early."""
    return Mono(sent_at + duration_us / 1e6 * (1 - _DRIFT))
