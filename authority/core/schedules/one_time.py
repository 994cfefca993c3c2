"""Gives a one-time schedule its run: a new one, its own rescheduled, or one that it shares or revives."""

from dataclasses import dataclass

from authority.clock.units import Utc
from authority.core.model import limits
from authority.core.model.definition import Definition
from authority.core.model.run import CANCELLED, FINISHED_STATES, READY, Run
from authority.core.model.schedule import Schedule
from authority.core.runs import lifecycle
from authority.core.schedules import ownership
from authority.core.schedules.validate import Creation
from authority.core.storage.transaction import Transaction
from authority.core.workflows import family
from worker_sdk.enums import ScheduleState
from worker_sdk.errors import Conflict

_VERSIONS_SEARCHED = 10  # A sharer's later runs are found through its schedule.


@dataclass(slots=True)
class NewRun:
    run_id: str
    at: Utc | None
    is_id_unique: bool  # True if no other work can ever have had this id.

    def keeps(self, schedule: Schedule) -> bool:
        return False

    def apply(self, tx: Transaction, schedule: Schedule) -> None:
        run = lifecycle.new(tx, self.run_id, schedule.definition, self.at)
        if not self.is_id_unique:
            run.key_salt = int(tx.now.mark) + run.accepted
        run.schedules = (schedule,)
        schedule.run_id = run.id
        tx.save_run(run)
        tx.save_schedule(schedule)


@dataclass(slots=True)
class Reschedule:
    """The schedule is replaced, and its run is its own and has not started."""

    run: Run
    at: Utc | None

    def keeps(self, schedule: Schedule) -> bool:
        return schedule.run_id == self.run.id

    def apply(self, tx: Transaction, schedule: Schedule) -> None:
        run = self.run
        lifecycle.reopen(tx, run)
        run.definition = schedule.definition
        run.accepted = schedule.accepted
        run.shared_with = ()
        run.debounced_until = None
        run.schedules = (schedule,)
        lifecycle.set_due(tx, run, self.at)
        schedule.run_id = run.id
        tx.save_run(run)
        tx.save_schedule(schedule)


@dataclass(slots=True)
class Join:
    """The run exists: the schedule shares its task id, or is being revived."""

    run: Run
    at: Utc | None  # This counts only if the run starts over.

    def keeps(self, schedule: Schedule) -> bool:
        return schedule.run_id == self.run.id

    def apply(self, tx: Transaction, schedule: Schedule) -> None:
        run = self.run
        schedule.run_id = run.id
        is_named = schedule.id in run.schedule_ids
        if not is_named:
            _add_name(run, schedule.id)
        if run.state in FINISHED_STATES and run.state is not CANCELLED:
            schedule.state = ScheduleState.FINISHED
            if not (is_named or run.pruned):
                tx.save_run(run)
            tx.save_schedule(schedule)
            return
        starts_over = _starts_over(run)
        run.cancelled = False
        if run.state is CANCELLED:
            lifecycle.reopen(tx, run)
        if schedule not in run.schedules:
            run.schedules += (schedule,)
        ownership.follow_first_schedule(run)
        if starts_over:
            run.accepted = schedule.accepted
            lifecycle.set_due(tx, run, self.at)
        tx.save_run(run)
        tx.save_schedule(schedule)


Plan = NewRun | Reschedule | Join


def plan(tx: Transaction, definition: Definition, existing: Schedule | None, wanted: Creation) -> Plan:
    task_id = definition.task_id
    if sharers := ownership.other_schedules(tx, task_id, besides=existing):
        ownership.check_can_share(definition, sharers)
        return _join(tx, definition, tx.run(sharers[0].run_id), wanted)
    has_own_run = existing is not None and bool(existing.run_id) and existing.definition.task_id == task_id
    run = tx.find_run(existing.run_id if existing is not None and has_own_run else task_id)
    if (twin := _find_twin(tx, definition, existing, run)) is not None:
        return _join(tx, definition, twin, wanted)
    if run is None:
        if has_own_run and tx.find_run(task_id) is not None:
            return _next_version(tx, definition, wanted)
        return NewRun(task_id, due(tx, wanted), wanted.has_minted_id and task_id == wanted.definition.schedule_id)

    if has_own_run or run.definition.schedule_id == definition.schedule_id:
        # If its schedule has been pruned or set aside, the run is all that there is to compare with.
        is_replaced = _is_replaced(existing, definition) if existing else _replaces_run(run, definition, wanted)
        if not is_replaced and definition.disagreements(run.definition):
            return _next_version(tx, definition, wanted)  # A sharer has moved the run since this one was cancelled.
        if not is_replaced:
            return _join(tx, definition, run, wanted)
        if run.attempt or run.state not in (READY, CANCELLED) or run.definition.task_id != task_id:
            return _next_version(tx, definition, wanted)
        _check_child(tx, run, definition)
        return Reschedule(run, due(tx, wanted))
    if _starts_over(run) and run.definition.task_id == task_id and definition.disagreements(run.definition):
        # The schedules that had this task id have been cancelled, and nothing ran.
        return _next_version(tx, definition, wanted)
    return _join(tx, definition, run, wanted)


