"""Puts the services on a port, and turns their errors into gRPC statuses."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NoReturn, TypeVar

import grpc
import structlog
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from authority.api.service import AuthorityService
from authority.api.stream import serve_worker
from authority.node.node import Node
from authority.node.seat import NotLeader, Seat
from authority.store.contract import StoreError
from worker_sdk import codes
from worker_sdk.address import Address
from worker_sdk.errors import ClockfenceError, InvalidRequest, Unavailable
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

log = structlog.get_logger()
M = TypeVar("M", bound=Message)
Context = grpc.aio.ServicerContext[bytes, bytes]

AUTHORITY = api.DESCRIPTOR.services_by_name["Authority"]
DISPATCH = work.DESCRIPTOR.services_by_name["Dispatch"]

_HEALTH_S = 0.2
_STATUS = {
    types.REASON_INVALID_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    types.REASON_CONFLICT: grpc.StatusCode.ALREADY_EXISTS,
    types.REASON_NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    types.REASON_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
    types.REASON_CLOCK_UNCERTAIN: grpc.StatusCode.FAILED_PRECONDITION,
    types.REASON_DENIED: grpc.StatusCode.PERMISSION_DENIED,
    types.REASON_LIMIT_EXCEEDED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    types.REASON_IN_DOUBT: grpc.StatusCode.FAILED_PRECONDITION,
    types.REASON_STALE_TOKEN: grpc.StatusCode.ABORTED,
    types.REASON_RUN_EXPIRED: grpc.StatusCode.OUT_OF_RANGE,
}
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # By default, two servers would silently share a port.
    ("grpc.max_receive_message_length", 8 * 1024 * 1024),
    # Clients ping to find a frozen leader; the server pings to find a vanished client.
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.keepalive_time_ms", 30_000),
)


class Server:
    """Health: the empty name is the process. The Dispatch service is SERVING only while it can dispatch."""

    def __init__(self, node: Node, address: Address) -> None:
        self._node = node
        self._service = AuthorityService(node)
        self._health = health.aio.HealthServicer()
        self._server = grpc.aio.server(options=_OPTIONS)
        unary: dict[str, Any] = {
            method.name: grpc.unary_unary_rpc_method_handler(self._unary(method)) for method in AUTHORITY.methods
        }
        streams: dict[str, Any] = {"Work": grpc.stream_stream_rpc_method_handler(self._work)}
        self._server.add_generic_rpc_handlers(
            [
                grpc.method_handlers_generic_handler(AUTHORITY.full_name, unary),
                grpc.method_handlers_generic_handler(DISPATCH.full_name, streams),
            ]
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = (AUTHORITY.full_name, DISPATCH.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._server)
        try:
            self._server.add_insecure_port(str(address))
        except RuntimeError:
            raise ClockfenceError(f"cannot listen on {address}: it is in use, or is not this host's") from None

    async def start(self) -> None:
        await self._server.start()
        self._reporter = asyncio.create_task(self._report_health())

    async def stop(self) -> None:
        self._reporter.cancel()
        await self._server.stop(grace=0.2)

    async def _report_health(self) -> None:
        status, reported = health_pb2.HealthCheckResponse, dict[str, bool]()
        while True:
            leading = any(seat.leader for seat in self._node.seats.values())
            dispatching = leading and self._node.clock.now().trusted is not None
            for name, serving in ((AUTHORITY.full_name, leading), (DISPATCH.full_name, dispatching)):
                if reported.get(name) != serving:
                    reported[name] = serving
                    await self._health.set(name, status.SERVING if serving else status.NOT_SERVING)
            await asyncio.sleep(_HEALTH_S)

    def _unary(self, method: MethodDescriptor) -> Callable[[bytes, Any], Awaitable[bytes]]:
        answer = getattr(self._service, method.name)
        request_type = message_factory.GetMessageClass(method.input_type)

        async def handle(data: bytes, context: Context) -> bytes:
            try:
                response: Message = await answer(self._seat(context), _parse(request_type, data))
                return response.SerializeToString()
            except Exception as error:
                await _abort(context, error)

        return handle

    async def _work(self, incoming: AsyncIterator[bytes], context: Context) -> None:
        async def send(frame: work.AuthorityFrame) -> None:
            try:
                await context.write(frame.SerializeToString())
            except (grpc.aio.InternalError, grpc.aio.UsageError):
                raise Unavailable("the worker has gone") from None

        try:
            leader = await self._seat(context).lead()
            await serve_worker(leader, (_parse(work.WorkerFrame, data) async for data in incoming), send)
        except Exception as error:
            await _abort(context, error)

    def _seat(self, context: Context) -> Seat:
        metadata = {key: value for key, value in context.invocation_metadata() or ()}  # noqa: C416
        return self._node.seat(str(metadata.get(codes.NAMESPACE_KEY, "default")))


def _parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidRequest(f"the request is not a {kind.DESCRIPTOR.full_name}") from None


async def _abort(context: Context, error: Exception) -> NoReturn:
    if isinstance(error, StoreError):
        error = Unavailable(f"the store is unavailable: {error}")
    elif not isinstance(error, ClockfenceError):
        log.error("request_failed", exc_info=error)
        error = ClockfenceError("the authority failed on this request; see its log")
    encoded = codes.encode_error(error)
    trailers = [(codes.REASON_KEY, types.Reason.Name(encoded.reason))]
    if isinstance(error, NotLeader) and error.leader:
        trailers.append((codes.LEADER_KEY, error.leader))
    await context.abort(_STATUS.get(encoded.reason, grpc.StatusCode.INTERNAL), encoded.message, tuple(trailers))
