"""A host whose clocks move only when told to, and a source of time that is always right."""

from authority.clock.bound import Bound, Reading, Sample
from authority.clock.trust import Round
from authority.clock.units import Mono, Utc


class VirtualTime:
    kind = "virtual"
    names = ("virtual",)

    def __init__(self, start: Utc) -> None:
        self.true = start
        self.wall_offset_us = 0
        self._origin = start - 123_456_789  # So that monotonic time is never mistaken for anything else.

    def read(self) -> Reading:
        mono = Mono(self.true - self._origin)
        return Reading(self.true + self.wall_offset_us, mono, mono)

    async def ask(self) -> Round:
        return {self.kind: Sample(Bound(self.true, self.true), self.read())}

    def pause_s(self, settling: bool) -> float:
        return 1.0
