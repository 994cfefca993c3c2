"""HOST:PORT, as people write it."""

import ipaddress
import re
from typing import NamedTuple

from worker_sdk.errors import InvalidRequest

DEFAULT_PORT = 7420
DEFAULT_ADDRESS = f"127.0.0.1:{DEFAULT_PORT}"

_HOST_PORT = re.compile(
    r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?))(?::(?P<port>\d{1,5}))?", re.ASCII
)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def target(self) -> str:
        """For gRPC, which would take a host named "unix" for a scheme."""
        return f"dns:///{self}"


def parse_address(text: str, default_port: int = DEFAULT_PORT) -> Address:
    bare = text.strip()
    match = _HOST_PORT.fullmatch(f"[{bare}]" if _is_ipv6(bare) else bare)
    if match is None or (match["v6"] and not _is_ipv6(match["v6"])):
        raise InvalidRequest(f"bad address {text!r}: write HOST:PORT, or [HOST]:PORT for IPv6")
    port = int(match["port"] or default_port)
    if not 1 <= port <= 65535:
        raise InvalidRequest(f"bad address {text!r}: the port must be from 1 to 65535")
    return Address(match["v6"] or match["host"], port)


def parse_addresses(text: str, default_port: int = DEFAULT_PORT) -> list[Address]:
    return [parse_address(part, default_port) for part in text.split(",")]


def _is_ipv6(text: str) -> bool:
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True
