"""Limits on an action that hold across the fleet: attempts at once, and starts per period."""

import sys
from collections import deque

from authority.core import keys
from authority.core.batch import Batch
from authority.core.keys import Kind
from authority.store.wire import records_pb2 as stored

_BUCKETS = 64  # Starts close together are kept as one, at the latest of their times.


class Throttle:
    """One action's allowance in one batch. Of the connected workers' limits, the strictest applies."""

    def __init__(self, batch: Batch, action: str) -> None:
        state, earliest = batch.state, batch.now.need_trust().earliest
        handlers = [session.handlers[action] for session in state.staff[action]]
        self._batch, self._action, self._taken = batch, action, 0
        self._rates = {(handler.rate, handler.rate_period_us) for handler in handlers if handler.rate}
        most = min((handler.concurrency for handler in handlers if handler.concurrency), default=sys.maxsize)
        self.room = most - state.running[action]
        for rate, period_us in self._rates:
            recent = [(at, count) for at, count in state.starts.get(action, ()) if at + period_us > earliest]
            left = rate - sum(count for _, count in recent)
            self.room = min(self.room, left)
            opens_at = (recent[0][0] if recent else batch.now.need_trust().latest) + period_us
            state.rate_opens_at = min(opens_at, state.rate_opens_at or opens_at)

    def take(self) -> None:
        self.room -= 1
        self._taken += 1

    def save(self) -> None:
        """Stored, so that a new leader does not grant the same period's allowance again."""
        if not (self._rates and self._taken):
            return
        earliest, latest = self._batch.now.need_trust()
        period_us = max(period_us for _, period_us in self._rates)
        starts, count = self._batch.state.starts.setdefault(self._action, deque()), self._taken
        while starts and starts[0][0] + period_us <= earliest:
            starts.popleft()
        width_us = period_us // _BUCKETS + 1
        if starts and int(starts[-1][0]) // width_us >= int(latest) // width_us:
            at, earlier = starts.pop()
            latest, count = max(latest, at), count + earlier
        starts.append((latest, count))
        record = stored.Starts(
            action=self._action, at_us=[int(at) for at, _ in starts], counts=[count for _, count in starts]
        )
        self._batch.write(keys.opened(Kind.STARTS, self._action), record.SerializeToString())
