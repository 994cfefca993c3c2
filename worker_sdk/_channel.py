"""One gRPC connection to one address, on one event loop.

The SDK speaks gRPC through grpclib, which is plain asyncio. grpcio's C core has threads and global state of its own,
which do not survive a fork or gevent.
"""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import Any, NamedTuple

import grpclib.client
from google.protobuf.message import Message
from grpclib.const import Cardinality, Status
from grpclib.encoding.proto import ProtoCodec
from grpclib.exceptions import GRPCError, StreamTerminatedError
from h2.exceptions import H2Error

from worker_sdk import _dial, _fork
from worker_sdk._per_loop import spawn
from worker_sdk.address import Address
from worker_sdk.errors import Unavailable

# A frozen or cut-off leader closes nothing, so only a ping finds it out. Silence is counted in ticks, and not
# by the clock, so that a pause of this process is not blamed on the server.
_TICK_S = 0.5
_TICKS_TO_PING = 2
_TICKS_TO_GIVE_UP = 6
_REDIAL_S = 0.05  # Calls that come this soon after a failure to connect share that failure.


class Route(NamedTuple):
    path: str
    cardinality: Cardinality
    request: type[Message]
    response: type[Message]


class CallFailed(Exception):
    """A call ended with a status other than OK, or its connection did."""

    def __init__(self, status: Status, details: str, trailers: dict[str, str] | None = None) -> None:
        super().__init__(details)
        self.status = status
        self.trailers = trailers or {}


class Channel(grpclib.client.Channel):
    """It connects once. When that connection has ended, its owner makes a new channel."""

    def __init__(self, address: Address, tls: ssl.SSLContext | None) -> None:
        super().__init__(address.host, address.port, ssl=tls, codec=ProtoCodec())
        self.opened: _dial.Protocol | None = None
        self._address = address
        self._generation = _fork.generation
        self._calls = 0
        self._failure = ""
        self._failed_at = 0.0
        self._ticker: asyncio.TimerHandle | None = None
        self._checking_name: asyncio.Task[None] | None = None
        self._dialing = spawn(self._open(tls))

    @property
    def is_spent(self) -> bool:
        if self.opened is not None:
            return self.opened.connection.is_closing()
        return self._dialing.done() and (not self._failure or self._loop.time() > self._failed_at + _REDIAL_S)

    @contextlib.asynccontextmanager
    async def call(self, route: Route, metadata: Sequence[tuple[str, str]]) -> AsyncIterator[Any]:
        """Yields grpclib's stream, and raises `CallFailed`.

        When a connection ends, grpclib cancels the tasks that use it. So never call this from a user's task.
        """
        stream = self.request(*route, metadata=metadata)
        self._calls += 1
        self._ticker = self._ticker or self._loop.call_later(_TICK_S, self._tick)
        try:
            async with stream:
                yield stream
        except GRPCError as error:
            # grpclib leaves `trailing_metadata` unset if the server resets the stream right after its trailers.
            trailers = dict(stream._stream.trailers or stream._stream.headers or ())
            raise CallFailed(error.status, error.message or error.status.name, trailers) from None
        except (StreamTerminatedError, H2Error, OSError, AssertionError) as error:
            # The AssertionError is grpclib's word for a message that was cut short.
            raise CallFailed(Status.UNAVAILABLE, self._why_broken(error)) from None
        finally:
            self._calls -= 1

    def abort(self, why: str) -> None:
        if self._generation != _fork.generation:
            return
        self._failure = why
        self._dialing.cancel()
        if self._checking_name is not None:
            self._checking_name.cancel()
        if self.opened is not None:
            self.opened.transport.abort()
            self.opened.processor.close()

    def check_name(self) -> None:
        """Drop the connection if the name no longer stands for the endpoint at its other end."""
        if not _dial.is_numeric(self._address) and (self._checking_name is None or self._checking_name.done()):
            self._checking_name = spawn(self._check_name())

    async def _check_name(self) -> None:
        with contextlib.suppress(Unavailable):
            if self.opened is not None and self.opened.endpoint not in await _dial.look_up(self._address):
                self.abort("the name has moved to another address")

    def _why_broken(self, error: Exception) -> str:
        if self._failure:
            return self._failure
        if self.opened is not None and self.opened.connection.is_closing():
            return _dial.describe(self.opened.lost_because or ConnectionError())
        return _dial.describe(error)

    async def _open(self, tls: ssl.SSLContext | None) -> None:
        def make_protocol() -> _dial.Protocol:
            return _dial.Protocol(grpclib.client.Handler(), self._config, self._h2_config)

        try:
            self.opened = await _dial.dial(self._address, tls, make_protocol)
        except Unavailable as error:
            self._failure = str(error)
            self._failed_at = self._loop.time()

    def _tick(self) -> None:
        self._ticker = None
        if not self._calls or self.is_spent or self._generation != _fork.generation:
            return
        self._ticker = self._loop.call_later(_TICK_S, self._tick)
        if self.opened is None:
            return
        self.opened.silent_ticks += 1
        if self.opened.silent_ticks == _TICKS_TO_PING:
            self.opened.ping()
        elif self.opened.silent_ticks >= _TICKS_TO_GIVE_UP:
            self.abort("no answer, even to a ping")
        elif self.opened.silent_ticks > _TICKS_TO_PING:
            self.check_name()

    async def __connect__(self) -> _dial.Protocol:
        """grpclib calls this before each request."""
        if not self._dialing.done():
            await asyncio.wait([self._dialing])
        if self.opened is None or self.opened.connection.is_closing():
            raise ConnectionError
        return self.opened


class Channels:
    """One client's channels on one event loop. They close when that loop shuts down, or the client is dropped."""

    def __init__(self) -> None:
        self._channels: dict[Address, Channel] = {}
        self._closer: AsyncGenerator[None, None] | None = None

    async def to(self, address: Address, tls: ssl.SSLContext | None) -> Channel:
        if self._closer is None:
            self._closer = _close_at_the_end(self._channels)
            await anext(self._closer)
        if address not in self._channels or self._channels[address].is_spent:
            self._channels[address] = Channel(address, tls)
        return self._channels[address]

    def close(self) -> None:
        _close(self._channels)


async def _close_at_the_end(channels: dict[Address, Channel]) -> AsyncGenerator[None, None]:
    """A loop has no hook for its shutdown, but it does close every async generator that is unfinished or dropped."""
    try:
        yield
    finally:
        _close(channels)


def _close(channels: dict[Address, Channel]) -> None:
    while channels:
        channels.popitem()[1].abort("the client was closed")
