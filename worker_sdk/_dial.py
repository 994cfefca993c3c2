"""Opens an HTTP/2 connection to an address. The name is looked up afresh each time."""

import _socket
import asyncio
import contextlib
import ipaddress
import os
import socket
import ssl
from collections.abc import Callable
from typing import Any, NamedTuple

from grpclib.protocol import H2Protocol

from worker_sdk import _fork
from worker_sdk._threads import on_thread
from worker_sdk.address import Address
from worker_sdk.errors import Unavailable

_HANDSHAKE_S = 1.0  # A frozen node's kernel still accepts connections, so the limit includes the server's first frame.
_LOOKUP_S = 10.0


class Endpoint(NamedTuple):
    family: int
    socket_address: Any


class Protocol(H2Protocol):
    """grpclib's, which also notes whether the server is still sending."""

    endpoint: Endpoint
    transport: asyncio.Transport

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.silent_ticks = 0
        self.greeted = asyncio.Event()
        self.lost_because: BaseException | None = None

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if not self.connection.is_closing():
            self.silent_ticks = 0
            super().data_received(data)
            self.greeted.set()

    def connection_lost(self, exc: BaseException | None) -> None:
        self.lost_because = exc
        super().connection_lost(exc)
        self.greeted.set()

    def ping(self) -> None:
        self.connection._connection.ping(bytes(8))
        self.connection.flush()


async def look_up(address: Address) -> list[Endpoint]:
    # `socket.getaddrinfo` may be gevent's, and the loop's own executor may be full of an application's work.
    def ask() -> list[Endpoint]:
        found = _socket.getaddrinfo(address.host.encode(), address.port, 0, socket.SOCK_STREAM)
        return [Endpoint(family, socket_address) for family, _, _, _, socket_address in found]

    try:
        if is_numeric(address):
            return ask()
        async with asyncio.timeout(_LOOKUP_S):
            return await on_thread(ask)
    except OSError as error:
        raise Unavailable(f"the name cannot be looked up: {error.strerror or 'no answer'}") from None


def is_numeric(address: Address) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(address.host))
    return False


async def dial(address: Address, tls: ssl.SSLContext | None, make_protocol: Callable[[], Protocol]) -> Protocol:
    """Tries each of the name's endpoints in turn. Raises `Unavailable`, with the cause."""
    causes: dict[str, None] = {}
    for endpoint in await look_up(address):
        try:
            async with asyncio.timeout(_HANDSHAKE_S):
                return await _connect(endpoint, address, tls, make_protocol)
        except OSError as error:
            causes[describe(error)] = None
    raise Unavailable("; ".join(causes))


async def _connect(
    endpoint: Endpoint, address: Address, tls: ssl.SSLContext | None, make_protocol: Callable[[], Protocol]
) -> Protocol:
    loop = asyncio.get_running_loop()
    with contextlib.ExitStack() as on_failure:
        connected = on_failure.enter_context(_fork.new_socket(endpoint.family))
        connected.setblocking(False)
        # Otherwise the second frame of a call waits 40 ms for the server's delayed acknowledgement of the first.
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await loop.sock_connect(connected, endpoint.socket_address)
        on_failure.pop_all()  # The transport owns the socket from here on.
        hostname = address.host.rstrip(".") if tls else None
        transport, protocol = await loop.create_connection(
            make_protocol, sock=connected, ssl=tls, server_hostname=hostname
        )
        on_failure.callback(transport.abort)
        await protocol.greeted.wait()
        if protocol.connection.is_closing():
            hint = "It may require a client certificate" if tls else "It may require TLS, or be no authority"
            raise ConnectionError(f"the server closed the connection at once. {hint}")
        on_failure.pop_all()
    protocol.endpoint = endpoint
    return protocol


def describe(error: BaseException) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {error.reason or error}"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return str(error) or ("no answer" if isinstance(error, TimeoutError) else "the server closed the connection")