def _check_child(tx: Transaction, run: Run, definition: Definition) -> None:
    """Refuse to give a child a schedule that cannot be squared with its parent's hold on it."""
    if run.parent is None:
        return
    tx.find_run(run.parent.id)  # The parent may be out of memory, and a child that is revived must rejoin it.
    if not run.parent.detached and definition.schedule_id not in run.schedule_ids:
        raise Conflict(
            f"the run {run.id!r} is a child of {run.parent.id!r}, and would be cancelled with it. Use another task_id"
        )
    # Even a detached child may be awaited, and a wait that has begun is not checked again.
    if definition.key != run.definition.key and (parent := tx.state.parent_of(run)) is not None:
        family.check_key(tx.state, parent, definition.key)


def _find_twin(tx: Transaction, definition: Definition, existing: Schedule | None, known: Run | None) -> Run | None:
    """A run that another schedule of this task has had for the same date, and that was never for this one."""
    id = definition.schedule_id
    task_id = definition.task_id
    if known is None or not definition.message().at:
        return None
    is_replaced = existing is not None and _is_replaced(existing, definition)
    if known.attempt and not is_replaced and not definition.disagreements(known.definition):
        return None  # The schedule will join the known run.
    other_ids = [other for other in known.schedule_ids if other != id]
    first_versions = [f"{task_id}:v{version}" for version in range(2, _VERSIONS_SEARCHED)]
    tx.prefetch(other_ids, first_versions)
    latest = [other.run_id for other in map(tx.find_schedule, other_ids) if other is not None and other.run_id]
    for run in map(tx.find_run, [*latest, task_id, *first_versions]):
        is_anothers = run is not None and id not in run.schedule_ids
        if run is not None and is_anothers and run.attempt and not definition.disagreements(run.definition):
            return run
    return None


def _is_replaced(existing: Schedule, definition: Definition) -> bool:
    return existing.definition.version != definition.version


def _replaces_run(run: Run, definition: Definition, wanted: Creation) -> bool:
    differences = run.definition.differences(definition)
    if differences and not wanted.replace:
        raise Conflict(
            f"the run {run.id!r} exists with another {', '.join(differences)}. Use replace to make a new one"
        )
    return bool(differences) or wanted.debounce is not None


def _join(tx: Transaction, definition: Definition, run: Run, wanted: Creation) -> Join:
    if disagreements := definition.disagreements(run.definition):
        raise Conflict(
            f"the task_id {definition.task_id!r} has had the run {run.id!r}, with another {', '.join(disagreements)}. "
            "Use another task_id"
        )
    if run.attempt and run.cancelled and definition.schedule_id not in run.schedule_ids:
        raise Conflict(
            f"the run {run.id!r} of this task_id was cancelled after it had started. Retry it, or use another task_id"
        )
    if run.pruned and run.state is CANCELLED and run.attempt:
        raise Conflict(f"the run {run.id!r} had started, and the record of what it did has been pruned. Use another id")
    _check_child(tx, run, definition)
    return Join(run, due(tx, wanted) if _starts_over(run) else None)


def _next_version(tx: Transaction, definition: Definition, wanted: Creation) -> NewRun | Join:
    """A run under the first free id. If a sharer's replace has already made the same one, that is the run."""
    version = max(definition.version, 2)
    while run := tx.find_run(run_id := f"{definition.task_id}:v{version}"):
        is_anothers = definition.schedule_id not in run.schedule_ids
        if is_anothers and not definition.disagreements(run.definition):
            return _join(tx, definition, run, wanted)
        version += 1
    return NewRun(run_id, due(tx, wanted), is_id_unique=False)


def _starts_over(run: Run) -> bool:
    return run.state is CANCELLED and not run.attempt


def _add_name(run: Run, schedule_id: str) -> None:
    """If the run has as many names as it may, the oldest of those that no longer share it goes."""
    names = list(run.shared_with)
    live = {schedule.id for schedule in run.schedules}
    if len(names) >= limits.SCHEDULES_PER_TASK:
        names.remove(next(name for name in names if name not in live))
    run.shared_with = (*names, schedule_id)


def due(tx: Transaction, wanted: Creation) -> Utc | None:
    """None for an enqueue, which is due at once."""
    return tx.now.need_bound().latest + wanted.delay_us if wanted.delay_us else wanted.at
