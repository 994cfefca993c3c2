"""Bounds what calls in flight may hold, for each connection and in all, so that no client can crowd out another."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from worker_sdk.errors import LimitExceeded

CALLS_PER_CONNECTION = 10_000
CALLS = 50_000
BYTES_PER_CONNECTION = 64 * 1024 * 1024
BYTES = 1024 * 1024 * 1024
_READS_PER_CONNECTION = 4  # gRPC buffers a whole message before it hands any of it over.
_TURNS_PER_CONNECTION = 16  # An answer may be megabytes, from when it is made until it is taken.

_ticket: ContextVar["Ticket | None"] = ContextVar("ticket", default=None)


@dataclass
class _Load:
    calls: int = 0
    bytes: int = 0
    reading: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_READS_PER_CONNECTION))
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_TURNS_PER_CONNECTION))


class Ticket:
    def __init__(self, own: _Load, total: _Load) -> None:
        self.reading = own.reading
        self._own, self._total, self._bytes = own, total, 0
        self._has_turn = False

    async def take_turn(self) -> None:
        self._has_turn = await self._own.turns.acquire()
        _ticket.set(self)

    def end_turn(self) -> None:
        if self._has_turn:
            self._has_turn = False
            self._own.turns.release()

    def hold(self, size_bytes: int) -> bool:
        """Count this many bytes for the call, in place of what it held before. False if they do not fit."""
        more = size_bytes - self._bytes
        # A small message always passes, so that a client's large ones cannot starve its own heartbeats.
        if more > 4096 and (self._own.bytes + more > BYTES_PER_CONNECTION or self._total.bytes + more > BYTES):
            return False
        self._own.bytes += more
        self._total.bytes += more
        self._bytes = size_bytes
        return True


class Admission:
    def __init__(self) -> None:
        self._total = _Load()
        self._connections: dict[str, _Load] = {}

    @contextlib.contextmanager
    def admit(self, peer: str) -> Iterator[Ticket]:
        own, total = self._connections.get(peer) or _Load(), self._total
        if own.calls >= CALLS_PER_CONNECTION:
            raise LimitExceeded(f"this connection has {CALLS_PER_CONNECTION:,} calls in flight")
        if total.calls >= CALLS:
            raise LimitExceeded(f"the authority has {CALLS:,} calls in flight")
        self._connections[peer], ticket = own, Ticket(own, total)
        own.calls += 1
        total.calls += 1
        try:
            yield ticket
        finally:
            ticket.end_turn()
            ticket.hold(0)
            own.calls -= 1
            total.calls -= 1
            if not own.calls:
                del self._connections[peer]


@contextlib.asynccontextmanager
async def stepping_aside() -> AsyncIterator[None]:
    """A call that only waits lets the others on its connection go first."""
    if ticket := _ticket.get():
        ticket.end_turn()
    yield
    if ticket:
        await ticket.take_turn()
