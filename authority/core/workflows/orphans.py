"""Cancels the children of runs that have ended, and gives them back to a run that is retried."""

from authority.core.model import limits
from authority.core.model.run import CANCELLED, Run
from authority.core.runs import control, lifecycle
from authority.core.storage.buffer import BatchFull
from authority.core.storage.transaction import Transaction
from authority.core.workflows import family
from worker_sdk.values import MAX_REJOINED
from worker_sdk.wire import worker_pb2 as work


def cancel(tx: Transaction, batch_share: float) -> None:
    """What does not fit into this batch stays in `ended_parents`."""
    state = tx.state
    while state.ended_parents:
        parent_id = next(iter(state.ended_parents))
        for child in list(state.children.get(parent_id, ())):
            if child.parent is None or not family.is_orphan(state, child):
                continue
            if tx.is_full(batch_share):
                return
            child.parent = child.parent._replace(abandoned=not child.cancelled)
            control.stop_at_once(tx, child, "its parent has ended")
        del state.ended_parents[parent_id]


def rejoin(tx: Transaction, run: Run, request: work.Rejoin) -> None:
    limits.check_count(len(request.child_ids), MAX_REJOINED, "children in one request")
    if not run.must_rejoin:
        return
    tx.prefetch(run_ids=map(limits.check_id, request.child_ids))
    for child in list(map(tx.find_run, request.child_ids)):
        if child is None or child.parent is None or tx.state.parent_of(child) is not run:
            continue
        is_abandoned = child.parent.abandoned and (child.state is CANCELLED or not child.state.finished)
        if not (is_abandoned or (child.parent.stands_alone and not child.state.finished)):
            continue
        if tx.is_full():
            raise BatchFull
        if child.state is CANCELLED:
            lifecycle.reopen(tx, child)
        elif is_abandoned:
            child.cancelled = False  # It is in doubt, or its last effect is still in flight.
            child.must_rejoin = child.has_annex
        child.parent = child.parent._replace(abandoned=False, stands_alone=False)
        tx.save_run(child)
    if request.is_last:
        run.must_rejoin = False
        tx.save_run(run)
