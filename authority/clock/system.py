"""The only module of the authority that reads the system's clocks."""

import ctypes
import sys
import time

from authority.clock.bound import Reading
from authority.clock.units import MILLISECOND_US, Mono, Utc

# macOS has no BOOTTIME, and its MONOTONIC counts suspend.
_COUNTS_SUSPEND = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_NOT_SLEWED = getattr(time, "CLOCK_MONOTONIC_RAW", time.CLOCK_MONOTONIC)
_TIME_ERROR = 5


def mono() -> Mono:
    return Mono(time.clock_gettime_ns(_COUNTS_SUSPEND) // 1000)


def read() -> Reading:
    # A pause between the reads would look like a step.
    while True:
        before = mono()
        wall_ns, raw_ns = time.time_ns(), time.clock_gettime_ns(_NOT_SLEWED)
        if mono() - before < MILLISECOND_US:
            return Reading(Utc(wall_ns // 1000), before, Mono(raw_ns // 1000))


class _NtpTimeval(ctypes.Structure):
    _fields_ = (("time", ctypes.c_long * 2), ("maxerror", ctypes.c_long), ("rest", ctypes.c_long * 8))


def kernel_error_us() -> int | None:
    """The error bound that chrony or PTP keeps in the kernel, or None if it keeps none."""
    if sys.platform != "linux":
        return None
    answer = _NtpTimeval()
    # Unlike adjtimex, this call has no way to write.
    state = ctypes.CDLL(None).ntp_gettime(ctypes.byref(answer))
    return None if state in (-1, _TIME_ERROR) else int(answer.maxerror)
