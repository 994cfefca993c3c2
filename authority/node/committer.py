"""One term's guarded commits. Safety rests on the compare here, and on nothing else."""

import asyncio

from authority.clock.units import Revision
from authority.store.contract import Head, Store, StoreError, StoreFull, Writes
from authority.store.wire import records_pb2 as stored

LEAD_TIMEOUT_S = 3.0
"""A standby takes over when the leader has been silent for this long, and a leader stops when it cannot commit."""
_RETRY_S = 0.05


class Deposed(Exception):
    """Someone else has written the head."""


class Committer:
    def __init__(self, store: Store, namespace: str, head: stored.Head, revision: Revision) -> None:
        self.store = store
        self.namespace = namespace
        self.head = head
        self._revision = revision

    @property
    def token(self) -> int:
        """For the grants of the next commit, which lands only if the head is still at this revision."""
        return self.head.token_base + self._revision

    async def commit(self, writes: Writes) -> None:
        self.head.batch += 1
        value = self.head.SerializeToString()
        standing = await self._send(value, writes)
        if standing.value != value:
            raise Deposed
        self._revision = standing.revision

    async def compare(self) -> None:
        """Make sure that the head is still this term's, and write nothing."""
        standing = await self._send(None, {})
        if standing.revision != self._revision:
            raise Deposed

    async def _send(self, head: bytes | None, writes: Writes) -> Head:
        problem = f"no answer in {LEAD_TIMEOUT_S:g} s"
        try:
            async with asyncio.timeout(LEAD_TIMEOUT_S):
                while True:
                    try:
                        return await self.store.commit(self.namespace, self._revision, head, writes)
                    except StoreFull:
                        raise
                    except StoreError as error:
                        # It may have landed. Sent again unchanged, it lands once or the head names it.
                        problem = str(error)
                        await asyncio.sleep(_RETRY_S)
        except TimeoutError:
            raise StoreError(problem) from None
