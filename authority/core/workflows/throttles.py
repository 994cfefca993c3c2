"""`run.throttle`: a wait that ends when its key's rate limit has room."""

from collections import deque

from authority.clock.units import Utc
from authority.core.model import limits
from authority.core.model.starts import Starts, of_throttle
from authority.core.storage.transaction import Transaction
from worker_sdk.errors import InvalidRequest
from worker_sdk.wire import types_pb2 as types


def check(tx: Transaction, throttle: types.Throttle) -> None:
    limits.check_name(throttle.key, "a throttle's key")
    limits.check_duration(throttle.period_us, "a throttle's period", limits.MIN_INTERVAL_US)
    if not throttle.rate:
        raise InvalidRequest("a throttle must let at least one call pass")
    if of_throttle(throttle.key) not in tx.state.starts:
        limits.check_count(len(tx.state.starts) + 1, limits.RATE_LIMITS, "rate limits in use")


def try_to_pass(tx: Transaction, step: types.Step) -> bool:
    """Count the call if there is room. Otherwise set the time at which it is to try again."""
    now = tx.now.trusted
    if now is None:
        step.wait_us = 0  # Like any wait without a date, it ends once the clock is trusted.
        return False
    throttle = step.throttle
    name = of_throttle(throttle.key)
    starts = tx.state.starts.get(name) or Starts()
    promised = starts.promised = starts.promised or deque()
    while promised and promised[0] <= now.earliest:
        promised.popleft()
    has_waited = step.HasField("wake_at_us")
    opens_at = starts.opens_at(throttle.rate, throttle.period_us) if has_waited else _next_turn(starts, throttle)
    if opens_at > now.earliest:
        step.wake_at_us = int(opens_at)
        if not has_waited:
            promised.append(opens_at)
        return False
    tx.state.starts[name] = starts
    starts.add(1, throttle.period_us, now)
    tx.save_starts(name)
    return True


def _next_turn(starts: Starts, throttle: types.Throttle) -> Utc:
    """A new call goes behind those that are waiting, so that each is woken only when its own turn comes."""
    promised = starts.promised or ()
    if len(promised) >= throttle.rate:
        return promised[-throttle.rate] + throttle.period_us
    return starts.opens_at(throttle.rate - len(promised), throttle.period_us)
