"""Each run and cursor has at most one timer. It follows from the record, so no decision sets one."""

from authority.clock.units import Utc
from authority.core.model.cursor import Cursor
from authority.core.model.run import READY, RUNNING, WAITING, Run
from authority.core.model.step import is_undated
from authority.core.storage.transaction import Transaction

_TIMED = frozenset((READY, WAITING))


def arm_changed(tx: Transaction) -> None:
    """Take what has changed out of the ready queue, and set its timer anew. If it is still due, it queues again."""
    state = tx.state
    timers = state.timers
    for work in tx.unarmed:
        if work in state.ready.places:
            state.ready.leave(work)
        if work in timers.entries:
            timers.discard(work)
        if state.overlapping:
            _stop_waiting_for_overlap(tx, work)
        if state.untriggered:
            state.untriggered.pop(work, None)
        if state.kept_apart and isinstance(work, Run):
            state.kept_apart.pop(work, None)
        if isinstance(work, Cursor):
            state.awaiting_room.pop(work, None)
            if (schedule := work.newest_active) is not None and work.next is not None:
                timers.put(work, work.due_at(work.next), schedule.accepted)
        elif work.state in _TIMED and needs_a_date(work):
            state.undated.setdefault(work, tx.now.mono)
        else:
            if state.undated:
                state.undated.pop(work, None)
            # Timers of one instant fire in order of acceptance, since a batch may end between two that share a key.
            if (work.state in _TIMED or work.open_steps) and (at := wake_time(work)) is not None:
                timers.put(work, at, work.accepted)
    tx.unarmed.clear()


def needs_a_date(run: Run) -> bool:
    """True if the run asked for something relative to a time that the clock could not tell."""
    if run.undated or run.backoff_us is not None:
        return True
    return bool(run.waits) and any(is_undated(run.open_steps[slot]) for slot in run.waits)


def wake_time(run: Run) -> Utc | None:
    """When the run is due, or its deadline if that comes first."""
    if run.state is RUNNING:
        # A run that stays awake during a wait must be told when the wait is over.
        ends = [step.wake_at_us for step in run.open_steps.values() if step.HasField("wake_at_us")]
        return Utc(min(ends)) if ends else None
    if run.state not in _TIMED:
        return None
    deadline = run.deadline
    if run.is_paused or (run.state is WAITING and run.wake_at is None):
        return deadline
    return run.due_at if deadline is None else min(run.due_at, deadline)


def _stop_waiting_for_overlap(tx: Transaction, work: Run | Cursor) -> None:
    task_id = work.id if isinstance(work, Cursor) else work.definition.task_id
    if (waiting := tx.state.overlapping.get(task_id)) is not None:
        waiting.pop(work, None)
        if not waiting:
            del tx.state.overlapping[task_id]
