"""A run between attempts: when it next wakes, and how it ends."""

from authority.clock.bound import drift_us
from authority.clock.units import Utc, stamp
from authority.core import tasks
from authority.core.batch import Batch
from authority.core.definition import Definition
from authority.core.keys import Kind
from authority.core.model import Run
from authority.core.queues import Place
from authority.core.state import State
from authority.timetable.zones import TZ_VERSION
from worker_sdk.enums import Overlap, RunState, ScheduleState
from worker_sdk.wire import types_pb2 as types

_TIMED = (RunState.READY, RunState.WAITING)


def new(batch: Batch, id: str, definition: Definition, at: Utc | None) -> Run:
    """A run that is due at a time, or else at once. It is not saved yet."""
    run = Run(id, definition, batch.state.next_accepted(), Utc(0), Utc(0), tz_version=TZ_VERSION)
    date(batch, run, at)
    return run


def date(batch: Batch, run: Run, at: Utc | None) -> None:
    batch.state.undated.pop(run, None)
    run.undated = at is None and batch.now.trusted is None
    run.scheduled_at = batch.now.mark if at is None else at
    run.fall_due(run.scheduled_at)


def save(batch: Batch, run: Run) -> None:
    batch.save_run(run)
    arm(batch, run)


def arm(batch: Batch, run: Run) -> None:
    """Set the run's one timer: for when it is due, or when it expires if that comes first."""
    state = batch.state
    state.queues.leave(run)
    state.timers.discard(run)
    if run.state not in _TIMED:
        state.undated.pop(run, None)
        if run.lease is not None and run.id in state.open_steps:
            _arm_awake(state, run)
    elif run.undated or run.backoff_us is not None or (run.waits and _undated_waits(state, run)):
        state.undated.setdefault(run, batch.now.mono)
    else:
        state.undated.pop(run, None)
        dormant = is_paused(state, run) or (run.state is RunState.WAITING and run.wake_at is None)
        if (deadline := run.deadline) is not None:
            state.set_timer(run, deadline if dormant else min(run.due_at, deadline))
        elif not dormant:
            state.set_timer(run, run.due_at)


def _arm_awake(state: State, run: Run) -> None:
    """A run that stays awake during a wait must be told when that is over."""
    ends = [step.wake_at_us for step in state.open_steps[run.id].values() if step.HasField("wake_at_us")]
    if ends:
        state.set_timer(run, Utc(min(ends)))


def is_paused(state: State, run: Run) -> bool:
    owners = () if run.attempt else state.owners(run)
    return bool(owners) and all(owner.state is ScheduleState.PAUSED for owner in owners)


def wake(batch: Batch, run: Run, earliest: Utc) -> None:
    """Its timer has fired."""
    deadline = run.deadline
    if deadline is not None and earliest >= deadline:
        what = "expired" if deadline == run.expires_at else "was not started by its deadline,"
        conclude(batch, run, RunState.EXPIRED, f"it {what} at {stamp(deadline)}")
    elif run.state is RunState.WAITING:
        resume(batch, run)
    else:
        definition = run.definition
        place = Place(definition.action, run.fence_key, definition.policy.priority, run.not_before, run.accepted)
        batch.state.queues.join(run, place)
        if deadline is not None:
            batch.state.set_timer(run, deadline)


def resume(batch: Batch, run: Run, pause_us: int = 0) -> None:
    """Make it READY, at once or after a pause."""
    run.move(RunState.READY)
    run.waits, run.wake_at, run.backoff_us = (), None, None
    run.hold = None
    if pause_us and batch.now.bound is not None:
        run.wake_at = batch.now.bound.latest + pause_us
    elif pause_us:
        run.backoff_us = pause_us
    save(batch, run)


def suspend(batch: Batch, run: Run, slots: tuple[str, ...]) -> None:
    run.move(RunState.WAITING)
    run.waits = slots
    run.wake_at = _first_wake(batch.state, run)
    save(batch, run)


