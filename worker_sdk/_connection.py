"""Finds the leader among the addresses, and keeps finding it."""

import asyncio
import os
import random
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import grpc
from google.protobuf.message import Message

from worker_sdk import _clock, codes
from worker_sdk.address import DEFAULT_ADDRESS, Address, parse_address, parse_addresses
from worker_sdk.errors import ClockfenceError, InvalidRequest, LimitExceeded, Unavailable
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

M = TypeVar("M", bound=Message)

_OPTIONS = (
    ("grpc.max_receive_message_length", 16 * 1024 * 1024),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),  # An agent's `http_proxy` is for its providers.
    # gRPC's own backoff reaches two minutes, and it would wait 20 s on a frozen node's handshake.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 300),
    ("grpc.min_reconnect_backoff_ms", 1000),
    # A frozen or cut-off leader closes nothing, so only a ping finds it out.
    ("grpc.keepalive_time_ms", 1000),
    ("grpc.keepalive_timeout_ms", 2000),
    ("grpc.http2.ping_timeout_ms", 2000),
    ("grpc.http2.max_pings_without_data", 0),
)
_TRANSIENT = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNKNOWN,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)


File = str | os.PathLike[str]


def _read(path: File) -> bytes:
    with open(path, "rb") as file:
        return file.read()


@dataclass(frozen=True)
class Tls:
    """PEM files. Without `ca`, the system's roots are trusted. `cert` and `key` are for mutual TLS."""

    ca: File | None = None
    cert: File | None = None
    key: File | None = None

    def credentials(self) -> grpc.ChannelCredentials:
        if (self.cert is None) != (self.key is None):
            raise InvalidRequest("a TLS certificate and its key go together")
        try:
            ca, key, cert = (None if path is None else _read(path) for path in (self.ca, self.key, self.cert))
        except OSError as error:
            raise InvalidRequest(f"cannot read {error.filename}: {error.strerror}") from None
        return grpc.ssl_channel_credentials(ca, key, cert)


TlsOption = bool | File | Tls | grpc.ChannelCredentials | None
"""True trusts the system's roots, and a path trusts that CA."""


class Stream(Protocol):
    """Each method raises a ClockfenceError once the stream has ended."""

    async def send(self, frame: work.WorkerFrame) -> None: ...

    def __aiter__(self) -> AsyncIterator[work.AuthorityFrame]: ...

    def close(self) -> None: ...


class Connection:
    def __init__(self, address: str | None, namespace: str | None, token: str | None, tls: TlsOption) -> None:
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
        self._credentials = _credentials(tls)
        self._channels: dict[Address, grpc.aio.Channel] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self.problem = "no answer"
        """Why the last try failed."""

    def redirected(self, address: str | None, namespace: str | None) -> "Connection":
        """The same credentials, for another address or namespace."""
        return Connection(address or self.address, namespace or self.namespace, self._token, self._credentials or False)

    def now(self) -> _clock.Mono:
        return _clock.now()

    def backoff_s(self, seconds: float) -> float:
        """How long a step's backoff takes on the event loop. In the test kit it takes no time."""
        return seconds

    async def call(self, method: str, request: Message, response: type[M]) -> M:
        """Send the same request until a leader answers it. The caller bounds the time."""
        data, failures = request.SerializeToString(), 0
        while True:
            address = self._current
            send: Any = self._channel(address).unary_unary(f"/clockfence.v1.Authority/{method}")
            try:
                return response.FromString(await send(data, metadata=self._metadata))
            except grpc.aio.AioRpcError as failure:
                if not isinstance(error := self.failed(address, failure), Unavailable):
                    raise error from None
            failures += 1
            await self.back_off(failures)

    async def download(self, method: str, request: Message, response: type[M]) -> AsyncIterator[M]:
        """One try at a call that answers with a stream."""
        address = self._current
        start: Any = self._channel(address).unary_stream(f"/clockfence.v1.Authority/{method}")
        try:
            async for data in start(request.SerializeToString(), metadata=self._metadata):
                yield response.FromString(data)
        except grpc.aio.AioRpcError as failure:
            raise self.failed(address, failure) from None

    def stream(self) -> Stream:
        start: Any = self._channel(self._current).stream_stream("/clockfence.v1.Dispatch/Work")
        return _GrpcStream(self, self._current, start(metadata=self._metadata))

    async def back_off(self, failures: int) -> None:
        """Each address, and the leader that one of them names, is tried once without a pause."""
        if failures > len(self._addresses):
            await asyncio.sleep(random.uniform(0.5, 1) * min(0.2, 0.02 * failures))

    def failed(self, address: Address, failure: grpc.aio.AioRpcError) -> ClockfenceError:
        trailers = {key: str(value) for key, value in failure.trailing_metadata() or ()}
        details = failure.details() or failure.code().name
        if reason := trailers.get(codes.REASON_KEY):
            number = getattr(types, reason, types.REASON_UNSPECIFIED)
            error = codes.decode_error(types.Error(reason=number, message=details))
        elif failure.code() in _TRANSIENT:
            error = Unavailable(details.rpartition("last error: ")[2])
        elif failure.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
            error = LimitExceeded(details)
        else:
            error = ClockfenceError(f"{address} does not answer as a Clockfence authority: {details}")
        if isinstance(error, Unavailable):
            self.problem = f"{address}: {error}"
            self.move_on(address, trailers.get(codes.LEADER_KEY))
        return error

    def move_on(self, address: Address, leader: str | None = None) -> None:
        if address != self._current:
            return  # Another call already has.
        if leader and address in self._addresses:
            self._current = parse_address(leader)
        else:
            self._turn += 1
            self._current = self._addresses[self._turn % len(self._addresses)]

    async def close(self) -> None:
        channels, self._channels = self._channels, {}
        for channel in channels.values():
            await channel.close()

    def _channel(self, address: Address) -> grpc.aio.Channel:
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop, self._channels = loop, {}  # A channel is bound to its loop.
        if address not in self._channels:
            self._channels[address] = (
                grpc.aio.secure_channel(address.target, self._credentials, _OPTIONS)
                if self._credentials
                else grpc.aio.insecure_channel(address.target, _OPTIONS)
            )
        return self._channels[address]


def _credentials(tls: TlsOption) -> grpc.ChannelCredentials | None:
    if tls is None:
        files = [os.environ.get(f"CLOCKFENCE_TLS_{name}") or None for name in ("CA", "CLIENT_CERT", "CLIENT_KEY")]
        tls = any(files) and Tls(*files)
    if isinstance(tls, bool):
        return Tls().credentials() if tls else None
    if isinstance(tls, grpc.ChannelCredentials):
        return tls
    return (tls if isinstance(tls, Tls) else Tls(ca=tls)).credentials()


class _GrpcStream:
    def __init__(self, connection: Connection, address: Address, call: grpc.aio.StreamStreamCall[bytes, bytes]) -> None:
        self._connection, self._address, self._call = connection, address, call

    async def send(self, frame: work.WorkerFrame) -> None:
        try:
            await self._call.write(frame.SerializeToString())
        except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
            await asyncio.Future()  # The reader learns the cause, and ends the stream.

    async def __aiter__(self) -> AsyncIterator[work.AuthorityFrame]:
        try:
            async for data in self._call:
                yield work.AuthorityFrame.FromString(data)
        except grpc.aio.AioRpcError as failure:
            raise self._connection.failed(self._address, failure) from None
        raise Unavailable("the authority closed the stream")

    def close(self) -> None:
        if self._call.cancel():
            self._connection.move_on(self._address)
