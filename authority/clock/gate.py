"""The time as a decision sees it, and the one test that every start and every effect must pass."""

from dataclasses import dataclass

from authority.clock.bound import Bound
from authority.clock.units import Mono, Utc
from worker_sdk.enums import Verdict
from worker_sdk.errors import ClockUncertain

_NO_GUESS = Utc(0)


@dataclass(frozen=True, slots=True)
class Now:
    mono: Mono
    mark: Utc  # The highest trusted `earliest`: a time that has certainly passed. Zero before any.
    source: str
    bound: Bound | None = None  # Enough to count a delay from. None if absent or latched.
    trusted: Bound | None = None  # The same bound, if the clock is trusted.
    offset_us: int = 0
    reason: str = ""  # Why it is not trusted.
    guess: Utc = _NO_GUESS  # While it is not trusted: the time by the best evidence left, erring early where it can.

    def need_bound(self) -> Bound:
        if self.bound is None:
            raise ClockUncertain(f"a relative time needs a bound on the clock: {self.reason}")
        return self.bound

    def need_trust(self) -> Bound:
        if self.trusted is None:
            raise ClockUncertain(f"the clock is uncertain: {self.reason}")
        return self.trusted


def gate(now: Now, not_before: Utc, expires_at: Utc | None) -> Verdict:
    if now.trusted is None:
        return Verdict.CLOCK_UNCERTAIN
    if now.trusted.earliest < not_before:
        return Verdict.NOT_READY
    if expires_at is not None and now.trusted.latest >= expires_at:
        return Verdict.EXPIRED
    return Verdict.DISPATCHABLE
