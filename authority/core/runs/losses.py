"""Leases that are lost together: finding the run at fault, so that it alone uses up its attempts.

One handler that blocks or kills its worker costs every run there its lease. The first such loss in a row is free.
After each further one, the runs that lost again are spread more thinly, until a worker takes only one of them.
From then on a loss is charged.
"""

from authority.core.model import limits
from authority.core.model.run import Run
from authority.core.model.worker import Company, Session
from authority.core.state import State
from authority.core.storage.transaction import Transaction

_THINNING = 4
_STALLED_TTL_FACTOR = 4


def note_loss(tx: Transaction, run: Run) -> bool:
    """Call it before the lease ends. True if the loss costs no attempt."""
    lease = run.lease
    assert lease is not None
    company = lease.company or _note_company(tx.state, lease.worker)
    # A worker that is still connected has not died. It may only have needed more time.
    run.stalled = run.stalled or lease.worker in tx.state.sessions
    if company.runs == 1 or run.spread == 1:
        return False
    if run.is_suspect:
        run.spread = max(1, min(company.suspects, run.spread or company.suspects) // _THINNING)
    run.is_suspect = True
    run.attempts_forgiven += 1
    return True


def _note_company(state: State, worker: str) -> Company:
    """A worker's leases end one after another, so the first loss takes the count for all of them."""
    runs = state.leases.held_by(worker).values()
    company = Company(runs=len(runs), suspects=sum(run.is_suspect for run in runs))
    for run in runs:
        if run.lease is not None and run.lease.company is None:
            run.lease.company = company
    return company


def clear_suspicion(tx: Transaction, run: Run) -> None:
    """The run has recorded progress, or has ended an attempt with its lease intact."""
    if run.spread:
        reconsider_kept_apart(tx)
    run.is_suspect = False
    run.spread = 0


def ttl_us(run: Run, session: Session) -> int:
    return min(session.ttl_us * _STALLED_TTL_FACTOR, limits.MAX_TTL_US) if run.stalled else session.ttl_us


def may_join(state: State, run: Run, session: Session) -> bool:
    """Would the worker hold no more of the runs that are being spread than each of them allows?"""
    spreads = [other.spread for other in state.leases.held_by(session.worker).values() if other.spread]
    return len(spreads) < min([run.spread, *spreads])


def reconsider_kept_apart(tx: Transaction) -> None:
    for run in tx.state.kept_apart:
        tx.rearm(run)
