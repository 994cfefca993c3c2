"""The request for chrony's tracking report, and the bound that a report gives. Pure.

This is version 6 of chrony's command protocol, which `candm.h` in its source defines.
"""

import math
import struct
from typing import NamedTuple

from authority.clock.bound import Bound, Reading, Sample
from authority.clock.ntp_packet import BadReply, StrayPacket, is_local_reference
from authority.clock.units import SECOND_US, Utc, spoken

_VERSION = 6
_REQUEST, _REPLY = 1, 2
_TRACKING_COMMAND, _TRACKING_REPLY = 33, 5
_UNSYNCHRONISED = 3
_NO_HIGH_SECONDS = 0x7FFFFFFF  # A chronyd with a 32-bit time_t sends this as the upper half of a time.

# Version, type, command, sequence number.
_REQUEST_HEADER = struct.Struct("!BB2xH2x4s8x")
# Version, type, kind of reply, status, sequence number.
_REPLY_HEADER = struct.Struct("!BB4xHH6x4s8x")
# Reference id, leap status, reference time in three parts, correction, root delay, root dispersion, update interval.
_TRACKING = struct.Struct("!I22xHIII4s20x4s4s4s")
_REPLY_BYTES = _REPLY_HEADER.size + _TRACKING.size

_MISSED_UPDATES = 8  # After this many polls without an answer, NTP calls a server unreachable.
_LONGEST_POLL_US = 1024 * SECOND_US  # chrony's default. A longer interval between updates was an outage.


class Tracking(NamedTuple):
    """What a synchronised chrony knows of its host's clock."""

    correction_us: int  # True time minus the host's clock.
    error_us: int  # How wrong the correction may be.
    updated_at: Utc  # When chrony last measured the clock against its sources.
    update_interval_us: int  # The time between its last two measurements.

    def sample(self, sent: Reading, received: Reading) -> Sample:
        """The bound is centred on chrony's time and not on the host's, so a host that is off is seen to be off."""
        elapsed_us = received.mono - sent.mono
        # The report was made between the two readings. Meanwhile chrony may have stepped the clock, or slewed it
        # by up to a tenth of the time that passed.
        walls = (sent.wall + elapsed_us, received.wall)
        error_us = self.error_us + elapsed_us // 10
        earliest = min(walls) + self.correction_us - error_us
        latest = max(walls) + self.correction_us + error_us
        return Sample(Bound(earliest, latest), received)

    def is_recent(self, now: Bound, within_us: int) -> bool:
        """True if the update was made within that time. It is dated to its sample, which may be one interval older."""
        return now.earliest - within_us - self.update_interval_us <= self.updated_at <= now.latest

    def check_age(self, now: Bound, grace_us: int) -> None:
        """chrony goes on calling itself synchronised long after its sources have fallen silent."""
        age_us = now.middle - self.updated_at
        if age_us > grace_us + _MISSED_UPDATES * min(self.update_interval_us, _LONGEST_POLL_US):
            raise BadReply(f"chrony's report is stale: its last update was {spoken(age_us)} ago. See `chronyc sources`")
        if self.updated_at > now.latest + SECOND_US:
            raise BadReply(
                f"chrony's last update is {spoken(age_us)} in the future. "
                "This host's clock was set back, or that chrony keeps another host's clock"
            )


def request(nonce: bytes) -> bytes:
    """chronyd does not answer a request that is shorter than the reply."""
    return _REQUEST_HEADER.pack(_VERSION, _REQUEST, _TRACKING_COMMAND, nonce).ljust(_REPLY_BYTES, b"\0")


def parse(packet: bytes, nonce: bytes) -> Tracking:
    _check_header(packet, nonce)
    reference_id, leap, high_s, low_s, nanoseconds, *floats = _TRACKING.unpack_from(packet, _REPLY_HEADER.size)
    correction_s, delay_s, dispersion_s, interval_s = map(_float, floats)
    if is_local_reference(reference_id):
        raise BadReply("chrony is on its `local` reference, which is only this host's clock. See `chronyc sources`")
    if leap == _UNSYNCHRONISED:
        raise BadReply("chrony is not synchronised. See `chronyc sources`")
    if delay_s < 0 or dispersion_s < 0:
        raise BadReply("chrony reports a negative root delay or dispersion")

    updated_s = low_s if high_s == _NO_HIGH_SECONDS else high_s << 32 | low_s
    rounding_s = abs(correction_s) / 2**23  # The correction has 24 significant bits.
    return Tracking(
        correction_us=round(correction_s * SECOND_US),
        error_us=math.ceil((dispersion_s + delay_s / 2 + rounding_s) * SECOND_US) + 1,
        updated_at=Utc(updated_s * SECOND_US + nanoseconds // 1000),
        update_interval_us=max(0, round(interval_s * SECOND_US)),
    )


def _check_header(packet: bytes, nonce: bytes) -> None:
    if len(packet) < _REPLY_HEADER.size:
        raise StrayPacket(f"a packet of {len(packet)} bytes is too short")
    version, packet_type, kind, status, sequence = _REPLY_HEADER.unpack_from(packet)
    if packet_type != _REPLY or sequence != nonce:
        raise StrayPacket("it is not chrony's reply to the request")
    if version != _VERSION:
        raise BadReply(f"chronyd speaks version {version} of its command protocol, and Clockfence speaks {_VERSION}")
    if status:
        raise BadReply(f"chronyd refused to give its tracking report, with status {status}")
    if kind != _TRACKING_REPLY or len(packet) < _REPLY_BYTES:
        raise BadReply("chronyd's reply is not a tracking report")


def _float(data: bytes) -> float:
    """chrony's own format: a signed exponent of 7 bits, and then a signed fraction of 25."""
    exponent, fraction = divmod(int.from_bytes(data, signed=True), 2**25)
    if fraction >= 2**24:
        fraction -= 2**25
    return math.ldexp(fraction, exponent - 25)
