"""chrony's report, without a chronyd. `tests/peers/test_chrony.py` has a real one."""

import pytest

from authority.clock import chrony_packet
from authority.clock.bound import Bound, Reading
from authority.clock.chrony import ChronySource
from authority.clock.chrony_packet import Tracking
from authority.clock.ntp_packet import BadReply, StrayPacket
from authority.clock.units import DAY_US, SECOND_US
from tests.clock.chrony_report import NONCE, PACKET

START_US = 1_800_000_000 * SECOND_US


def patched(place, patch):
    return PACKET[:place] + patch + PACKET[place + len(patch) :]


def test_a_report_gives_what_chronyc_printed():
    tracking = chrony_packet.parse(PACKET, NONCE)
    assert tracking.correction_us == pytest.approx(-4_999_982, abs=5)
    assert tracking.error_us == pytest.approx(511 + 89 / 2, abs=5)
    assert tracking.updated_at // SECOND_US == 1_798_541_670


def test_a_chronyd_with_32_bit_times_is_understood():
    assert chrony_packet.parse(patched(56, b"\x7f\xff\xff\xff"), NONCE) == chrony_packet.parse(PACKET, NONCE)


@pytest.mark.parametrize(
    ("packet", "error", "words"),
    [
        (PACKET[:20], StrayPacket, "too short"),
        (patched(16, b"4321"), StrayPacket, "not chrony's reply"),
        (patched(0, b"\x07"), BadReply, "version 7"),
        (patched(8, b"\0\x02")[:28], BadReply, "refused"),
        (PACKET[:100], BadReply, "not a tracking report"),
        (patched(28, bytes([127, 127, 1, 1])), BadReply, "`local` reference"),
        (patched(54, b"\0\x03"), BadReply, "not synchronised"),
        (patched(96, b"\x01\x80\0\0"), BadReply, "negative"),
    ],
)
def test_a_bad_report_is_refused_with_its_reason(packet, error, words):
    with pytest.raises(error, match=words):
        chrony_packet.parse(packet, NONCE)


def check_age(age_s, interval_s):
    tracking = Tracking(0, 100, START_US - age_s * SECOND_US, interval_s * SECOND_US)
    return tracking.check_age(Bound(START_US, START_US), grace_us=120 * SECOND_US)


@pytest.mark.parametrize(("age_s", "interval_s"), [(129, 2), (3 * 1024, 1024)], ids=["after iburst", "longest poll"])
def test_a_lost_poll_does_not_make_a_report_stale(age_s, interval_s):
    assert check_age(age_s, interval_s) is None


@pytest.mark.parametrize(
    ("age_s", "interval_s", "words"), [(700, 64, "stale"), (9000, 86_400, "stale"), (-9, 1, "future")]
)
def test_an_update_that_is_too_old_or_has_not_happened_is_refused(age_s, interval_s, words):
    with pytest.raises(BadReply, match=words):
        check_age(age_s, interval_s)


class ScriptedChrony(ChronySource):
    """Each question comes a second after the last."""

    def __init__(self):
        super().__init__(None, grace_us=DAY_US)
        self.true_us = self.updated_us = START_US
        self.host_offset_us = self.correction_us = 0

    async def _read_report(self):
        self.true_us += SECOND_US
        now = Reading(self.true_us + self.host_offset_us, self.true_us - START_US, self.true_us - START_US)
        tracking = Tracking(self.correction_us, 100, self.updated_us, 64 * SECOND_US)
        return tracking, tracking.sample(now, now)

    async def error_s(self):
        return round(((await self.ask())["chrony"].bound.middle - self.true_us) / SECOND_US)


async def test_a_step_is_not_followed_until_chrony_has_measured_it():
    chrony = ScriptedChrony()
    assert await chrony.error_s() == 0
    chrony.host_offset_us = 5 * SECOND_US
    assert await chrony.error_s() == 0
    assert await chrony.error_s() == 0

    # The step was right after all: the machine had been paused, and its monotonic clock had not counted that.
    chrony.updated_us = chrony.true_us + chrony.host_offset_us
    assert await chrony.error_s() == 5


async def test_a_step_by_chrony_itself_changes_nothing():
    chrony = ScriptedChrony()
    chrony.host_offset_us = 5 * SECOND_US
    chrony.correction_us = -5 * SECOND_US
    assert await chrony.error_s() == 0
    chrony.host_offset_us = chrony.correction_us = 0
    assert await chrony.error_s() == 0