def give_date(batch: Batch, run: Run) -> None:
    """Trust is back: count what it asked for meanwhile from when it asked."""
    bound, elapsed_us = batch.now.need_trust(), batch.now.mono - batch.state.undated[run]
    asked_by = bound.latest - elapsed_us + drift_us(elapsed_us)
    if run.undated:
        run.undated = False
        run.scheduled_at = max(batch.now.mark - elapsed_us, run.scheduled_at)
        run.fall_due(run.scheduled_at)
    if run.backoff_us is not None:
        run.wake_at, run.backoff_us = asked_by + run.backoff_us, None
    for step in _undated_waits(batch.state, run):
        step.wake_at_us = int(asked_by + step.wait_us)
        batch.save_step(run, step)
        run.wake_at = _first_wake(batch.state, run)
    save(batch, run)
    for owner in batch.state.owners(run):
        batch.state.list_schedule(owner)


def _undated_waits(state: State, run: Run) -> list[types.Step]:
    steps = (state.open_steps[run.id][slot] for slot in run.waits)
    return [step for step in steps if step.HasField("wait_us") and not step.HasField("wake_at_us")]


def _first_wake(state: State, run: Run) -> Utc | None:
    steps = (state.open_steps[run.id][slot] for slot in run.waits)
    return min((Utc(step.wake_at_us) for step in steps if step.HasField("wake_at_us")), default=None)


def conclude(batch: Batch, run: Run, state: RunState, error: str | None = None) -> None:
    """Bring it to rest in this state; or in doubt, which outranks every other ending."""
    for step in batch.state.doubts(run):
        if step.assume_done:
            assume_done(batch, run, step)
    if doubts := batch.state.doubts(run):
        state = RunState.IN_DOUBT
        if run.state is not state:
            batch.log("run_in_doubt", run=run.id, effects=[step.name for step in doubts])
    elif error is not None:
        run.error, run.traceback = error, ""
    if state is not RunState.IN_DOUBT:
        run.hold = None
    run.move(state)
    run.waits, run.wake_at, run.backoff_us = (), None, None
    # A doubtful run must not stop its schedule, but a `key` promises order.
    if state.finished or not (run.definition.key or run.fence_key == run.id):
        _release_key(batch, run)
    if state.finished:
        run.finished_at = batch.now.mark or None
        batch.drop_open_steps(run)
        for owner in batch.state.owners(run):
            owner.state = ScheduleState.FINISHED
            batch.save_schedule(owner)
        if state is RunState.FAILED:
            batch.state.tally.last_failed = run.id
        if state is RunState.SUCCEEDED:
            batch.count("run_succeeded")
        else:
            batch.log(f"run_{state.lower()}", run=run.id, action=run.definition.action)
    save(batch, run)
    batch.signals.append((Kind.RUN, run.id))


def assume_done(batch: Batch, run: Run, step: types.Step) -> None:
    step.state, step.settled_by = types.STEP_STATE_DONE, "on_doubt=assume_done"
    batch.save_step(run, step)
    batch.log("effect_assumed_done", run=run.id, effect=step.name, idempotency_key=step.idempotency_key)


def _release_key(batch: Batch, run: Run) -> None:
    since, run.key_held_since = run.key_held_since, None
    if since is None:
        return
    batch.state.queues.release(run.fence_key)
    if (task := batch.state.tasks.get(run.definition.task_id)) is None:
        return
    batch.touched.setdefault(task.id, False)
    if task.schedules[0].definition.policy.overlap is Overlap.SKIP:
        tasks.drop(batch, task, since, f"it passed during the run {run.id}, and overlap is skip")


def reopen(run: Run) -> None:
    """Give a finished or held run a fresh set of attempts. Its finished steps stand."""
    run.move(RunState.READY)
    run.attempts_forgiven = run.attempt
    run.cancelled = run.resumes = run.pruned = False
    run.finished_at = run.hold = run.throttled_until = None
    run.error = run.traceback = run.result_json = ""
