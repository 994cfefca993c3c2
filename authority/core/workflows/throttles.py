"""`run.throttle`: a wait that ends when its key's rate limit has room."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable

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
    del starts.promised[: bisect_right(starts.promised, now.earliest)]
    has_waited = step.HasField("wake_at_us")
    opens_at = (
        starts.opens_at(throttle.rate, throttle.period_us) if has_waited else _turn(starts, throttle, now.earliest)
    )
    if opens_at > now.earliest:
        step.wake_at_us = int(opens_at)
        if not has_waited:
            insort(starts.promised, opens_at)
        return False
    tx.state.starts[name] = starts
    starts.add(1, throttle.period_us, now)
    tx.save_starts(name)
    return True


def _turn(starts: Starts, throttle: types.Throttle, now: Utc) -> Utc:
    """A new call goes behind those that are waiting, so that each is woken only when its own turn comes."""
    if starts.has_gaps and (gap := _first_gap(starts, throttle, now)) is not None:
        return gap
    starts.has_gaps = False
    if len(starts.promised) >= throttle.rate:
        return starts.promised[-throttle.rate] + throttle.period_us
    return starts.opens_at(throttle.rate - len(starts.promised), throttle.period_us)


def _first_gap(starts: Starts, throttle: types.Throttle, now: Utc) -> Utc | None:
    """A time before the end of the line at which one more call would take nobody's turn."""
    promised = starts.promised
    period_us = throttle.period_us
    first = max(now, starts.opens_at(throttle.rate, period_us))
    for at in (first, *(earlier + period_us for earlier in promised)):
        if not promised or at >= promised[-1]:
            return None
        near = bisect_left(promised, at + period_us) - bisect_right(promised, at - period_us)
        if near + starts.count_since(at - period_us) < throttle.rate:
            return at
    return None


def give_up_turns(tx: Transaction, closing: Iterable[types.Step]) -> None:
    """These open steps are about to be closed. A throttle among them must not keep later calls waiting."""
    for step in closing:
        if step.kind == types.STEP_KIND_THROTTLE and (starts := tx.state.starts.get(of_throttle(step.throttle.key))):
            place = bisect_left(starts.promised, Utc(step.wake_at_us))
            if starts.promised[place : place + 1] == [Utc(step.wake_at_us)]:
                del starts.promised[place]
                starts.has_gaps = True
