"""Dates what runs asked for while the clock was uncertain: an enqueue, a backoff or a wait."""

from itertools import islice

from authority.clock.bound import drift_us
from authority.clock.units import Mono, Utc
from authority.core.model.run import EXPIRED, Run
from authority.core.model.step import is_undated
from authority.core.runs import lifecycle
from authority.core.storage.transaction import Transaction


def date_those_waiting(tx: Transaction, batch_share: float) -> None:
    """The clock must be trusted. This may take several batches, which all count back from one reading."""
    state = tx.state
    if state.trusted_since is None:
        state.trusted_since = (tx.now.mono, tx.now.mark)
    for run, asked_at in list(islice(state.undated.items(), state.pace.timers)):
        if tx.is_full(batch_share):
            return
        del state.undated[run]
        if run.undated and not _date_enqueue(tx, run):
            lifecycle.conclude(tx, run, EXPIRED, "it was accepted while the time was unknown, so it may be stale")
            continue
        _date_pauses(tx, run, asked_at)
        tx.save_run(run)
    if not state.undated:
        state.trusted_since = None
        state.last_date = Utc(0)


def _date_enqueue(tx: Transaction, run: Run) -> bool:
    """False if its date cannot be told, and it would have to be fresh to start."""
    state = tx.state
    assert state.trusted_since is not None
    if run.arrival is not None and run.arrival.mono > state.trusted_since[0]:
        state.trusted_since = (tx.now.mono, tx.now.mark)  # Trust was lost again before the earlier ones were dated.
    trusted_mono, trusted_mark = state.trusted_since
    run.undated = False
    if run.arrival is not None:
        date = max(trusted_mark - (trusted_mono - run.arrival.mono), run.arrival.mark)
    elif Utc(0) < run.scheduled_at <= tx.now.need_trust().latest:
        date = run.scheduled_at  # An earlier leader accepted it, and stored its best guess.
    else:
        date = trusted_mark
        if run.deadline is not None:
            run.set_date(date)
            return False
    # Dates never fall in order of acceptance, since they order the runs of a key.
    state.last_date = min(max(date, state.last_date), trusted_mark)
    run.set_date(state.last_date)
    return True


def _date_pauses(tx: Transaction, run: Run, asked_at: Mono) -> None:
    elapsed_us = tx.now.mono - asked_at
    asked_by = tx.now.need_trust().latest - elapsed_us + drift_us(elapsed_us)
    if run.backoff_us is not None:
        run.wake_at = asked_by + run.backoff_us
        run.backoff_us = None
    for step in filter(is_undated, [run.open_steps[slot] for slot in run.waits]):
        step.wake_at_us = int(asked_by + step.wait_us)
        tx.save_step(run, step)
        run.wake_at = lifecycle.first_wake(run)
