"""Limits on an action that hold across the fleet: attempts at once, and starts per period."""

import sys
from collections import deque

from authority.core.storage.transaction import Transaction

_BUCKETS = 64  # Starts that are close together are kept as one, at the latest of their times.


class Allowance:
    """How many runs of one action may start in one batch. Of the connected workers' limits, the strictest applies."""

    def __init__(self, tx: Transaction, action: str) -> None:
        state = tx.state
        earliest, latest = tx.now.need_trust()
        handlers = [session.handlers[action] for session in state.sessions_by_action[action]]
        self._tx = tx
        self._action = action
        self._taken = 0
        self._rates = {(handler.rate, handler.rate_period_us) for handler in handlers if handler.rate}
        most = min((handler.concurrency for handler in handlers if handler.concurrency), default=sys.maxsize)
        self.is_limited = bool(self._rates) or most != sys.maxsize
        self.room = most - state.leases.running[action]
        for rate, period_us in self._rates:
            recent = [(at, count) for at, count in state.starts.get(action, ()) if at + period_us > earliest]
            self.room = min(self.room, rate - sum(count for _, count in recent))
            opens_at = (recent[0][0] if recent else latest) + period_us
            if state.rate_opens_at is None or opens_at < state.rate_opens_at:
                state.rate_opens_at = opens_at

    def take(self) -> None:
        self.room -= 1
        self._taken += 1

    def save(self) -> None:
        """The starts are stored, so that a new leader does not grant the same period's allowance again."""
        if not (self._rates and self._taken):
            return
        earliest, latest = self._tx.now.need_trust()
        period_us = max(period_us for _, period_us in self._rates)
        starts = self._tx.state.starts.setdefault(self._action, deque())
        while starts and starts[0][0] + period_us <= earliest:
            starts.popleft()
        count = self._taken
        width_us = period_us // _BUCKETS + 1
        if starts and int(starts[-1][0]) // width_us >= int(latest) // width_us:
            at, earlier_count = starts.pop()
            latest = max(latest, at)
            count += earlier_count
        starts.append((latest, count))
        self._tx.save_starts(self._action)
