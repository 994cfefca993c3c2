"""The store's contract, kept in memory."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from sortedcontainers import SortedDict

from authority.clock.units import Revision
from authority.store.contract import MAX_BYTES, MAX_WRITES, NO_HEAD, Head, Writes


class MemoryStore:
    name = "memory"

    def __init__(self) -> None:
        self._heads: dict[str, Head] = {}
        self.records: defaultdict[str, SortedDict[bytes, bytes]] = defaultdict(SortedDict)

    async def heads(self) -> dict[str, Head]:
        return dict(self._heads)

    async def head(self, namespace: str) -> Head:
        return self._heads.get(namespace, NO_HEAD)

    async def commit(self, namespace: str, compared: Revision, head: bytes, writes: Writes) -> Head:
        size = sum(len(key) + len(value or b"") for key, value in writes.items())
        assert len(writes) <= MAX_WRITES, "etcd would refuse this batch"
        assert size <= MAX_BYTES, "etcd would refuse this batch"
        if self._heads.get(namespace, NO_HEAD).revision == compared:
            self._heads[namespace], records = Head(Revision(compared + 1), head), self.records[namespace]
            for key, value in writes.items():
                if value is None:
                    records.pop(key, None)
                else:
                    records[key] = value
        return self._heads.get(namespace, NO_HEAD)

    async def get(self, namespace: str, keys: Sequence[bytes]) -> list[bytes | None]:
        return [self.records[namespace].get(key) for key in keys]

    async def scan(self, namespace: str, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        records = self.records[namespace]
        return [(key, records[key]) for key in islice(records.irange(start, stop, (True, False)), limit)]

    async def close(self) -> None:
        pass
