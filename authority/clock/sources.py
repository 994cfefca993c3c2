"""What a source of time must do, and the two that need no network."""

from collections.abc import Sequence
from typing import Protocol

from authority.clock import system
from authority.clock.bound import Bound, Sample
from authority.clock.trust import ROUNDS_TO_TRUST, Round


class Source(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def names(self) -> Sequence[str]: ...

    async def ask(self) -> Round: ...

    def pause_s(self, settling: bool) -> float:
        """The time until the next round. `settling`: the last agreed, and trust needs more."""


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
        # Start at once; but after a step, "steady" should mean seconds.
        return 0.01 if self._rounds < ROUNDS_TO_TRUST else 1.0

    def _sample(self) -> Sample | str:
        now = system.read()
        return Sample(Bound(now.wall, now.wall), now)


class KernelSource(HostSource):
    """The host's clock, within the error that its time daemon vouches for."""

    kind = "kernel"

    def _sample(self) -> Sample | str:
        error_us, now = system.kernel_error_us(), system.read()
        if error_us is None:
            return "the kernel reports an unsynchronised clock; start chrony or PTP, or use --ntp"
        return Sample(Bound(now.wall - error_us, now.wall + error_us), now)
