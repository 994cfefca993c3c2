"""What a fence needs to know of its caller."""

from typing import NamedTuple

from worker_sdk._effect import Permit, count_fence_pass
from worker_sdk.errors import NotPerformed, StaleToken
from worker_sdk.lease import Lease
from worker_sdk.sync_client import SyncLease

Holder = Permit | Lease | SyncLease


class Fenced(StaleToken, NotPerformed):
    """The resource has seen a higher token, and did nothing. That leaves no doubt, unless a part went before."""


class Ticket(NamedTuple):
    fence_key: str
    token: int
    idempotency_key: str | None  # A lease has none.

    @classmethod
    def of(cls, holder: Holder, scope: str, part: str = "") -> "Ticket":
        """Tokens of different namespaces cannot be compared, so each needs a scope of its own."""
        if isinstance(holder, Permit):
            count_fence_pass(holder)
            return cls(f"{scope}/run/{holder.fence_key}", holder.token, holder.idempotency_key + (part and f" {part}"))
        return cls(f"{scope}/lease/{holder.name}", holder.token, None)

    def check(self, highest: int) -> None:
        if self.token < highest:
            raise Fenced(f"token {self.token} is stale: the resource has seen {highest} for {self.fence_key!r}")
