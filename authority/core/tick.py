"""What happens without being asked, at the end of every batch."""

from itertools import islice

from authority.clock.gate import Now
from authority.core import attempts, cursors, leases, runs, stowing, waits
from authority.core.batch import Batch
from authority.core.dispatch import dispatch
from authority.core.model import Run
from authority.core.state import State

_TIMERS_PER_BATCH = 1024  # Waking writes nothing, so fullness alone would not keep a batch short.
_SHARE = 0.75  # Of a batch; the rest is kept for dispatch.


def tick(batch: Batch, *, lapse: bool = True) -> None:
    """`lapse` is false while heartbeats may still be on their way in."""
    state = batch.state
    while lapse and batch.fullness < _SHARE and (held := state.lapses.pop_until(batch.now.mono)):
        if isinstance(held, Run):
            attempts.check_lapse(batch, held)
        else:
            leases.check_lapse(batch, held)
    leases.grant_vacant(batch)
    # Priority must see a whole crowd. But batches that write can add to it for ever, so those do not wait.
    waking = _fire_timers(batch) and not batch.fullness
    stowing.settle_left_over(batch)
    left_some = waking or dispatch(batch)
    stowing.settle(batch)

    state.more = left_some or batch.fullness >= _SHARE or (batch.held and not state.head.held)

    trusted = batch.now.trusted is not None
    told = state.sessions.values() if trusted != state.told_trusted else list(batch.frames)
    for session in told:
        batch.frames[session].clock_trusted = trusted
    state.told_trusted = trusted


def _fire_timers(batch: Batch) -> bool:
    """True if more are due. While the clock is uncertain none fires: nothing is dispatched, expired or skipped."""
    state, bound = batch.state, batch.now.trusted
    if bound is None:
        return False
    for run in list(islice(state.undated, _TIMERS_PER_BATCH)):
        if batch.fullness >= _SHARE:
            break
        runs.give_date(batch, run)
    # What was enqueued first must get into line first.
    for _ in range(0 if state.undated else _TIMERS_PER_BATCH):
        if batch.fullness >= _SHARE or (work := state.timers.pop_until(bound.earliest)) is None:
            break
        if not isinstance(work, Run):
            cursors.wake(batch, work)
        elif work.lease is None:
            runs.wake(batch, work, bound.earliest)
        else:
            waits.end_those_due(batch, work)
    return (timer := state.timers.first()) is not None and timer[0] <= bound.earliest


def waits_us(state: State, now: Now) -> list[int]:
    """How long until each next thing that a tick would do, if nothing is asked meanwhile."""
    pauses = [0] if state.stowable or (state.vacant and not state.head.held) else []
    if lapse := state.lapses.first():
        pauses.append(lapse[0] - now.mono)
    if now.trusted is not None:
        timer, earliest = state.timers.first(), now.trusted.earliest
        times = (timer[0] if timer else None, state.rate_opens_at, earliest if state.undated or state.more else None)
        pauses += [at - earliest for at in times if at is not None]
    return pauses
