"""Decides whether the clock is trusted, from the sources' samples and a reading of the host.

Nothing here is remembered as a verdict. `judge` compares afresh each time, so a step of the wall
clock has no window between polls in which to pass unseen.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from authority.clock.bound import Bound, Reading, Sample, agree, quorum
from authority.clock.gate import Now
from authority.clock.units import SECOND_US, Mono, Utc, spoken, stamp

ROUNDS_TO_TRUST = 3
LEAP_LIMIT_US = 1000 * SECOND_US
_ACCEPT = "Fix the sources or, if their time is right, run `clockfence clock accept`"
_TO_NARROW = {
    "chrony": "Give chrony nearer sources, or raise --skew-budget",
    "kernel": "The kernel adds 0.5 ms a second until its daemon next polls. Use --clock chrony, or a lower maxpoll",
}

Round = Mapping[str, Sample | str]
"""What each source that was asked gave: a sample, or the reason for none."""


class Leap(NamedTuple):
    """The sources leapt ahead, and have not come back."""

    expected: Utc  # What the time was at `since`, by the bound from before the leap.
    since: Mono
    size_us: int
    restored: bool = False  # Read from the store, so `expected` lacks the time spent down.

    def expected_at(self, mono: Mono) -> Utc:
        return self.expected + (mono - self.since)

    def is_over(self, bound: Bound, mono: Mono) -> bool:
        slack_us = max(LEAP_LIMIT_US, self.size_us // 2) if self.restored else LEAP_LIMIT_US // 2
        return bound.earliest - self.expected_at(mono) <= slack_us


class Override(NamedTuple):
    """An operator vouches for the host's clock. Steps still show, against `steady`, and they add up."""

    until: Mono
    by: str
    steady: Sample


@dataclass(frozen=True)
class Budget:
    skew_us: int
    sample_age_us: int
    accepts_leaps: bool = False  # True if a leap ahead is taken for a sleep that no monotonic clock counted.


