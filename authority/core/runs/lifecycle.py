"""A run between attempts: how it is made, made ready again, and brought to rest."""

from authority.clock.units import Utc
from authority.core.model import limits
from authority.core.model.definition import Definition
from authority.core.model.ids import minted_id
from authority.core.model.run import EXPIRED, FAILED, FINISHED_STATES, IN_DOUBT, READY, SUCCEEDED, WAITING, Arrival, Run
from authority.core.model.values import referenced_bytes
from authority.core.model.workflow import Joins
from authority.core.schedules import skips
from authority.core.storage.transaction import UNSTORED_STEP_BYTES, Failure, Transaction
from authority.core.workflows import family, throttles
from authority.timetable import zones
from worker_sdk.enums import Overlap, RunState, ScheduleState
from worker_sdk.wire import types_pb2 as types

_FAILURE_BYTES = 16 * 1024  # For the ids and the error in the payload of an `on_failure` run.


def new(tx: Transaction, id: str, definition: Definition, at: Utc | None) -> Run:
    """A run that is due at a time, or else at once. It is not saved yet."""
    run = Run(id, definition, tx.state.next_accepted(), Utc(0), Utc(0), zones.TZ_VERSION)
    set_due(tx, run, at)
    return run


def set_due(tx: Transaction, run: Run, at: Utc | None) -> None:
    """None means at once. On an uncertain clock, `dating` works out later when that was."""
    state = tx.state
    now = tx.now
    if state.undated:
        state.undated.pop(run, None)
        if now.trusted is not None and state.trusted_since is None:
            state.trusted_since = (now.mono, now.mark)  # So those that came before this one are dated before it.
    run.undated = at is None and now.trusted is None
    if run.undated:
        run.arrival = Arrival(now.mono, now.mark)
        run.set_date(max(now.guess, now.mark))
    else:
        run.set_date(now.mark if at is None else at)


def resume(tx: Transaction, run: Run, pause_us: int = 0) -> None:
    """Make it READY, at once or after a pause."""
    run.change_state(READY)
    _clear_waits(run)
    run.hold = None
    if pause_us and tx.now.bound is not None:
        run.wake_at = tx.now.bound.latest + pause_us
    elif pause_us:
        run.backoff_us = pause_us
    tx.save_run(run)


def wake(tx: Transaction, run: Run) -> None:
    """One of its waits may be over."""
    if run.state is WAITING:
        resume(tx, run)
    elif run.lease is not None and (session := tx.state.sessions.get(run.lease.worker)):
        tx.frames[session].wakes.add(run_id=run.id, token=run.token)


def suspend(tx: Transaction, run: Run, slots: tuple[str, ...], joins: Joins) -> None:
    run.change_state(WAITING)
    run.waits = slots
    run.joins = joins
    run.awaits_children = bool(joins.by_child)
    run.wake_at = first_wake(run)
    tx.save_run(run)


def first_wake(run: Run) -> Utc | None:
    steps = (run.open_steps[slot] for slot in run.waits)
    return min((Utc(step.wake_at_us) for step in steps if step.HasField("wake_at_us")), default=None)


def reopen(tx: Transaction, run: Run) -> None:
    """Give a finished or held run a fresh set of attempts. Its finished steps stand. It is not saved yet."""
    run.change_state(READY)
    run.attempts_forgiven = run.attempt
    run.cancelled = run.resumes = run.is_suspect = False
    run.spread = 0
    run.finished_at = run.hold = run.throttled_until = None
    run.error = run.traceback = run.result_json = ""
    run.must_rejoin = run.has_annex
    if run.parent is not None:
        family.note_reopened(tx, run)


