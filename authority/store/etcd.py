"""The store on etcd. It uses transactions and ranges only: no leases, no watches."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import TypeVar

import grpc
from google.protobuf.message import Message

from authority.clock.units import Revision
from authority.store.contract import NO_HEAD, Head, StoreError, Writes
from authority.store.wire import kv_pb2 as kv
from worker_sdk.address import Address

M = TypeVar("M", bound=Message)

# etcd allows 128 operations, but a nested transaction gets what its parent leaves: 63 of 64 fit.
_OPS_PER_TXN = 64
_READS_PER_CALL = 2048
_TIMEOUT_S = 2.0
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.enable_http_proxy", 0),
)


class EtcdStore:
    def __init__(self, members: Sequence[Address], prefix: str) -> None:
        self.name = f"etcd://{','.join(map(str, members))}/{prefix}"
        self._members = members
        self._channels = [grpc.aio.insecure_channel(member.target, _CHANNEL_OPTIONS) for member in members]
        self._current = 0
        # No prefix or namespace holds a colon, so one store's keys never lie inside another's.
        self._heads = f"/{prefix}:head:".encode()
        self._records = f"/{prefix}:record:"

    async def heads(self) -> dict[str, Head]:
        found = await self._range(kv.RangeRequest(key=self._heads, range_end=self._heads + b"\xff"))
        return {
            one.key.removeprefix(self._heads).decode(): Head(Revision(one.mod_revision), one.value) for one in found.kvs
        }

    async def head(self, namespace: str) -> Head:
        return _head(await self._range(kv.RangeRequest(key=self._heads + namespace.encode())))

    async def commit(self, namespace: str, compared: Revision, head: bytes, writes: Writes) -> Head:
        head_key, prefix = self._heads + namespace.encode(), self._prefix(namespace)
        txn = kv.TxnRequest()
        txn.compare.add(target=kv.Compare.TARGET_MOD, key=head_key, mod_revision=compared)
        txn.success.add(put=kv.PutRequest(key=head_key, value=head))
        txn.failure.add(range=kv.RangeRequest(key=head_key))
        for (key, value), op in zip(writes.items(), _nested_ops(txn), strict=False):
            if value is None:
                op.delete.key = prefix + key
            else:
                op.put.key, op.put.value = prefix + key, value
        answer = await self._call("Txn", txn, kv.TxnResponse)
        if answer.succeeded:
            return Head(Revision(answer.header.revision), head)
        return _head(answer.responses[0].range)

    async def get(self, namespace: str, keys: Sequence[bytes]) -> list[bytes | None]:
        prefix = self._prefix(namespace)
        values: list[bytes | None] = []
        for start in range(0, len(keys), _READS_PER_CALL):
            txn = kv.TxnRequest()
            for key, op in zip(keys[start : start + _READS_PER_CALL], _nested_ops(txn), strict=False):
                op.range.key = prefix + key
            answer = await self._call("Txn", txn, kv.TxnResponse)
            found = (op.range.kvs for nested in answer.responses for op in nested.txn.responses)
            values += (entries[0].value if entries else None for entries in found)
        return values

    async def scan(self, namespace: str, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        prefix = self._prefix(namespace)
        found = await self._range(kv.RangeRequest(key=prefix + start, range_end=prefix + stop, limit=limit))
        return [(entry.key[len(prefix) :], entry.value) for entry in found.kvs]

    async def close(self) -> None:
        for channel in self._channels:
            await channel.close()

    def _prefix(self, namespace: str) -> bytes:
        return f"{self._records}{namespace}:".encode()

    async def _range(self, request: kv.RangeRequest) -> kv.RangeResponse:
        return await self._call("Range", request, kv.RangeResponse)

    async def _call(self, method: str, request: Message, response: type[M]) -> M:
        """Try each member once. Every request here is safe to send twice."""
        encoded, problem = request.SerializeToString(), ""
        first = self._current
        for index in (*range(first, len(self._channels)), *range(first)):
            call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
            call = self._channels[index].unary_unary(f"/etcdserverpb.KV/{method}")
            try:
                async with asyncio.timeout(_TIMEOUT_S):
                    # A member that is cut off from the rest then refuses at once.
                    answer = await call(encoded, metadata=(("hasleader", "true"),))
            except TimeoutError:
                problem = f"no answer in {_TIMEOUT_S:g} s"
            except grpc.aio.AioRpcError as error:
                problem = error.details() or error.code().name
            else:
                return response.FromString(answer)
            self._current = (index + 1) % len(self._channels)
            problem = f"etcd at {self._members[index]}: {problem}"
        raise StoreError(problem)


def _nested_ops(txn: kv.TxnRequest) -> Iterator[kv.RequestOp]:
    """Adds one more operation to `txn` each time that it is asked for one."""
    while True:
        nested = txn.success.add().txn
        for _ in range(_OPS_PER_TXN):
            yield nested.success.add()


def _head(found: kv.RangeResponse) -> Head:
    return Head(Revision(found.kvs[0].mod_revision), found.kvs[0].value) if found.kvs else NO_HEAD
