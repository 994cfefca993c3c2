"""The source of time, and the budget for it, that the settings choose."""

from authority.assembly.readers import CHRONY_PORT
from authority.assembly.settings import Settings
from authority.clock.chrony import REPORT_AGE_US, ChronySource
from authority.clock.ntp import NtpSource
from authority.clock.sources import HostSource, KernelSource, Source
from authority.clock.trust import Budget
from authority.clock.units import SECOND_US
from worker_sdk.address import Address

# By default chronyd gives its report to any local user on this port. Its Unix socket is for root and its own user.
_DEFAULT_CHRONY = Address("127.0.0.1", CHRONY_PORT)


def source(settings: Settings) -> Source:
    if settings.ntp:
        return NtpSource(settings.ntp, settings.ntp_poll, settings.ntp_allow_local)
    if settings.clock == "chrony":
        return ChronySource(settings.chrony or _DEFAULT_CHRONY, grace_us=int(settings.max_sample_age * SECOND_US))
    return KernelSource() if settings.clock == "kernel" else HostSource()


def budget(settings: Settings) -> Budget:
    sample_age_us = int(settings.max_sample_age * SECOND_US)
    if settings.clock == "chrony":
        sample_age_us = min(sample_age_us, REPORT_AGE_US)
    return Budget(int(settings.skew_budget * SECOND_US), sample_age_us, settings.accept_leaps)
