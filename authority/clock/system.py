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
_NO_ESTIMATE_US = 16_000_000  # The kernel's estimated error from boot until a daemon writes one.

KERNEL_GROWTH_US = 500
"""What the kernel adds to its error bound every second."""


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
    _fields_ = (
        ("time", ctypes.c_long * 2),
        ("maxerror", ctypes.c_long),
        ("esterror", ctypes.c_long),
        ("rest", ctypes.c_long * 7),
    )


def can_read_kernel_error() -> bool:
    return sys.platform == "linux" and hasattr(ctypes.CDLL(None), "ntp_gettime")


def kernel_error_us() -> int | None:
    """The error bound that a time daemon keeps in the kernel. None if there is none, and zero if it wrote zero."""
    if not can_read_kernel_error():
        return None
    answer = _NtpTimeval()
    # Unlike adjtimex, this call has no way to write.
    state = ctypes.CDLL(None).ntp_gettime(ctypes.byref(answer))
    if state in (-1, _TIME_ERROR):
        return None
    # A daemon that measures its error also writes an estimate. Without one, whole seconds of growth began at zero.
    has_estimate = 0 < answer.esterror < _NO_ESTIMATE_US
    if not has_estimate and answer.maxerror % KERNEL_GROWTH_US == 0:
        return 0
    return int(answer.maxerror)
