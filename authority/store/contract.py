"""What the authority needs of a store: ordered keys per namespace, and one guarded write."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from authority.clock.units import Revision

Writes = Mapping[bytes, bytes | None]
"""Values by key, never empty. None deletes."""

# What etcd takes in one transaction with its default limits, less a margin.
MAX_WRITES = 4000
MAX_BYTES = 1_400_000


class StoreError(Exception):
    """The store did not answer. A commit may still have landed, or may yet."""


class Head(NamedTuple):
    revision: Revision  # Zero, with an empty value, before the first commit.
    value: bytes


NO_HEAD = Head(Revision(0), b"")


class Store(Protocol):
    """Every read sees every commit that was acknowledged before it began."""

    @property
    def name(self) -> str: ...

    async def heads(self) -> dict[str, Head]:
        """Of every namespace."""

    async def head(self, namespace: str) -> Head: ...

    async def commit(self, namespace: str, compared: Revision, head: bytes, writes: Writes) -> Head:
        """If the head is still at `compared`, durably apply the writes and the new head, as one.

        Returns the head as it then stands. Sending a commit again is therefore safe: if the head has
        the value given, the commit has landed, now or before.
        """

    async def get(self, namespace: str, keys: Sequence[bytes]) -> list[bytes | None]: ...

    async def scan(self, namespace: str, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        """The first `limit` entries with start <= key < stop, in order."""

    async def close(self) -> None: ...
