"""The fleet's limits on an action, and on each of its tenants: attempts at once, and starts per period."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from authority.clock.units import Utc
from authority.core.dispatch.ready_queue import Work
from authority.core.dispatch.tenants import Tenants
from authority.core.model.starts import Starts, of_tenant
from authority.core.storage.transaction import Transaction
from worker_sdk.wire import worker_pb2 as work

_NO_STARTS = Starts()


class _Limits(NamedTuple):
    concurrency: int
    rates: frozenset[tuple[int, int]]  # Each is a number of starts, and a period.

    @classmethod
    def strictest(cls, declared: Sequence[work.Handler | work.TenantLimits]) -> "_Limits":
        return cls(
            min((one.concurrency for one in declared if one.concurrency), default=sys.maxsize),
            frozenset((one.rate, one.rate_period_us) for one in declared if one.rate),
        )


class Allowance:
    """Which runs of one action may start in one batch. Of the connected workers' limits, the strictest applies."""

    def __init__(self, tx: Transaction, action: str) -> None:
        state = tx.state
        handlers = [session.handlers[action] for session in state.sessions_by_action[action]]
        per_tenant = [handler.per_tenant for handler in handlers if handler.per_tenant.label]
        self._tx = tx
        self._action = action
        self._now = tx.now.need_trust()
        self._limits = _Limits.strictest(handlers)
        self._tenant_limits = _Limits.strictest(per_tenant)
        self._tenants = self._prepare_tenants(min((one.label for one in per_tenant), default=""))
        self._taken = 0
        self._tenant = ""  # Of the work that `front` gave last.
        self.is_limited = bool(self._limits.rates or per_tenant) or self._limits.concurrency != sys.maxsize
        self._room = self._limits.concurrency - state.leases.running[action]
        starts = state.starts.get(action, _NO_STARTS)
        for rate, period_us in self._limits.rates:
            self._room = min(self._room, rate - starts.count_since(self._now.earliest - period_us))

    def _prepare_tenants(self, label: str) -> Tenants | None:
        state = self._tx.state
        tenants = state.ready.tenants.get(self._action)
        if label != (tenants.label if tenants else ""):
            tenants = Tenants(label) if label else None
            if tenants is not None:
                running = (run for run, _ in state.leases if run.definition.action == self._action)
                tenants.running.update(map(tenants.tenant_of, running))
            state.ready.divide(self._action, tenants)
        if tenants is None:
            return None
        if tenants.limits != self._tenant_limits:
            tenants.limits = self._tenant_limits
            for parked in list(tenants.parked):
                tenants.unpark(parked)
        while (tenant := tenants.openings.pop_until(self._now.earliest)) is not None:
            tenants.unpark(tenant)
        return tenants

    def front(self) -> Work | None:
        """The work that is next in turn, of all that the limits let start."""
        if self._room <= 0:
            return None
        tenants = self._tenants
        if tenants is None:
            return self._tx.state.ready.front(self._action)
        while (tenant := tenants.turns.first()) is not None:
            if tenants.running[tenant] >= self._tenant_limits.concurrency:
                tenants.park(tenant, None)
            elif self._tenant_limits.rates and (opens_at := self._opens_for(tenant)) > self._now.earliest:
                tenants.park(tenant, opens_at)
            else:
                self._tenant = tenant
                return tenants.first()
        return None

    def _opens_for(self, tenant: str) -> Utc:
        return self._opens_at(of_tenant(self._action, tenant), self._tenant_limits)

    def _opens_at(self, name: str, limits: _Limits) -> Utc:
        starts = self._tx.state.starts.get(name, _NO_STARTS)
        return max([starts.opens_at(rate, period_us) for rate, period_us in limits.rates])

    def take(self) -> None:
        """The work that `front` gave has started."""
        self._room -= 1
        self._taken += 1
        if self._tenant_limits.rates:
            self._count(of_tenant(self._action, self._tenant), 1, self._tenant_limits)

    def _count(self, name: str, count: int, limits: _Limits) -> None:
        all_starts = self._tx.state.starts
        if name not in all_starts:
            all_starts[name] = Starts()
        all_starts[name].add(count, max([period_us for _, period_us in limits.rates]), self._now)
        self._tx.save_starts(name)

    def save(self) -> None:
        """Store the starts, and note when a limit that has been reached has room again."""
        state = self._tx.state
        openings = [state.rate_opens_at, None if self._tenants is None else self._tenants.openings.first_key()]
        if self._limits.rates:
            if self._taken:
                self._count(self._action, self._taken, self._limits)
            if (opens_at := self._opens_at(self._action, self._limits)) > self._now.earliest:
                openings.append(opens_at)
        state.rate_opens_at = min((at for at in openings if at is not None), default=None)


def forget_old_starts(tx: Transaction, batch_share: float) -> None:
    """Tenants and throttles come and go, so their records must not stay for ever."""
    state = tx.state
    while tx.now.trusted is not None and not tx.is_full(batch_share):
        if (name := state.starts_to_forget.pop_until(tx.now.trusted.earliest)) is None:
            return
        del state.starts[name]
        tx.save_starts(name)
