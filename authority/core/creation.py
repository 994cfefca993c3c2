"""Creates, revives and replaces schedules.

Each `_plan` function does all the reading and checking, and returns the change still to be made.
"""

from collections.abc import Callable
from typing import NamedTuple

from authority.clock.units import MILLISECOND_US, Utc
from authority.core import control, cursors, keys, limits, runs, stowing, tasks
from authority.core.batch import Batch
from authority.core.definition import Definition, moment, timetable
from authority.core.intake import Creation, minted
from authority.core.keys import Kind
from authority.core.model import Run, Schedule, Task
from authority.core.state import work_term
from authority.timetable.cron import NEVER_FIRES
from worker_sdk.enums import RunState, ScheduleState
from worker_sdk.errors import Conflict, InvalidRequest
from worker_sdk.wire import types_pb2 as types

_Change = Callable[[Schedule], None]


class Created(NamedTuple):
    schedule: Schedule
    changed: bool
    created: bool


def create(batch: Batch, wanted: Creation) -> Created:
    definition, old = wanted.definition, _existing(batch, wanted)
    if old is not None and old.pruned and not old.definition.differences(definition):
        old.definition = definition._replace(version=old.definition.version)  # A tombstone has lost its payload.
    if old is not None and wanted.call_id in old.calls:
        batch.count("duplicate_request")
        return Created(old, changed=True, created=old.calls[0] == wanted.call_id)
    if old is not None:
        matched_by_work = old.id != definition.schedule_id
        definition = Definition.pin(definition.message(), definition.payload_digest, old.id, old.definition.version + 1)
        differences = old.definition.differences(definition)
        if differences and not (wanted.replace or matched_by_work):
            raise Conflict(
                f"the schedule {old.id!r} exists with another {', '.join(differences)}. Use replace to change it"
            )
        # Replacing a one-time schedule could run it again, so a file adopts only recurring ones.
        adopted = definition.recurs and definition.applied_from not in ("", old.definition.applied_from)
        if not (wanted.replace and (differences or adopted)):
            if old.state is not ScheduleState.CANCELLED:
                batch.count("duplicate_request")
                return Created(old, changed=False, created=False)
            definition = old.definition
    _check_not_set_aside(batch, definition, wanted.replace)
    if wanted.no_room or not (old and old.state.live):
        batch.state.check_room(wanted.no_room)

    if definition.recurs:
        change = _plan_recurring(batch, definition, old)
    else:
        change = _plan_once(batch, definition, old, wanted.replace)
    paused = old is not None and old.state is ScheduleState.PAUSED
    schedule = Schedule(definition, 0, old.calls if old else (), filed=old.filed if old else 0)
    schedule.state = ScheduleState.PAUSED if paused else ScheduleState.ACTIVE
    if not wanted.dry_run:
        schedule.accepted = batch.state.next_accepted()
        schedule.remember(wanted.call_id)
        state = batch.state
        is_new = not (old or state.set_aside or schedule.id in state.runs.by_id or schedule.id in state.tasks)
        change(schedule)
        # Unless this batch has taken away an earlier record of that id, the store has never had a live one.
        batch.touched[schedule.id] = is_new and not batch.has_written(keys.done(_work_kind(definition), schedule.id))
        batch.count("schedule_created")
    return Created(schedule, changed=True, created=old is None)


def _existing(batch: Batch, wanted: Creation) -> Schedule | None:
    definition, schedules = wanted.definition, batch.state.schedules
    if definition.schedule_id not in schedules.by_id:
        # Ask for all at once: one round trip to the store serves a whole batch of new schedules.
        needed = [
            keys.done(Kind.SCHEDULE, definition.schedule_id),
            keys.done(_work_kind(definition), definition.task_id),
        ]
        if batch.state.head.stowed:
            needed += [
                keys.stowed(definition.schedule_id),
                *([stowing.alike_key(definition)] if wanted.idempotent else []),
            ]
        batch.need(*needed)
    if wanted.replace and not wanted.dry_run:
        stowing.admit_or_discard(batch, definition.schedule_id)
    batch.admit(definition.task_id)
    found = batch.find_schedule(definition.schedule_id)
    if found is not None or not wanted.idempotent:
        return found
    alike = (schedules.by_id[id] for _, id in schedules.walk([work_term(definition)]))
    in_memory = next((schedule for schedule in alike if schedule.definition.work == definition.work), None)
    return in_memory or stowing.find_alike(batch, definition)


def _work_kind(definition: Definition) -> Kind:
    return Kind.TASK if definition.recurs else Kind.RUN


def _check_not_set_aside(batch: Batch, definition: Definition, replace: bool) -> None:
    """Starting afresh over an unreadable record could repeat work, so it must be asked for."""
    set_aside = batch.state.set_aside
    if set_aside and not replace:
        ids = {Kind.SCHEDULE: definition.schedule_id, Kind.TASK: definition.task_id, Kind.RUN: definition.task_id}
        if any(keys.opened(kind, id) in set_aside for kind, id in ids.items()):
            raise Conflict(f"a record of {definition.schedule_id!r} cannot be read. Use replace to overwrite it")


def _check_agreement(definition: Definition, other: Definition) -> None:
    if disagreements := definition.disagreements(other):
        raise Conflict(
            f"the schedule {other.schedule_id!r} has the task_id {definition.task_id!r} too, with another "
            + f"{', '.join(disagreements)}. To change what they share, cancel one of them first"
        )


