"""What a run's end means for its parent and for its children."""

from collections.abc import Sequence

from authority.core.model.run import FINISHED_STATES, SUCCEEDED, Run
from authority.core.model.workflow import Joins, Outcome
from authority.core.state import State
from authority.core.storage.transaction import Transaction
from worker_sdk.errors import Conflict
from worker_sdk.wire import worker_pb2 as work


def outcome_of(child: Run) -> Outcome:
    return Outcome(child.state, child.result_json, child.error, int(child.finished_at or 0))


def tell_parent(tx: Transaction, child: Run) -> Run | None:
    """Keep a finished child's outcome with its parent. Returns the parent, if its handler can now go on."""
    parent = tx.state.parent_of(child)
    if parent is None:
        return None
    tx.keep_in_memory(parent.definition.task_id)
    tx.annex.put_outcome(parent, child.id, outcome_of(child))
    tx.save_growth(parent)
    if parent.joins is None:
        return parent if parent.awaits_children else None
    return parent if parent.joins.remove(child.id, has_succeeded=child.state is SUCCEEDED) else None


def note_parent_ended(state: State, run: Run) -> None:
    """The tick then cancels its children, before it dispatches anything."""
    if run.id in state.children:
        state.ended_parents[run.id] = None


def is_orphan(state: State, run: Run) -> bool:
    """True for a child that must be cancelled, because its parent will never go on."""
    if run.parent is None or not run.parent.binds or run.state in FINISHED_STATES:
        return False
    return not _is_stopped(run) and ((parent := state.parent_of(run)) is None or _is_stopped(parent))


def descends_from_an_orphan(state: State, run: Run) -> bool:
    """Cancelling a large family takes several batches. None of it may act meanwhile."""
    member: Run | None = run
    while member is not None and member.parent is not None and member.parent.binds:
        if is_orphan(state, member):
            return True
        member = state.parent_of(member)
    return False


def _is_stopped(run: Run) -> bool:
    """A run whose schedule was cancelled may still finish its attempt. One that was cancelled itself may not."""
    return run.cancelled and (run.lease is None or bool(run.revoked))


def note_reopened(tx: Transaction, child: Run) -> None:
    """A finished child is being reopened. If its parent has ended, whoever reopens it wants it for its own sake."""
    assert child.parent is not None
    parent = tx.state.parent_of(child)
    if parent is not None:
        tx.keep_in_memory(parent.definition.task_id)
    child.parent = child.parent._replace(abandoned=False, stands_alone=parent is None or _is_stopped(parent))


def ancestors(state: State, run: Run) -> list[Run]:
    """The unfinished ones, nearest first."""
    found = []
    while (parent := state.parent_of(run)) is not None:
        found.append(parent)
        run = parent
    return found


def check_key(state: State, parent: Run, key: str) -> None:
    """Refuse a key for a child of this parent, if a run that may wait for that child holds it."""
    for holder in (parent, *ancestors(state, parent)) if key else ():
        if holder.fence_key == key:
            raise Conflict(f"the child could never start, because {holder.id!r} holds the key {key!r} until it ends")
        if holder.parent is not None and holder.parent.detached:
            break


def unfinished_child(tx: Transaction, run: Run, child_id: str) -> Run | None:
    child = tx.state.runs.get(child_id)
    if child is None or tx.state.parent_of(child) is not run:
        return None
    tx.keep_in_memory(child.definition.task_id)
    return child


def joins_to_suspend_on(tx: Transaction, run: Run, waits: Sequence[work.BeginWait]) -> Joins | None:
    """None if children have ended while the handler was winding down, so that it can go on at once."""
    joins = Joins()
    for wait in waits:
        joins.add(wait.child_id, wait.join)
    ended = [id for id in joins.by_child if unfinished_child(tx, run, id) is None]
    for id, outcome in zip(ended, tx.annex.outcomes(run, ended), strict=True):
        if joins.remove(id, has_succeeded=outcome is not None and outcome.state is SUCCEEDED):
            return None
    return joins
