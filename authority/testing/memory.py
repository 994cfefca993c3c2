"""The store's contract, kept in memory."""

import contextlib
import copy
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from itertools import islice

from sortedcontainers import SortedDict

from authority.clock.units import Revision
from authority.store.contract import ETCD_LIMITS, NO_HEAD, UNDER, Head, Page, Reader, Usage, Writes


class MemoryStore:
    name = "memory"
    limits = ETCD_LIMITS

    def __init__(self) -> None:
        self._heads: dict[str, Head] = {}
        self.records: defaultdict[str, SortedDict[bytes, bytes]] = defaultdict(SortedDict)

    async def heads(self) -> dict[str, Head]:
        return dict(self._heads)

    async def head(self, namespace: str) -> Head:
        return self._heads.get(namespace, NO_HEAD)

    async def commit(self, namespace: str, compared: Revision, head: bytes | None, writes: Writes) -> Head:
        size = sum(len(key) + len(value or b"") for key, value in writes.items())
        assert len(writes) <= ETCD_LIMITS.writes, "etcd would refuse this batch"
        assert size <= ETCD_LIMITS.bytes, "etcd would refuse this batch"
        if self._heads.get(namespace, NO_HEAD).revision == compared:
            if head is not None:
                self._heads[namespace] = Head(Revision(compared + 1), head)
            records = self.records[namespace]
            for key, value in writes.items():
                if value is not None:
                    records[key] = value
                    continue
                for gone in list(records.irange(key[:-1], key)) if key.endswith(UNDER) else [key]:
                    assert writes.get(gone) is None, "etcd would refuse to put and delete one key"
                    records.pop(gone, None)
        return self._heads.get(namespace, NO_HEAD)

    async def get(self, namespace: str, keys: Sequence[bytes]) -> list[bytes | None]:
        records = self.records[namespace]
        return [records.get(next(records.irange(key[:-1], key), key) if key.endswith(UNDER) else key) for key in keys]

    async def scan(self, namespace: str, start: bytes, stop: bytes, limit: int) -> Page:
        records = self.records[namespace]
        return [(key, records[key]) for key in islice(records.irange(start, stop, (True, False)), limit)]

    @contextlib.asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Reader]:
        yield copy.deepcopy(self)

    async def usage(self) -> Usage:
        return Usage(0, 0)

    async def tidy(self, usage: Usage) -> None:
        pass

    async def reclaim(self) -> None:
        pass

    async def close(self) -> None:
        pass