def conclude(tx: Transaction, run: Run, state: RunState, error: str | None = None) -> None:
    """Bring the run to rest in this state; or in doubt, which outranks every other ending."""
    if run.open_steps and _is_left_in_doubt(tx, run):
        state = IN_DOUBT
    elif error is not None:
        run.error = error
        run.traceback = ""
    run.change_state(state)
    _clear_waits(run)
    if state in FINISHED_STATES:
        _finish(tx, run)
    elif not run.definition.key and run.fence_key != run.id:
        release_key(tx, run)  # A doubtful run must not stop its schedule, unless a `key` promises order.
    tx.save_run(run)
    if state in FINISHED_STATES:
        for schedule in run.schedules:
            schedule.state = ScheduleState.FINISHED
            tx.save_schedule(schedule)
        run.schedules = ()
    if run.is_in_a_workflow:
        _tell_family(tx, run)
    tx.runs_at_rest.append(run.id)


def _tell_family(tx: Transaction, run: Run) -> None:
    family.note_parent_ended(tx.state, run)
    if run.state in FINISHED_STATES and (parent := family.tell_parent(tx, run)) is not None:
        wake(tx, parent)


def _is_left_in_doubt(tx: Transaction, run: Run) -> bool:
    for step in run.doubts():
        if step.assume_done:
            assume_done(tx, run, step)
    doubts = run.doubts()
    if doubts and run.state is not IN_DOUBT:
        tx.log("run_in_doubt", run=run.id, effects=[step.name for step in doubts])
    return bool(doubts)


def _finish(tx: Transaction, run: Run) -> None:
    run.hold = None
    run.finished_at = tx.now.mark or None  # The mark is zero until the clock has first been trusted.
    release_key(tx, run)
    if tx.state.awaiting_room and (cursor := tx.state.cursors.get(run.definition.task_id)) is not None:
        tx.rearm(cursor)
    if run.open_steps:
        throttles.give_up_turns(tx, run.open_steps.values())
        tx.drop_open_steps(run)
    if run.state is SUCCEEDED:
        tx.count("run_succeeded")
    else:
        tx.log(f"run_{run.state.lower()}", run=run.id, action=run.definition.action)
    if run.state is FAILED:
        tx.state.metrics.last_failed = run.id
    if tx.state.on_failure and run.state in (FAILED, EXPIRED):
        _note_failure(tx, run)


def _note_failure(tx: Transaction, run: Run) -> None:
    """A run gets one run of its `on_failure` action, even if it is retried. A second would undo its effects twice."""
    definition = run.definition
    enqueues = tx.state.on_failure.get(definition.action)
    if not enqueues or run.failure_run_id or definition.guarded or run.depth > limits.DEPTH:
        return
    run.failure_run_id = minted_id(f"{run.id}\0{tx.token}")
    # After a change of leader, `step_bytes` may lack the latest steps.
    steps_bytes = run.step_bytes + UNSTORED_STEP_BYTES if run.step_count else 0
    size_bytes = _FAILURE_BYTES + definition.size_bytes + referenced_bytes(definition.payload_reference) + steps_bytes
    tx.save_failure(Failure(run, run.state, run.error, enqueues, min(size_bytes, limits.FAILURE_PAYLOAD_BYTES)))


def _clear_waits(run: Run) -> None:
    run.waits = ()
    run.joins = None
    run.awaits_children = False
    run.wake_at = None
    run.backoff_us = None


def assume_done(tx: Transaction, run: Run, step: types.Step) -> None:
    step.state = types.STEP_STATE_DONE
    step.settled_by = "on_doubt=assume_done"
    tx.save_step(run, step)
    tx.log("effect_assumed_done", run=run.id, effect=step.name, idempotency_key=step.idempotency_key)


def release_key(tx: Transaction, run: Run, *, has_run: bool = True) -> None:
    """Let other work take the run's fence key, and let the task's work start that must not overlap this run."""
    state = tx.state
    since = run.key_held_since
    if since is None:
        return
    run.key_held_since = None
    state.ready.release_key(run.fence_key)
    task_id = run.definition.task_id
    for work in state.overlapping.get(task_id, ()):
        tx.rearm(work)
    cursor = state.cursors.get(task_id)
    if has_run and cursor is not None and cursor.schedules[0].definition.policy.overlap is Overlap.SKIP:
        skips.skip_until_now(tx, cursor, since, f"it passed during the run {run.id}, and overlap is skip")
