"""Finds the leader among the addresses, and keeps finding it."""

import asyncio
import contextlib
import os
import random
import re
from collections.abc import AsyncIterator
from typing import Any, Protocol, TypeVar

from google.protobuf.message import Message
from grpclib.const import Cardinality, Status

from worker_sdk import _clock, _green, codes
from worker_sdk._channel import CallFailed, Channels, Route
from worker_sdk._per_loop import PerLoop, in_own_task
from worker_sdk._streaming import StreamingCall
from worker_sdk._tls import TlsOption, context_for
from worker_sdk.address import DEFAULT_ADDRESS, Address, parse_address, parse_addresses
from worker_sdk.errors import ClockfenceError, InvalidRequest, LimitExceeded, Unavailable
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

M = TypeVar("M", bound=Message)

_TRANSIENT = (Status.UNAVAILABLE, Status.CANCELLED, Status.INTERNAL, Status.UNKNOWN, Status.DEADLINE_EXCEEDED)
_WORK = Route("/clockfence.v1.Dispatch/Work", Cardinality.STREAM_STREAM, work.WorkerFrame, work.AuthorityFrame)


class Stream(Protocol):
    """Each method raises a ClockfenceError once the stream has ended."""

    async def send(self, frame: work.WorkerFrame) -> None: ...

    def __aiter__(self) -> AsyncIterator[work.AuthorityFrame]: ...

    def close(self) -> None: ...


class Connection:
    """Any number of threads and event loops may share one, and so may the processes that fork from them."""

    renews_guards = True
    """False in the test kit, which keeps their leases itself while virtual time passes."""

    def __init__(self, address: str | None, namespace: str | None, token: str | None, tls: TlsOption) -> None:
        _green.refuse_eventlet()
        env = os.environ.get
        self.address = (env("CLOCKFENCE_ADDRESS") or DEFAULT_ADDRESS) if address is None else address
        self.namespace = (env("CLOCKFENCE_NAMESPACE") or "default") if namespace is None else namespace
        self._addresses = parse_addresses(self.address)
        self._current = self._addresses[0]
        self._turn = 0
        self._metadata = [(codes.NAMESPACE_KEY, codes.check_namespace(self.namespace))]
        if token := (token or env("CLOCKFENCE_TOKEN") or "").strip():
            if not re.fullmatch(r"[!-~]{1,4096}", token):
                raise InvalidRequest("the token must be printable ASCII, without spaces")
            self._metadata.append(("authorization", f"Bearer {token}"))
        self._token = token
        self._tls = context_for(tls)
        self._channels = PerLoop(Channels)
        self._problems: dict[Address, tuple[_clock.Mono, str]] = {}  # Each address's latest failure, and its time.

    def redirected(self, address: str | None, namespace: str | None) -> "Connection":
        """The same credentials, for another address or namespace."""
        return Connection(address or self.address, namespace or self.namespace, self._token, self._tls or False)

    def now(self) -> _clock.Mono:
        return _clock.now()

    def wall_us(self) -> int | None:
        return _clock.wall_us()

    async def let_time_pass(self, seconds: float) -> bool:
        """False if time cannot pass here, as in a handler in the test kit."""
        await asyncio.sleep(seconds)
        return True

    def backoff_s(self, seconds: float) -> float:
        """How long a step's backoff takes on the event loop. In the test kit it takes no time."""
        return seconds

    def cause(self, within_s: float) -> str:
        """Why no leader has answered lately."""
        since = self.now() - within_s
        recent = {address: why for address, (at, why) in self._problems.copy().items() if at >= since}
        recent = recent or {self._current: "no answer"}
        return "; ".join(f"{address}: {why}" for address, why in recent.items())

    async def call(self, method: str, request: Message, response: type[M]) -> M:
        """Send the same request until a leader answers it. The caller bounds the time."""
        route = Route(f"/clockfence.v1.Authority/{method}", Cardinality.UNARY_UNARY, type(request), response)
        failures = 0
        while True:
            with contextlib.suppress(Unavailable):
                answer: M = await in_own_task(self._call_once(route, request))
                return answer
            failures += 1
            await self.back_off(failures)

    async def _call_once(self, route: Route, request: Message) -> Any:
        async with self._calling(self._current, route) as stream:
            await stream.send_message(request)
            answer = await stream.recv_message()
        if answer is None:
            raise Unavailable("the connection ended before the answer")
        return answer

    async def download(self, method: str, request: Message, response: type[M]) -> AsyncIterator[M]:
        """One try at a call that answers with a stream."""
        route = Route(f"/clockfence.v1.Authority/{method}", Cardinality.UNARY_STREAM, type(request), response)
        with contextlib.closing(StreamingCall(self._calling(self._current, route), request)) as call:
            async for part in call:
                yield part

    def stream(self) -> Stream:
        return _WorkStream(self, self._current)

    @contextlib.asynccontextmanager
    async def _calling(self, address: Address, route: Route) -> AsyncIterator[Any]:
        """Yields grpclib's stream, and turns its failure into a ClockfenceError."""
        channel = await self._channels.get().to(address, self._tls)
        try:
            async with channel.call(route, self._metadata) as stream:
                yield stream
        except CallFailed as failure:
            error = _error_for(address, failure)
            if isinstance(error, Unavailable):
                self._problems[address] = self.now(), str(error)
                self.move_on(address, failure.trailers.get(codes.LEADER_KEY))
                channel.check_name()
            raise error from None
        self._problems.clear()

    async def back_off(self, failures: int) -> None:
        """Each address, and the leader that one of them names, is tried once without a pause."""
        if failures > len(self._addresses):
            await asyncio.sleep(random.uniform(0.5, 1) * min(0.2, 0.02 * failures))

    def move_on(self, address: Address, leader: str | None = None) -> None:
        if address != self._current:
            return  # Another call already has.
        if leader and address in self._addresses:
            self._current = parse_address(leader)
        else:
            self._turn += 1
            self._current = self._addresses[self._turn % len(self._addresses)]

    async def close(self) -> None:
        """On every loop. A later call connects again."""
        for loop, channels in self._channels.items():
            if loop is asyncio.get_running_loop():
                channels.close()
            else:
                with contextlib.suppress(RuntimeError):  # That loop has closed.
                    loop.call_soon_threadsafe(channels.close)
        await asyncio.sleep(0)  # A transport closes its socket on the loop's next turn.


def _error_for(address: Address, failure: CallFailed) -> ClockfenceError:
    if reason := failure.trailers.get(codes.REASON_KEY):
        number = getattr(types, reason, types.REASON_UNSPECIFIED)
        return codes.decode_error(types.Error(reason=number, message=str(failure)))
    if failure.status in _TRANSIENT:
        return Unavailable(str(failure))
    if failure.status is Status.RESOURCE_EXHAUSTED:
        return LimitExceeded(str(failure))
    return ClockfenceError(f"{address} does not answer as a Clockfence authority: {failure}")


class _WorkStream:
    def __init__(self, connection: Connection, address: Address) -> None:
        self._connection = connection
        self._address = address
        self._call = StreamingCall(connection._calling(address, _WORK))

    async def send(self, frame: work.WorkerFrame) -> None:
        await self._call.send(frame)

    async def __aiter__(self) -> AsyncIterator[work.AuthorityFrame]:
        async for frame in self._call:
            yield frame
        raise Unavailable("the authority closed the stream")

    def close(self) -> None:
        if self._call.close():
            self._connection.move_on(self._address)