def _plan_once(batch: Batch, definition: Definition, old: Schedule | None, replace: bool) -> _Change:
    if task := batch.state.tasks.get(definition.task_id):
        for other in task.schedules:
            if other is not old:
                _check_agreement(definition, other.definition)
    same_task = old is not None and old.run_id and old.definition.task_id == definition.task_id
    run = batch.find_run(old.run_id if old and same_task else definition.task_id)
    run_id = run.id if run else definition.task_id
    if run is not None:
        sharers = [owner for owner in batch.state.owners(run) if owner is not old]
        # Its schedule may have been set aside, and then the run is all that there is to compare with.
        replacing = old.definition is not definition if old else replace and run.definition.differences(definition)
        if sharers or run.definition.schedule_id != definition.schedule_id or not replacing:
            return _plan_joining(batch, definition, old, run)
        if run.attempt or run.state not in (RunState.READY, RunState.CANCELLED):
            run, run_id = None, _unused_run_id(batch, definition)
    at = _due(batch, definition.message())

    def change(schedule: Schedule) -> None:
        if old is not None and old.run_id != run_id:
            control.detach(batch, old)
        if run is None:
            fresh = runs.new(batch, run_id, definition, at)
            # A chosen id may have been used before and forgotten. A minted one comes again only for the same work.
            if run_id != minted(schedule.calls[0]):
                fresh.key_salt = int(batch.now.mark) + fresh.accepted
            _attach(batch, schedule, fresh)
        else:
            runs.reopen(run)
            run.definition, run.accepted = definition, schedule.accepted
            runs.date(batch, run, at)
            _attach(batch, schedule, run)

    return change


def _plan_joining(batch: Batch, definition: Definition, old: Schedule | None, run: Run) -> _Change:
    """The schedule's run exists: it is being revived, or it shares a task id."""
    _check_agreement(definition, run.definition)
    joins = definition.schedule_id not in (run.definition.schedule_id, *run.shared_with)
    limits.check_count(len(run.shared_with) + 1 + joins, limits.SCHEDULES_PER_TASK, "schedules with one task_id")
    starts_over = run.state is RunState.CANCELLED and not run.attempt
    if run.pruned and run.state is RunState.CANCELLED and run.attempt:
        raise Conflict(f"the run {run.id!r} had started, and the record of what it did has been pruned. Use another id")
    at = _due(batch, definition.message()) if starts_over else None

    def change(schedule: Schedule) -> None:
        if old is not None and old.run_id != run.id:
            control.detach(batch, old)
        if joins:
            run.shared_with += (schedule.id,)
        run.cancelled = False
        if run.pruned and starts_over:
            run.definition = definition
        if run.state is RunState.CANCELLED:
            runs.reopen(run)
        if starts_over:
            runs.date(batch, run, at)
        if run.state.finished:
            schedule.state = ScheduleState.FINISHED
        _attach(batch, schedule, run)

    return change


def _attach(batch: Batch, schedule: Schedule, run: Run) -> None:
    schedule.run_id = run.id
    if not run.pruned:
        batch.save_run(run)
    batch.save_schedule(schedule)
    runs.arm(batch, run)


def _unused_run_id(batch: Batch, definition: Definition) -> str:
    version = max(definition.version, 2)
    while batch.find_run(run_id := f"{definition.task_id}:v{version}"):
        version += 1
    return run_id


def _due(batch: Batch, message: types.Definition) -> Utc | None:
    """None for an enqueue, which is due at once."""
    return batch.now.need_bound().latest + message.delay_us if message.delay_us else moment(message.at)


def _plan_recurring(batch: Batch, definition: Definition, old: Schedule | None) -> _Change:
    task, message = batch.find_task(definition.task_id), definition.message()
    sharers = [schedule for schedule in task.schedules if schedule is not old] if task else []
    if run := batch.state.runs.by_id.get(definition.task_id):
        sharers += [owner for owner in batch.state.owners(run) if owner is not old]
    for other in sharers:
        _check_agreement(definition, other.definition)
    limits.check_count(len(sharers) + 1, limits.SCHEDULES_PER_TASK, "schedules with one task_id")

    before = types.Definition.FromString(task.timing) if task else None
    same_grid = before is not None and _grid(before) == _grid(message)
    if task and task.schedules and same_grid:
        anchor, cursor = task.anchor, task.cursor
    else:
        # A new timetable owes nothing from before now. An old cursor moves only on a trusted clock.
        now = (batch.now.need_trust() if task else batch.now.need_bound()).latest
        now += -int(now) % MILLISECOND_US  # Keeps run ids short.
        anchor = task.anchor if task and same_grid else moment(message.start_at) or now
        cursor = max(now, task.cursor) if task else now
        if timetable(message, anchor).next(cursor) is None:
            why = f"it has no boundary left by {message.end_at}" if message.end_at else NEVER_FIRES
            raise InvalidRequest(f"the schedule would never run: {why}")

    def change(schedule: Schedule) -> None:
        if old is not None and not (task and old in task.schedules):
            control.detach(batch, old)
        current = task or Task(definition.task_id, definition.encoded, anchor, timetable(message, anchor), cursor)
        if current.schedules and not same_grid:
            replaced = current.schedules[0].definition
            cursors.write_off(batch, current, replaced, batch.now.mark, RunState.SKIPPED, "its schedule was replaced")
        if cursor != current.cursor:
            current.cursor, current.drops = cursor, ()
        current.timing, current.anchor, current.timetable = (definition.encoded, anchor, timetable(message, anchor))
        current.schedules = (*sharers, schedule)
        batch.save_schedule(schedule)
        tasks.save(batch, current)

    return change


def _grid(message: types.Definition) -> tuple[object, ...]:
    """What places the boundaries, leaving out what only limits them."""
    return (message.cron, message.zone) if message.cron else (message.interval_us, message.start_at)
