"""Fires the timers that are due. While the clock is uncertain none fires, so nothing starts, expires or is skipped."""

from authority.clock.units import Utc, stamp
from authority.core.dispatch import timers
from authority.core.dispatch.ready_queue import Place, Work
from authority.core.model.cursor import Cursor
from authority.core.model.run import EXPIRED, READY, WAITING, Run
from authority.core.runs import dating, lifecycle, waits
from authority.core.schedules import cursors
from authority.core.state import State
from authority.core.storage import cache, census
from authority.core.storage.buffer import NotRead
from authority.core.storage.transaction import Transaction


def fire_timers(tx: Transaction, batch_share: float, may_read: bool) -> None:
    """With `may_read`, this may raise NotRead. It can then be called again."""
    state = tx.state
    timers.arm_changed(tx)
    if tx.now.trusted is None:
        return
    if state.undated:
        dating.date_those_waiting(tx, batch_share)
        timers.arm_changed(tx)
        if state.undated:
            return  # What was enqueued first must get into line first.
    until = latest_to_fire(state, tx.now.trusted.earliest)
    has_evicted_holders = census.HOLDERS in state.evicted
    if has_evicted_holders and may_read:
        due = state.timers.peek_until(until, state.pace.timers)
        tx.cache.load_holders([key for work in due if (key := _key_to_take(work)) is not None])
    is_full = tx.is_full(batch_share)
    for _ in range(state.pace.timers):
        if is_full or (has_evicted_holders and not _is_next_holder_known(tx)):
            return
        work = state.timers.pop_until(until)
        if work is None:
            return
        if isinstance(work, Cursor):
            cursors.wake(tx, work)
        else:
            _wake_run(tx, work, tx.now.trusted.earliest)
        if tx.unarmed:
            timers.arm_changed(tx)
            is_full = tx.is_full(batch_share)


def latest_to_fire(state: State, earliest: Utc) -> Utc:
    """No timer fires while an evicted task that is due no later has still to be loaded."""
    first_wake = cache.first_wake(state)
    return earliest if first_wake is None else min(earliest, first_wake - 1)


def _wake_run(tx: Transaction, run: Run, earliest: Utc) -> None:
    if run.lease is not None:
        waits.end_those_due(tx, run)
        return
    deadline = run.deadline
    if deadline is not None and earliest >= deadline:
        lifecycle.conclude(tx, run, EXPIRED, f"it {_what_it_missed(run)} at {stamp(deadline)}")
    elif run.state is WAITING:
        lifecycle.resume(tx, run)
    else:
        definition = run.definition
        if definition.guarded:
            tx.state.untriggered[run] = earliest
        else:
            key = run.fence_key if run.key_held_since is None else None
            place = Place(run.not_before, run.accepted, definition.policy.priority, definition.action, key)
            tx.state.ready.join(run, place)
        if deadline is not None:
            tx.state.timers.put(run, deadline, run.accepted)


def _what_it_missed(run: Run) -> str:
    if run.deadline == run.expires_at:
        return "expired"
    if run.definition.guarded:
        return "was not taken over by its guard's next boundary,"
    return "was not started by its deadline,"


def _key_to_take(work: Work) -> str | None:
    if isinstance(work, Cursor):
        return work.schedules[0].definition.shared_fence_key
    return work.fence_key if work.state is READY and work.key_held_since is None else None


def _is_next_holder_known(tx: Transaction) -> bool:
    work = tx.state.timers.first()
    if work is not None and (key := _key_to_take(work)) is not None:
        try:
            tx.cache.load_holders([key])
        except NotRead:
            return False
    return True
