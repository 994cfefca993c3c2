"""One call from end to end: who it is from, whether it fits, its answer, and its error as a gRPC status.

Every RPC is served as a stream, which is the same on the wire. So nothing is read from a caller before it is
admitted, and a caller that stops sending or reading can be cut off.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, NoReturn, TypeVar

import grpc
import structlog
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message

from authority.api import audit
from authority.api.access import EVERY_NAMESPACE, Access, Caller, Unknown
from authority.api.door import BYTES_PER_CONNECTION, Door, Visit
from authority.api.service import AuthorityService
from authority.api.stream import serve_worker
from authority.node.node import Node
from authority.node.seat import NotLeader
from authority.store.contract import StoreError
from worker_sdk import codes
from worker_sdk.errors import ClockfenceError, Denied, InvalidRequest, LimitExceeded, Unavailable
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

log = structlog.get_logger()
M = TypeVar("M", bound=Message)
Context = grpc.aio.ServicerContext[bytes, bytes]

_PATIENCE_S = 10.0  # For a caller to send its request, or to take its answer.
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


class Call:
    def __init__(self, method: str, context: Context, access: Access) -> None:
        metadata = {key: str(value) for key, value in context.invocation_metadata() or ()}
        scheme, _, token = metadata.get("authorization", "").partition(" ")
        self.method, self.context = method, context
        self.namespace = metadata.get(codes.NAMESPACE_KEY, "default")
        self._access, self._token = access, token.strip() if scheme.lower() == "bearer" else ""
        self.who = ""

    def identify(self) -> Caller:
        caller = self._access.caller(self._token)
        self.who = caller.name
        return caller

    def authorize(self, namespace: str | None = None) -> None:
        try:
            self.identify().check(self.method, namespace or self.namespace)
        except Denied as error:
            log.warning("access_denied", call=self.method, who=self.who, peer=self.context.peer(), why=str(error))
            raise

    async def first_message(self, visit: Visit) -> bytes:
        try:
            async with asyncio.timeout(_PATIENCE_S), visit.reading:
                data = await self.context.read()
        except TimeoutError:
            raise Unavailable(f"the request did not arrive within {_PATIENCE_S:g} s") from None
        if not isinstance(data, bytes):
            raise InvalidRequest("the call has no request")
        if not visit.hold(len(data)):
            raise LimitExceeded(f"requests in flight are at their limit: {BYTES_PER_CONNECTION >> 20} MiB a connection")
        return data

    async def send(self, data: bytes) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                await self.context.write(data)
        except (TimeoutError, grpc.aio.InternalError, grpc.aio.UsageError):
            raise Unavailable("the caller is not reading") from None

    def audit(self, details: dict[str, Any], outcome: str) -> None:
        names = self.context.auth_context().get("x509_common_name", ())
        who = self.who or b", ".join(names).decode(errors="replace")
        audit.record(self.method, who, self.context.peer(), self.namespace, outcome, details)


class Calls:
    def __init__(self, node: Node, access: Access) -> None:
        self._node, self._access = node, access
        self._service = AuthorityService(node)
        self._door = Door()

    def handler(self, method: MethodDescriptor) -> "grpc.RpcMethodHandler[bytes, bytes]":
        request_type = message_factory.GetMessageClass(method.input_type)

        async def handle(unused: object, context: Context) -> None:
            call = Call(method.name, context, self._access)
            try:
                call.authorize()
                if method.name == "Work":
                    await self._work(call)
                    return
                with self._door.admit(context.peer()) as visit:
                    await self._answer(call, visit, _parse(request_type, await call.first_message(visit)))
            except Exception as error:
                await abort(context, error)

        return grpc.stream_stream_rpc_method_handler(handle)

    async def _answer(self, call: Call, visit: Visit, request: Message) -> None:
        if _is_about_every_namespace(request):
            call.authorize(EVERY_NAMESPACE)
        if isinstance(request, api.ResolveEffectRequest | api.OverrideClockRequest) and call.who:
            request.by = f"{request.by[:100]} (token {call.who})".strip()
        if not isinstance(request, api.LeaseRequest | api.LeaseRequests):  # Small, and they cannot wait.
            await visit.take_turn()
        details, outcome = audit.describe(request), "unknown: the caller left"
        try:
            async with contextlib.aclosing(self._responses(call, request)) as responses:
                async for response in responses:
                    outcome, data = audit.outcome(response) if details is not None else "", response.SerializeToString()
                    if not visit.hold(len(data)):
                        raise Unavailable("too many answers are on their way to this caller")
                    await call.send(data)
        except NotLeader as error:
            outcome = f"unknown: {error}"
            details = None if error.leader else details  # The leader will log it.
            raise
        except Exception as error:
            outcome = f"{type(error).__name__}: {error}"[:600]
            raise
        finally:
            if details is not None:
                call.audit(details, outcome)

    async def _responses(self, call: Call, request: Message) -> AsyncGenerator[Message, None]:
        if isinstance(request, api.BackupRequest):
            async with contextlib.aclosing(self._service.Backup(call.namespace, request)) as parts:
                async for part in parts:
                    yield part
        else:
            yield await getattr(self._service, call.method)(await self._node.find_seat(call.namespace), request)

    async def _work(self, call: Call) -> None:
        with self._door.admit(call.context.peer()) as visit:
            first = await call.first_message(visit)

        async def frames(data: object) -> AsyncIterator[work.WorkerFrame]:
            while isinstance(data, bytes):
                call.authorize()  # Its token may have been withdrawn.
                yield _parse(work.WorkerFrame, data)
                data = await call.context.read()

        leader = await (await self._node.find_seat(call.namespace)).lead()
        await serve_worker(leader, frames(first), lambda frame: call.send(frame.SerializeToString()))


def _is_about_every_namespace(request: Message) -> bool:
    if isinstance(request, api.BackupRequest):
        return not request.this_namespace_only
    return isinstance(request, api.AcceptClockRequest | api.OverrideClockRequest)


def _parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidRequest(f"the request is not a {kind.DESCRIPTOR.full_name}") from None


async def abort(context: Context, error: Exception) -> NoReturn:
    if isinstance(error, StoreError):
        error = Unavailable(f"the store is unavailable: {error}")
    elif not isinstance(error, ClockfenceError):
        log.error("request_failed", exc_info=error)
        error = ClockfenceError("the authority failed on this request; see its log")
    encoded = codes.encode_error(error)
    trailers = [(codes.REASON_KEY, types.Reason.Name(encoded.reason))]
    if isinstance(error, NotLeader) and error.leader:
        trailers.append((codes.LEADER_KEY, error.leader))
    status = grpc.StatusCode.UNAUTHENTICATED if isinstance(error, Unknown) else _STATUS.get(encoded.reason)
    await context.abort(status or grpc.StatusCode.INTERNAL, encoded.message, tuple(trailers))
