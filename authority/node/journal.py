"""One term's guarded commits. Safety rests on the compare here, and on nothing else."""

import asyncio

import structlog

from authority.clock.units import Revision
from authority.store.contract import Store, StoreError, StoreFull, Writes
from authority.store.wire import records_pb2 as stored

log = structlog.get_logger()

LEAD_TIMEOUT_S = 3.0
"""A standby takes over when the head has been still for this long, and a leader stops when it cannot move it."""
_RETRY_S = 0.05


class Deposed(Exception):
    """Someone else has written the head."""


class Journal:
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
        value, problem = self.head.SerializeToString(), f"no answer in {LEAD_TIMEOUT_S:g} s"
        try:
            async with asyncio.timeout(LEAD_TIMEOUT_S):
                while True:
                    try:
                        standing = await self.store.commit(self.namespace, self._revision, value, writes)
                        break
                    except StoreFull:
                        raise
                    except StoreError as error:
                        # It may have landed. Sent again unchanged, it lands once or the head names it.
                        problem = str(error)
                        await asyncio.sleep(_RETRY_S)
        except TimeoutError:
            raise StoreError(problem) from None
        if standing.value != value:
            raise Deposed
        self._revision = standing.revision
