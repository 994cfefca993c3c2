"""An NTP request, and RFC 5905's checks on the reply. Pure."""

import struct

from authority.clock.bound import Bound, Reading, Sample, drift_us
from authority.clock.units import SECOND_US, Utc

_PACKET = struct.Struct("!BBbbII4sQ8sQQ")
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


def request(nonce: bytes) -> bytes:
    """The server echoes the transmit field, so a random one proves its reply and leaks no time."""
    return _PACKET.pack(4 << 3 | _CLIENT, 0, 0, 0, 0, 0, b"", 0, b"", 0, int.from_bytes(nonce))


def parse(packet: bytes, nonce: bytes, sent: Reading, received: Reading) -> Sample:
    if len(packet) < _PACKET.size:
        raise StrayPacket(f"a packet of {len(packet)} bytes is too short")
    flags, stratum, _, precision, delay, dispersion, code, reference, origin, arrived, left = _PACKET.unpack_from(
        packet
    )
    leap, version, mode = flags >> 6, flags >> 3 & 7, flags & 7
    if mode != _SERVER or version not in (3, 4):
        raise StrayPacket(f"mode {mode}, version {version} is not a server's reply")
    if origin != nonce:
        raise StrayPacket("the origin does not match the request")
    if stratum == 0 and code in (b"RATE", b"DENY", b"RSTR"):
        raise KissOfDeath(code)
    if leap == _UNSYNCHRONISED or not 1 <= stratum <= _MAX_STRATUM:
        raise BadReply("the server says that it is not synchronised")
    if not arrived or not left:
        raise BadReply("the reply has a zero timestamp")
    arrived_at, left_at = _utc(arrived), _utc(left)
    if left_at < arrived_at or (reference and left_at < _utc(reference)):
        raise BadReply("the reply's timestamps run backwards")
    error_us = ((delay // 2 + dispersion) * SECOND_US >> 16) + int(2.0**precision * SECOND_US) + 1
    if error_us >= _MAX_DISTANCE_US:
        raise BadReply("the server's root distance is 16 s or more")

    elapsed_us = max(received.mono - sent.mono, received.raw - sent.raw)
    round_trip_us = max(0, elapsed_us + drift_us(elapsed_us) - (left_at - arrived_at))
    # The way back took between none and all of the round trip, however uneven the path.
    return Sample(Bound(left_at - error_us, left_at + round_trip_us + error_us), received)


def _utc(timestamp: int) -> Utc:
    seconds = ((timestamp >> 32) - _PIVOT_S) % _ERA_S + _PIVOT_S - _UNIX_EPOCH_S
    return Utc(seconds * SECOND_US + ((timestamp & 0xFFFFFFFF) * SECOND_US >> 32))
