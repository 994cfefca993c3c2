"""What happens without being asked, after the commands of every batch."""

from itertools import islice

from authority.clock.gate import Now
from authority.core.dispatch import named_leases, rate_limits, timers, waking
from authority.core.dispatch.dispatcher import Dispatcher
from authority.core.runs import attempts
from authority.core.state import State
from authority.core.storage.transaction import Transaction
from authority.core.workflows import orphans

_BATCH_SHARE = 0.75  # The rest of a batch is kept for dispatch.
_HOUSEKEEPING_SHARE = 0.25


def tick(tx: Transaction, *, may_lapse: bool, may_read: bool) -> None:
    """`may_lapse` is false while heartbeats may still be on their way in.

    With `may_read`, this may raise NotRead before it has granted anything. Call it again without.
    """
    state = tx.state
    if may_lapse:
        attempts.end_overdue(tx, _BATCH_SHARE)
        named_leases.end_lapsed(tx, _BATCH_SHARE)
    if state.awaiting_room and state.has_room_for_a_run:
        for cursor in islice(state.awaiting_room, state.pace.cursors):
            tx.rearm(cursor)
    waking.fire_timers(tx, _BATCH_SHARE, may_read)
    if state.ended_parents:
        orphans.cancel(tx, _BATCH_SHARE)
        timers.arm_changed(tx)
    named_leases.grant_vacant(tx)
    if state.starts:
        rate_limits.forget_old_starts(tx, _HOUSEKEEPING_SHARE)

    state.rate_opens_at = None
    if state.ended_parents:
        state.has_more = True  # A child that is about to be cancelled must not start.
    elif _are_timers_due(state, tx.now) and not tx.buffer.write_count:
        # If more timers are due than one batch can fire, delay dispatch, so that priority compares them all.
        # A batch that writes may add to them for ever, so such a batch dispatches at once.
        state.has_more = True
    elif tx.now.trusted is not None and not tx.dispatch_held and state.ready.backlog:
        state.has_more = Dispatcher(tx).dispatch() or tx.is_full(_BATCH_SHARE)
    else:
        state.has_more = tx.is_full(_BATCH_SHARE) or (tx.dispatch_held and not state.head.held)
    _tell_clock_state(tx)


def _are_timers_due(state: State, now: Now) -> bool:
    at = state.timers.first_key()
    return now.trusted is not None and at is not None and at <= waking.latest_to_fire(state, now.trusted.earliest)


def _tell_clock_state(tx: Transaction) -> None:
    state = tx.state
    is_trusted = tx.now.trusted is not None
    for session in state.sessions.values() if is_trusted != state.told_trusted else tx.frames:
        tx.frames[session].clock_trusted = is_trusted
    state.told_trusted = is_trusted


def waits_us(state: State, now: Now) -> list[int]:
    """How long it is until each next thing that a batch would do, if nothing is asked meanwhile."""
    waits = [0] if state.to_evict or state.ended_parents or (state.vacant and not state.head.held) else []
    for checks in (state.leases.checks, state.leases.timeouts, state.named_lease_checks):
        if (mono := checks.first_key()) is not None:
            waits.append(mono - now.mono)
    if now.trusted is None:
        return waits
    if state.undated or state.has_more or (state.awaiting_room and state.has_room_for_a_run):
        waits.append(0)
    if (at := state.timers.first_key()) is not None and at == waking.latest_to_fire(state, at):
        waits.append(at - now.trusted.earliest)
    if state.rate_opens_at is not None:
        waits.append(state.rate_opens_at - now.trusted.earliest)
    return waits
