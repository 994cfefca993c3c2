"""An NTP request, and RFC 5905's checks on the reply. Pure."""

import math
from ipaddress import IPv4Address

from ntplib import NTPException, NTPPacket

from authority.clock.bound import Bound, Reading, Sample, drift_us
from authority.clock.units import SECOND_US, Utc

_ORIGIN = slice(24, 32)
_TRANSMIT_AT = 40
_ROUNDING_US = 2  # Each of two timestamps is rounded to a float, and then to a microsecond.
_CLIENT, _SERVER = 3, 4
_UNSYNCHRONISED = 3
_MAX_STRATUM = 15
_MAX_DISTANCE_US = 16 * SECOND_US
_ERA_S = 2**32
_UNIX_EPOCH_S = 2_208_988_800
# Timestamps wrap every 136 years, first in 2036. Read them as 2000 to 2136, whatever the host believes.
_PIVOT_S = _UNIX_EPOCH_S + 946_684_800


class StrayPacket(ValueError):
    """Not an answer to this request. The real one may still come."""


class BadReply(ValueError):
    """The server's answer gives no usable time."""


class KissOfDeath(BadReply):
    def __init__(self, code: bytes) -> None:
        super().__init__(f"Kiss-o'-Death {code.decode()}")
        self.code = code


def is_local_reference(reference_id: int) -> bool:
    """True for 127.127.1.x, by which a daemon says that its only reference is its own clock."""
    return reference_id >> 8 == 0x7F7F01


def request(nonce: bytes) -> bytes:
    """The server echoes the transmit field, so a random one proves its reply and leaks no time."""
    blank: bytes = NTPPacket(version=4, mode=_CLIENT).to_data()
    return blank[:_TRANSMIT_AT] + nonce


def parse(packet: bytes, nonce: bytes, sent: Reading, received: Reading, allow_local: bool = False) -> Sample:
    reply = _decode(packet, nonce)
    code = reply.ref_id.to_bytes(4)
    if reply.stratum == 0 and code in (b"RATE", b"DENY", b"RSTR"):
        raise KissOfDeath(code)
    if reply.leap == _UNSYNCHRONISED or not 1 <= reply.stratum <= _MAX_STRATUM:
        raise BadReply("the server says that it is not synchronised")
    if is_local_reference(reply.ref_id) and not allow_local:
        raise BadReply(
            f"the server answers from its own undisciplined local clock (reference id {IPv4Address(code)}). "
            "To take that as true time, pass --ntp-allow-local"
        )
    if not reply.recv_timestamp or not reply.tx_timestamp:
        raise BadReply("the reply has a zero timestamp")
    arrived_at = _utc(reply.recv_timestamp)
    left_at = _utc(reply.tx_timestamp)
    if left_at < arrived_at or (reply.ref_timestamp and left_at < _utc(reply.ref_timestamp)):
        raise BadReply("the reply's timestamps run backwards")
    distance_s = reply.root_delay / 2 + reply.root_dispersion + 2.0**reply.precision
    error_us = math.ceil(distance_s * SECOND_US) + _ROUNDING_US
    if error_us >= _MAX_DISTANCE_US:
        raise BadReply("the server's root distance is 16 s or more")

    elapsed_us = max(received.mono - sent.mono, received.raw - sent.raw)
    round_trip_us = max(0, elapsed_us + drift_us(elapsed_us) - (left_at - arrived_at))
    # The way back took between none and all of the round trip, however uneven the path.
    return Sample(Bound(left_at - error_us, left_at + round_trip_us + error_us), received)


def _decode(packet: bytes, nonce: bytes) -> NTPPacket:
    reply = NTPPacket()
    try:
        reply.from_data(packet)
    except NTPException:
        raise StrayPacket(f"a packet of {len(packet)} bytes is too short") from None
    if reply.mode != _SERVER or reply.version not in (3, 4):
        raise StrayPacket(f"mode {reply.mode}, version {reply.version} is not a server's reply")
    # ntplib gives the origin as a float, which has lost the last bits of the nonce.
    if packet[_ORIGIN] != nonce:
        raise StrayPacket("the origin does not match the request")
    return reply


def _utc(timestamp_s: float) -> Utc:
    whole_s, fraction_s = divmod(timestamp_s, 1)
    unix_s = (int(whole_s) - _PIVOT_S) % _ERA_S + _PIVOT_S - _UNIX_EPOCH_S
    return Utc(unix_s * SECOND_US + round(fraction_s * SECOND_US))
