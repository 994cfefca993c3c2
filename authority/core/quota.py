"""How much a namespace may keep, and how full the store under it is."""

from dataclasses import dataclass

from authority.clock.units import DAY_US, SECOND_US

MIB = 1024**2

RETRY_WINDOW_US = 120 * SECOND_US
"""How long a minted id is remembered after its work is over, so that a retry of the call still finds it."""

_NEAR = 0.8  # Of the store's quota. The rest is for finishing what was accepted.


@dataclass
class Quota:
    """The settings apply to each namespace on its own. The node keeps the last two fields up to date."""

    retention_us: int = 30 * DAY_US
    history_bytes: int = 512 * MIB
    dedupe_us: int = 7 * DAY_US
    pending: int = 2_000_000
    pending_bytes: int = 1024 * MIB
    set_store_bytes: int = 0  # Overrides what the store says of its quota.
    resident: int = 5000  # Past this many schedules in memory, those that are not due soon are stowed.
    horizon_us: int = 60 * SECOND_US  # They come back this long before they are due.
    store_bytes: int = 0  # Zero if unknown.
    used_bytes: int = 0

    def measured(self, used_bytes: int, store_bytes: int) -> None:
        self.used_bytes, self.store_bytes = used_bytes, self.set_store_bytes or store_bytes

    @property
    def store_is_near_full(self) -> bool:
        return 0 < self.store_bytes * _NEAR <= self.used_bytes

    @property
    def history_limit_bytes(self) -> int:
        """History gives way to new work, but is never wiped for it."""
        share = self.store_bytes // (32 if self.store_is_near_full else 8)
        return min(self.history_bytes, share or self.history_bytes)

    def refusal(self, pending: int, pending_bytes: int) -> str:
        """Why a namespace that holds this much takes no new work; empty if it does."""
        if self.store_is_near_full:
            return f"the store is near its quota: {self.used_bytes / MIB:,.0f} of {self.store_bytes / MIB:,.0f} MiB"
        if pending >= self.pending:
            return f"the namespace is at its limit of {self.pending:,} pending (--max-pending)"
        if pending_bytes >= self.pending_bytes:
            return f"the namespace is at its limit of {self.pending_bytes / MIB:,.4g} MiB pending (--max-pending-size)"
        return ""
