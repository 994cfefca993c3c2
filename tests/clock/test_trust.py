import pytest

from authority.clock.bound import Bound, Reading, Sample
from authority.clock.trust import Budget, Leap, Trust
from authority.clock.units import DAY_US, SECOND_US

YEAR_US = 365 * DAY_US


class Host:
    """Three sources and a wall clock, each at an offset from true time."""

    def __init__(self, true_us=1_800_000_000 * SECOND_US):
        self.true_us, self.wall_off_us = true_us, 0
        self.trust = Trust("ntp", "abc", Budget(SECOND_US // 2, 120 * SECOND_US))

    @property
    def reading(self):
        return Reading(self.true_us + self.wall_off_us, self.true_us - 777, self.true_us - 999)

    def rounds(self, count=3, offsets_us=(0, 0, 0), error_us=1000):
        for _ in range(count):
            self.true_us += 16 * SECOND_US
            at = [None if off is None else self.true_us + off for off in offsets_us]
            answers = [Sample(Bound(t - error_us, t + error_us), self.reading) if t else "no answer" for t in at]
            self.trust.observe(dict(zip("abc", answers, strict=True)), self.reading)
            now = self.now
        return now

    @property
    def now(self):
        return self.trust.judge(self.reading)

    def restarted(self, down_us):
        fresh, leap = Host(self.true_us + down_us), self.trust.leap
        fresh.wall_off_us = self.wall_off_us
        stored = leap and Leap(leap.expected_at(self.reading.mono), fresh.reading.mono, leap.size_us, restored=True)
        fresh.trust.restore(self.trust.mark, stored, 0, fresh.reading)
        return fresh


@pytest.fixture
def host():
    host = Host()
    assert host.rounds().trusted
    return host


def test_it_starts_uncertain_and_trusts_after_three_rounds():
    host = Host()
    assert host.now.bound is None
    assert "2 of 3 rounds" in host.rounds(2).reason
    assert host.rounds(1).trusted


@pytest.mark.parametrize(("step_us", "words"), [(SECOND_US, "ahead of"), (-3600 * SECOND_US, "1 h behind")])
def test_a_step_is_seen_without_a_poll_and_so_is_its_end(host, step_us, words):
    host.wall_off_us = step_us
    assert words in host.now.reason
    assert host.now.bound.contains(Bound(host.true_us, host.true_us))
    host.wall_off_us = 0
    assert host.now.trusted


def test_the_budget_is_measured_to_the_far_end_of_the_bound(host):
    host.wall_off_us = 499_000
    assert host.now.trusted
    host.wall_off_us = 499_001
    assert not host.now.trusted


@pytest.mark.parametrize("odd_one", [YEAR_US, -YEAR_US, None])
def test_one_liar_or_one_silence_changes_nothing(host, odd_one):
    assert host.rounds(20, (0, odd_one, 0)).trusted.contains(Bound(host.true_us, host.true_us))


def test_sources_with_no_majority_give_no_bound(host):
    assert "no 2 of the 3" in host.rounds(1, (0, SECOND_US, -SECOND_US)).reason
    assert not host.rounds(2).trusted
    assert host.rounds(1).trusted


def test_silence_is_ridden_out_until_the_samples_are_too_old(host):
    assert host.rounds(7, (None, None, None)).trusted
    assert "a: no answer" in host.rounds(1, (None, None, None)).reason


def test_one_slow_round_does_not_break_trust_but_slow_sources_do(host):
    assert host.rounds(1, error_us=SECOND_US).trusted
    assert "known only to" in host.rounds(3, error_us=SECOND_US).reason


def test_a_leap_latches_even_if_the_host_follows_and_across_a_restart(host):
    mark = host.trust.mark
    host.wall_off_us = YEAR_US
    assert "leapt" in host.rounds(9, [YEAR_US] * 3).reason
    host = host.restarted(DAY_US)
    now = host.rounds(9, [YEAR_US] * 3)
    assert (now.bound, now.mark) == (None, mark)
    host.wall_off_us = 0
    assert host.rounds().trusted


def test_sources_that_leap_one_at_a_time_latch_too(host):
    host.wall_off_us = YEAR_US
    host.rounds(1, (YEAR_US, None, None))
    host.rounds(1, (None, YEAR_US, None))
    assert "leapt" in host.rounds(5, [YEAR_US] * 3).reason


def test_an_operator_can_accept_a_leap_either_way(host):
    for offset_us, words in ((YEAR_US, "leapt"), (0, "behind")):
        host.wall_off_us = offset_us
        assert words in host.rounds(4, [offset_us] * 3).reason
        assert host.trust.accept(host.reading)
        assert host.rounds(1, [offset_us] * 3).trusted


def test_sources_behind_the_mark_are_not_believed_after_a_restart(host):
    host = host.restarted(SECOND_US)
    host.wall_off_us = -DAY_US
    assert "behind" in host.rounds(4, [-DAY_US] * 3).reason
    host.wall_off_us = 0
    assert host.rounds().trusted


def test_downtime_is_not_a_leap(host):
    assert host.restarted(YEAR_US).rounds().trusted


def test_an_acceptance_outranks_older_heads_and_spreads_to_other_nodes(host):
    other, old_mark = host.restarted(0), host.trust.mark
    for node in (host, other):
        node.wall_off_us = -DAY_US
        assert "behind" in node.rounds(4, [-DAY_US] * 3).reason
    host.trust.accept(host.reading)
    host.trust.restore(old_mark, None, 0, host.reading)
    other.trust.restore(host.trust.mark, None, 1, other.reading)
    assert host.now.trusted
    assert other.now.trusted


def test_a_liar_cannot_narrow_the_bound_while_an_honest_source_is_silent():
    trust, now = Trust("ntp", "abc", Budget(500_000, 10**6)), Reading(0, 0, 0)
    trust.observe({"a": Sample(Bound(-10, 10), now), "b": Sample(Bound(9, 20), now), "c": "no answer"}, now)
    assert trust.bound(now) == (-10, 20)


def test_an_override_yields_to_even_one_source_and_to_steps_that_add_up():
    def reading(wall_us):
        return Reading(10**12 + wall_us, 0, 0)

    trust = Trust("ntp", "abc", Budget(500_000, 10**6))
    assert trust.vouch(10**6, "sam", reading(0)) == ""
    assert [bool(trust.judge(reading(us)).trusted) for us in (0, 400_000, 800_000)] == [True, True, False]

    trust.observe({"a": Sample(Bound(10**9, 10**9), reading(0))}, reading(0))
    assert trust.judge(reading(400_000)).trusted is None
    assert "Set it right" in trust.vouch(10**6, "sam", reading(0))