class Trust:
    def __init__(self, kind: str, sources: Sequence[str], budget: Budget) -> None:
        self.kind = kind
        self.budget = budget
        self.samples: dict[str, Sample] = {}
        self.problems = dict.fromkeys(sources, "no answer yet")
        self.mark = Utc(0)
        self.leap: Leap | None = None
        self.override: Override | None = None
        self.acceptances = 0
        self.rounds = 0  # Agreeing ones, in a row.
        self._needed = quorum(len(sources))
        self._last: Sample | None = None  # The bound after the last round.
        self._running: Sample | None = None  # The last trusted bound, which outlives its samples.

    def observe(self, answers: Round, now: Reading) -> None:
        if self.bound(now) is None:
            self.rounds = 0
        for source, answer in answers.items():
            self.problems[source] = answer if isinstance(answer, str) else ""
            if isinstance(answer, Sample) and not self._has_better(source, answer, now):
                self.samples[source] = answer
        bound = self.bound(now)
        if bound is None:
            self.rounds = 0
        elif sum(isinstance(answer, Sample) for answer in answers.values()) >= self._needed:
            self._count_round(bound, now)
        elif self._last and self._last.at(now).gap_us(bound) > self.budget.skew_us:
            self._count_round(bound, now)  # Sources can change sides one round at a time.

    def _has_better(self, source: str, sample: Sample, now: Reading) -> bool:
        """One slow reply should not widen a bound that a recent quick one gave."""
        kept = self.samples.get(source)
        return (
            kept is not None
            and now.mono - kept.taken.mono < self.budget.sample_age_us // 4
            and sample.at(now).contains(kept.at(now))
        )

    def _count_round(self, bound: Bound, now: Reading) -> None:
        last = self._last.at(now) if self._last else bound
        self.rounds = self.rounds + 1 if last.gap_us(bound) <= self.budget.skew_us else 1
        self._last = Sample(bound, now)
        if self.leap is not None and self.leap.is_over(bound, now.mono):
            self.leap = None
        if self.leap is None and self._running is not None and not self.budget.accepts_leaps:
            expected = self._running.at(now).latest
            if bound.earliest - expected > LEAP_LIMIT_US:
                self.leap = Leap(expected, now.mono, bound.earliest - expected)

    def bound(self, now: Reading) -> Bound | None:
        fresh = self._fresh(now)
        agreed = agree(fresh, self._needed)
        # A silent source may be an honest one. Then fewer of those that answer are sure to cover true time.
        silent = len(self.problems) - len(fresh)
        return agree(fresh, self._needed - silent) if agreed and silent else agreed

    def _fresh(self, now: Reading) -> list[Bound]:
        oldest = now.mono - self.budget.sample_age_us
        return [sample.at(now) for sample in self.samples.values() if sample.taken.mono >= oldest]

    def judge(self, now: Reading) -> Now:
        bound, source = self.bound(now), self.kind
        if self.override is not None and (vouched := self._vouched(self.override, bound, now)):
            bound, source = vouched, "override"
        if bound is None:
            return Now(
                now.mono, self.mark, source, reason=self._why_no_bound(now), guess=self._guess_without_sources(now)
            )
        offset_us = now.wall - bound.middle
        if latch := self.latch(bound):
            return Now(now.mono, self.mark, source, None, None, offset_us, latch, self._guess_without_sources(now))
        if reason := self._why_out_of_budget(bound, now.wall):
            return Now(now.mono, self.mark, source, bound, None, offset_us, reason, bound.earliest)
        if self.rounds < ROUNDS_TO_TRUST and source != "override":
            reason = f"the time sources have agreed for {self.rounds} of {ROUNDS_TO_TRUST} rounds. Wait a moment"
            return Now(now.mono, self.mark, source, bound, None, offset_us, reason, bound.earliest)
        self.mark = max(self.mark, bound.earliest)
        self._running = Sample(bound, now)
        return Now(now.mono, self.mark, source, bound, bound, offset_us)

    def judge_once(self, answers: Round, now: Reading) -> Now:
        """The verdict on one round alone, for a check that dispatches nothing."""
        self.observe(answers, now)
        self.rounds = ROUNDS_TO_TRUST
        return self.judge(now)

    def _guess_without_sources(self, now: Reading) -> Utc:
        return now.wall if self._running is None else self._running.at(now).earliest

    def _vouched(self, override: Override, bound: Bound | None, now: Reading) -> Bound | None:
        """It stands in for sources that give no time. It never overrules ones that do."""
        if now.mono >= override.until:
            self.override = None
            return None
        if bound is not None:
            return bound if self.rounds < ROUNDS_TO_TRUST else None
        if self._samples_gap_us(now) > self.budget.skew_us:
            return None
        host, steady = Bound(now.wall, now.wall), override.steady.at(now)
        return host if steady.gap_us(host) <= self.budget.skew_us else steady

    def _samples_gap_us(self, now: Reading) -> int:
        """How far the host is from the nearest source that answers, even if those are too few for a bound."""
        return min((sample.gap_us(Bound(now.wall, now.wall)) for sample in self._fresh(now)), default=0)

    def vouch(self, for_us: int, by: str, now: Reading) -> str:
        """Start an override, or end one. Returns why not, if the host's clock is known to be wrong."""
        host, known = Bound(now.wall, now.wall), self.bound(now) or (self._running and self._running.at(now))
        gap_us = max(known.gap_us(host) if known else 0, self._samples_gap_us(now))
        if for_us and gap_us > self.budget.skew_us:
            return f"this host's clock is at least {spoken(gap_us)} from the last time known. Set it right"
        self.override = Override(now.mono + for_us, by, Sample(host, now)) if for_us else None
        return ""

    def best_guess(self, now: Reading) -> Utc:
        """For telling people when something happened. Never for a decision."""
        known = self.bound(now) or (self._running and self._running.at(now))
        return known.middle if known else now.wall

    def latch(self, bound: Bound | None) -> str:
        """Why the sources themselves are not believed; empty if they are."""
        if self.leap is not None:
            return f"the time sources leapt {spoken(self.leap.size_us)} ahead. {_ACCEPT}"
        if bound is not None and bound.latest < self.mark:
            behind = spoken(self.mark - bound.latest)
            return f"the time sources are {behind} behind {stamp(self.mark)}, which has passed. {_ACCEPT}"
        return ""

    def _why_out_of_budget(self, bound: Bound, wall: Utc) -> str:
        budget_us = self.budget.skew_us
        if max(wall - bound.earliest, bound.latest - wall) > budget_us:
            offset_us, error_us = wall - bound.middle, bound.latest - bound.middle
            if error_us > abs(offset_us):
                advice = _TO_NARROW.get(self.kind, "Use nearer sources, or raise --skew-budget")
                return (
                    f"the time is known only to ±{spoken(error_us)}, and the skew budget is "
                    f"{spoken(budget_us)}. {advice}"
                )
            return (
                f"this host's clock is {spoken(offset_us)} {'ahead of' if offset_us > 0 else 'behind'} true "
                f"time (±{spoken(error_us)}), and the skew budget is {spoken(budget_us)}. Fix its time sync"
            )
        return ""

    def _why_no_bound(self, now: Reading) -> str:
        fresh, of = len(self._fresh(now)), len(self.problems)
        if fresh >= self._needed:
            return f"no {self._needed} of the {of} time sources agree. Compare their offsets"
        if daemon_problem := self.problems.get(self.kind):  # chrony and the kernel are each their kind's one source.
            return daemon_problem
        problems = "; ".join(f"{source}: {why}" for source, why in self.problems.items() if why)
        return (
            f"{fresh} of {of} time sources answered in the last {spoken(self.budget.sample_age_us)}, and "
            f"it takes {self._needed}" + (f" ({problems})" if problems else "")
        )

    def restore(self, mark: Utc, leap: Leap | None, acceptances: int, now: Reading) -> None:
        """Take on what another leader stored, unless an operator has overruled it since."""
        if acceptances < self.acceptances:
            return
        if acceptances > self.acceptances:
            self.acceptances, self.mark = acceptances, mark
            self.leap = self._running = None
        self.mark = max(self.mark, mark)
        bound = self.bound(now)
        if self.leap is None and leap is not None and not (bound and leap.is_over(bound, now.mono)):
            self.leap = leap

    def accept(self, now: Reading) -> bool:
        """An operator vouches for the sources. False if they give no time to vouch for."""
        if (bound := self.bound(now)) is not None:
            self.acceptances += 1
            self.mark = min(self.mark, bound.earliest)
            self.leap = self._running = None
        return bound is not None
