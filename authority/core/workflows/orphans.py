"""Cancels the children of runs that have ended, and so in turn their descendants."""

from authority.core.runs import control
from authority.core.storage.transaction import Transaction
from authority.core.workflows import family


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
