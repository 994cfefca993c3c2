"""What a source of time must do, and the two that need no network."""

from collections.abc import Sequence
from typing import Protocol

from authority.clock import system
from authority.clock.bound import Bound, Sample
from authority.clock.trust import ROUNDS_TO_TRUST, Round

_INSTEAD = "Use --clock chrony or --ntp"
_UNSYNCHRONISED = f"the kernel reports an unsynchronised clock, as it does under chrony without rtcsync. {_INSTEAD}"
_UNREADABLE = f"the kernel's error bound cannot be read without Linux's ntp_gettime, which musl lacks. {_INSTEAD}"
_NO_BOUND = (
    "the time daemon gave the kernel an error of zero, as linuxptp and systemd-timesyncd do whatever the offset. "
    f"That is no bound. {_INSTEAD}"
)


class Source(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def names(self) -> Sequence[str]: ...

    async def ask(self) -> Round: ...

    def pause_s(self, settling: bool) -> float:
        """The time until the next round. `settling`: the last agreed, and trust needs more."""


def local_pause_s(rounds: int) -> float:
    """A source on this host is trusted at once when the node starts. After a step, "steady" should mean seconds."""
    return 0.01 if rounds < ROUNDS_TO_TRUST else 1.0


class HostSource:
    """Takes the host's word. A step shows as a disagreement with the last sample."""

    kind = "host"

    def __init__(self) -> None:
        self.names = [self.kind]
        self._rounds = 0

    async def ask(self) -> Round:
        self._rounds += 1
        return {self.kind: self._sample()}

    def pause_s(self, settling: bool) -> float:
        return local_pause_s(self._rounds)

    def _sample(self) -> Sample | str:
        now = system.read()
        return Sample(Bound(now.wall, now.wall), now)


class KernelSource(HostSource):
    """The host's clock, within the error that its time daemon vouches for."""

    kind = "kernel"

    def __init__(self) -> None:
        super().__init__()
        self._daemon_wrote_zero = False

    def _sample(self) -> Sample | str:
        error_us = system.kernel_error_us()
        now = system.read()
        if error_us is None:
            return _UNSYNCHRONISED if system.can_read_kernel_error() else _UNREADABLE
        # The kernel adds to a zero every second, and the sum is no more of a bound than the zero was.
        has_grown_from_zero = self._daemon_wrote_zero and error_us % system.KERNEL_GROWTH_US == 0
        self._daemon_wrote_zero = error_us == 0 or has_grown_from_zero
        if self._daemon_wrote_zero:
            return _NO_BOUND
        return Sample(Bound(now.wall - error_us, now.wall + error_us), now)
