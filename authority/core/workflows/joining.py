"""A run's waits for its children.

Such a wait has no record until its child has ended, so that one run can have thousands of them at once.
"""

from authority.core.model.run import SUCCEEDED, Run
from authority.core.model.workflow import Joins, Outcome
from authority.core.runs import attempts, steps
from authority.core.storage.transaction import Transaction
from authority.core.workflows import family
from worker_sdk import codes
from worker_sdk.errors import Conflict, NotFound
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


def begin(tx: Transaction, run: Run, request: work.Request) -> types.Step:
    """Say how the child stands. A failure that is not pinned is looked at anew, since the child may be retried."""
    wanted = request.begin_wait
    step = steps.find_or_new(tx, run, types.STEP_KIND_CHILD, wanted.name, opens=False)
    if step.state == types.STEP_STATE_DONE or step.HasField("pinned"):
        _store_order(tx, run, step, request.order)
        return step
    # Of thousands of children, another has always just ended. Hearing of each would keep the run from suspending.
    outcome = None if wanted.is_suspending else _find_outcome(tx, run, wanted.child_id)
    step.child_id = wanted.child_id
    if outcome is None:
        if not wanted.is_suspending:
            run.joins = run.joins or Joins()
            run.joins.add(wanted.child_id, wanted.join)
        step.state = types.STEP_STATE_NOT_PERFORMED
        step.error = "the child has not ended"
        _store_order(tx, run, step, request.order)
        return types.Step(name=step.name, kind=step.kind, state=types.STEP_STATE_OPEN)
    step.state = types.STEP_STATE_DONE if outcome.state is SUCCEEDED else types.STEP_STATE_NOT_PERFORMED
    step.child_state = codes.RUN_STATES.number(outcome.state)
    step.result_json = outcome.result_json
    step.error = outcome.error
    step.ended_at_us = outcome.at_us
    steps.note_order(step, request.order)
    tx.save_step(run, step)
    if outcome.state is SUCCEEDED:
        attempts.credit_progress(tx, run, request)
    return step


def _store_order(tx: Transaction, run: Run, step: types.Step, order: work.Order) -> None:
    if order.completions:
        steps.note_order(step, order)
        tx.save_step(run, step)


def _find_outcome(tx: Transaction, run: Run, child_id: str) -> Outcome | None:
    """None if the child is unfinished. The child's own record is the later word, for as long as it is kept."""
    if (unfinished := family.unfinished_child(tx, run, child_id)) is not None:
        if unfinished.fence_key == run.fence_key:
            raise Conflict(f"the child {child_id!r} can never end while {run.id!r} waits, and holds the key of both")
        return None
    [kept] = tx.annex.outcomes(run, [child_id])
    if kept is not None and kept.state is SUCCEEDED:
        return kept
    child = tx.find_run(child_id)
    if child is None or child.parent is None or tx.state.parent_of(child) is not run:
        if kept is None:
            raise NotFound(f"the child {child_id!r} ended while {run.id!r} was stopped, and has since been pruned")
        return kept
    if child.state.finished:
        return family.outcome_of(child)
    tx.keep_in_memory(child.definition.task_id)
    return None
