"""Asks NTP servers for the time, over UDP."""

import asyncio
import secrets
import socket
from collections.abc import Sequence
from typing import Any

from authority.clock import ntp_packet, system
from authority.clock.bound import Reading, Sample
from authority.clock.datagrams import NoAnswer, exchange
from authority.clock.ntp_packet import BadReply, KissOfDeath
from authority.clock.trust import Round
from authority.clock.units import SECOND_US, Mono
from worker_sdk.address import Address

_BURST_S = 2.0  # Servers allow a short burst at this spacing.
_MAX_BACKOFF_S = 1024.0
_RESOLVE_EVERY_US = 3600 * SECOND_US
_RESOLVE_TIMEOUT_S = 2.0

_Peer = tuple[socket.AddressFamily, Any]


class NtpSource:
    kind = "ntp"

    def __init__(self, addresses: Sequence[Address], poll_s: float, allow_local: bool = False) -> None:
        """With `allow_local`, a server counts even if its only reference is its own clock."""
        self.names = [str(address) for address in addresses]
        self._poll_s = poll_s
        self._servers = [Server(address, poll_s, allow_local) for address in addresses]

    async def ask(self) -> Round:
        await asyncio.gather(*(server.resolve() for server in self._servers))
        answers: dict[str, Sample | str] = {}
        voters: dict[_Peer, str] = {}
        asked = {}
        for name, server in zip(self.names, self._servers, strict=True):
            # Two names for one server must not make two votes.
            if server.peer is not None and voters.setdefault(server.peer, name) != name:
                answers[name] = f"it is the same server as {voters[server.peer]}"
            elif not server.is_resting():
                asked[name] = server.ask()
        return answers | dict(zip(asked, await asyncio.gather(*asked.values()), strict=True))

    def pause_s(self, settling: bool) -> float:
        return min(_BURST_S, self._poll_s) if settling else self._poll_s


class Server:
    """One configured name, and the address that it stands for at present."""

    def __init__(self, address: Address, poll_s: float, allow_local: bool) -> None:
        self.peer: _Peer | None = None
        self._address = address
        self._poll_s = poll_s
        self._allow_local = allow_local
        self._timeout_s = min(1.0, max(0.25, poll_s))
        self._resolve_at: Mono | None = None
        self._no_peer = ""
        self._failed = False
        self._denied: set[_Peer] = set()
        self._backoff_s = 0.0
        self._rest_until: Mono | None = None

    def is_resting(self) -> bool:
        return self._rest_until is not None and system.mono() < self._rest_until

    async def resolve(self) -> None:
        """Look the name up again after a failure, and hourly; after a failure, try its next address."""
        if not self._failed and self._resolve_at is not None and system.mono() < self._resolve_at:
            return
        try:
            async with asyncio.timeout(_RESOLVE_TIMEOUT_S):
                found = await asyncio.get_running_loop().getaddrinfo(*self._address, type=socket.SOCK_DGRAM)
        except OSError as error:
            self._no_peer = f"the name does not resolve: {error.strerror or 'timed out'}"
            self._failed = True
            return
        peers = [(family, where) for family, *_, where in found if (family, where) not in self._denied]
        if self.peer in peers:
            self.peer = peers[(peers.index(self.peer) + self._failed) % len(peers)]
        else:
            self.peer = peers[0] if peers else None
        self._no_peer = "the server refused service (Kiss-o'-Death), and is no longer asked"
        self._resolve_at = system.mono() + _RESOLVE_EVERY_US

    async def ask(self) -> Sample | str:
        if self.peer is None:
            return self._no_peer
        self._failed = True
        try:
            sample = await self._exchange(self.peer)
        except KissOfDeath as kiss:
            if kiss.code == b"RATE":
                self._failed = False
                self._rest(min(_MAX_BACKOFF_S, 2 * max(self._backoff_s, self._poll_s)))
            else:
                self._denied.add(self.peer)
                self.peer, self._no_peer = None, str(kiss)
            return str(kiss)
        except (BadReply, NoAnswer) as error:
            return str(error)
        except OSError as error:
            return f"no answer: {error.strerror}"
        self._failed = False
        self._rest(self._backoff_s * 0.75 if self._backoff_s > self._poll_s else 0.0)
        return sample

    def _rest(self, seconds: float) -> None:
        self._backoff_s = seconds
        self._rest_until = system.mono() + int(seconds * SECOND_US)

    async def _exchange(self, peer: _Peer) -> Sample:
        nonce = secrets.token_bytes(8)

        def parse(packet: bytes, sent: Reading, received: Reading) -> Sample:
            return ntp_packet.parse(packet, nonce, sent, received, self._allow_local)

        # A new connected socket has a new port, and hears neither strangers nor old duplicates.
        with socket.socket(peer[0], socket.SOCK_DGRAM) as udp:
            udp.connect(peer[1])
            return await exchange(udp, ntp_packet.request(nonce), parse, self._timeout_s)
