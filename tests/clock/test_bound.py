import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from authority.clock.bound import Bound, Reading, Sample, agree, quorum
from authority.clock.gate import Now, gate
from authority.clock.units import SECOND_US


def test_a_liar_cannot_narrow_the_bound():
    assert agree([Bound(0, 10), Bound(0, 10), Bound(9, 10)], quorum(3)) == Bound(0, 10)


def test_no_majority_gives_no_bound():
    assert agree([Bound(0, 1), Bound(5, 6), Bound(10, 11)], quorum(3)) is None


@given(st.integers(1, 7), st.data())
def test_the_bound_holds_true_time_whatever_the_minority_says(sources, data):
    slack, anywhere = st.integers(0, 50), st.integers(-200, 200)
    honest = [Bound(-data.draw(slack), data.draw(slack)) for _ in range(quorum(sources))]
    liars = [Bound(*sorted([data.draw(anywhere), data.draw(anywhere)])) for _ in range(sources - len(honest))]
    bound = agree(honest + liars, quorum(sources))
    assert bound.earliest <= 0 <= bound.latest


def test_a_sample_widens_by_200_ppm():
    sample = Sample(Bound(0, 0), Reading(0, 0, 0))
    assert sample.at(Reading(0, SECOND_US, SECOND_US)) == Bound(SECOND_US - 200, SECOND_US + 200)


def test_a_suspend_widens_a_sample_to_cover_both_clocks():
    bound = Sample(Bound(0, 0), Reading(0, 0, 0)).at(Reading(0, mono=60 * SECOND_US, raw=SECOND_US))
    assert bound.contains(Bound(SECOND_US, 60 * SECOND_US))


@pytest.mark.parametrize(
    ("bound", "not_before", "expires_at", "verdict"),
    [
        (None, 0, 1, "CLOCK_UNCERTAIN"),
        (Bound(10, 20), 11, None, "NOT_READY"),
        (Bound(10, 20), 11, 15, "NOT_READY"),
        (Bound(10, 20), 10, 20, "EXPIRED"),
        (Bound(10, 20), 10, 21, "DISPATCHABLE"),
        (Bound(10, 20), 10, None, "DISPATCHABLE"),
    ],
)
def test_the_gate_in_its_order(bound, not_before, expires_at, verdict):
    assert gate(Now(0, 0, "ntp", bound, bound), not_before, expires_at) == verdict


@pytest.mark.slow
def test_mixing_kinds_of_time_fails_the_type_check(tmp_path):
    program = "from authority.clock.units import Mono, Utc\nUtc(1) < Utc(2) + 3\nUtc(1) < Mono(2)\nUtc(1) - Mono(2)"
    argv = [sys.executable, "-m", "mypy", "--config-file=", f"--cache-dir={tmp_path}", "-c", program]
    errors = [
        line for line in subprocess.run(argv, capture_output=True, text=True).stdout.splitlines() if ": error" in line
    ]
    assert [line.split(":")[1] for line in errors] == ["3", "4"]
