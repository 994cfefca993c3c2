"""One request and its reply, on a connected datagram socket."""

import asyncio
import socket
from collections.abc import Callable
from typing import TypeVar

from authority.clock import system
from authority.clock.bound import Reading
from authority.clock.ntp_packet import StrayPacket

T = TypeVar("T")


class NoAnswer(Exception):
    pass


async def exchange(
    connected: socket.socket, request: bytes, parse: Callable[[bytes, Reading, Reading], T], timeout_s: float
) -> T:
    """`parse` gets each packet, with the clocks at sending and at receiving, until one is not a `StrayPacket`."""
    loop = asyncio.get_running_loop()
    dropped = ""
    connected.setblocking(False)
    sent = system.read()
    connected.send(request)
    try:
        async with asyncio.timeout(timeout_s):
            while True:
                packet = await loop.sock_recv(connected, 1024)
                try:
                    return parse(packet, sent, system.read())
                except StrayPacket as stray:
                    dropped = f"; dropped a packet: {stray}"
                await asyncio.sleep(0)  # A flood must not starve the timeout.
    except TimeoutError:
        raise NoAnswer(f"no answer{dropped}") from None
