"""Creates a schedule, revives a cancelled one, or replaces one.

A plan has made every lookup and every check, so applying it cannot fail.
"""

from dataclasses import replace
from typing import NamedTuple

from authority.core.model.definition import Definition
from authority.core.model.run import CANCELLED
from authority.core.model.schedule import LIVE_STATES, Schedule
from authority.core.schedules import debouncing, one_time, ownership, recurring
from authority.core.schedules.validate import Creation
from authority.core.storage import recovery
from authority.core.storage.transaction import Transaction
from worker_sdk._rules import rrule
from worker_sdk.enums import ScheduleState
from worker_sdk.errors import Conflict

Plan = recurring.Plan | one_time.Plan


class Created(NamedTuple):
    schedule: Schedule
    changed: bool
    created: bool


def create(tx: Transaction, wanted: Creation) -> Created:
    existing = _find_existing(tx, wanted)
    definition = wanted.definition
    if existing is not None:
        if tx.receipts.is_repeat(existing, wanted.call_id):
            return _repeat(tx, existing, definition, changed=True, created=existing.calls[0] == wanted.call_id)
        if tx.receipts.changed_nothing(existing, wanted.call_id):
            return _repeat(tx, existing, definition, changed=False, created=False)
        new_definition = _next_definition(existing, wanted)
        if new_definition is None:
            if not wanted.dry_run:
                tx.receipts.note_no_change(existing, wanted.call_id)
            return _repeat(tx, existing, definition, changed=False, created=False)
        definition = new_definition
    if (
        tx.state.set_aside
        and not wanted.replace
        and recovery.set_aside_keys(tx.state, definition.schedule_id, definition.task_id)
    ):
        # Starting afresh over an unreadable record could repeat work, so the caller must ask for it.
        raise Conflict(f"a record of {definition.schedule_id!r} cannot be read. Use replace to overwrite it")
    is_live = existing is not None and existing.state in LIVE_STATES
    if wanted.large_payload or not is_live:
        check_room(tx, definition)
    debounced_until = None
    if wanted.debounce is not None:
        wanted, debounced_until = debouncing.limit(tx, existing, wanted)

    plan: Plan
    if definition.recurs:
        plan = recurring.plan(tx, definition, existing)
    else:
        plan = one_time.plan(tx, definition, existing, wanted)
    if existing is not None and is_live and _adds_a_run(tx, existing, definition, plan):
        check_room(tx, definition)
    if wanted.dry_run:
        planned = Schedule(definition.schedule_id, definition, state=_live_state(existing))
        return Created(planned, True, existing is None)

    if wanted.large_payload and wanted.large_payload.reference == definition.payload_reference:
        tx.store_value(wanted.large_payload)
    if tx.state.set_aside:
        recovery.discard_set_aside(tx, definition.schedule_id, definition.task_id)
    schedule = install(tx, existing, definition, plan, wanted.call_id)
    if wanted.debounce is not None and (run := tx.state.runs.get(schedule.run_id)) is not None:
        run.debounced_until = debounced_until
    return Created(schedule, True, existing is None)


def _adds_a_run(tx: Transaction, replaced: Schedule, definition: Definition, plan: Plan) -> bool:
    """True if replacing this live schedule leads to one more unfinished run, which counts against the limits."""
    current = tx.state.runs.get(replaced.run_id)
    if current is not None and not current.attempt and current.schedules == (replaced,):
        return False  # That run is rescheduled, or cancelled.
    if isinstance(plan, recurring.Plan):
        # Even in a full namespace, a task with no unfinished run may make one.
        old_task_id = replaced.definition.task_id
        return old_task_id != definition.task_id and bool(tx.state.runs_of(old_task_id))
    return isinstance(plan, one_time.NewRun) or plan.run.state is CANCELLED


def check_room(tx: Transaction, definition: Definition) -> None:
    tx.refuse_if(tx.state.work_refusal)
    if tx.state.ready.tenants and (tenants := tx.state.ready.tenants.get(definition.action)):
        tenants.check_room(definition)


def install(tx: Transaction, existing: Schedule | None, definition: Definition, plan: Plan, call_id: str) -> Schedule:
    """Give the schedule this definition, and carry out its plan."""
    if existing is None:
        schedule = Schedule(definition.schedule_id, definition, 0, (call_id,))
    else:
        schedule = existing
        state = _live_state(existing)
        if not plan.keeps(existing):
            ownership.leave_for_replacement(tx, existing, definition.task_id)
        tx.receipts.note_call(schedule, call_id)
        schedule.definition = definition
        schedule.state = state
    schedule.accepted = tx.state.next_accepted()
    plan.apply(tx, schedule)
    tx.count("schedule_created")
    return schedule


def _live_state(existing: Schedule | None) -> ScheduleState:
    """A paused schedule stays paused through a replace."""
    is_paused = existing is not None and existing.state is ScheduleState.PAUSED
    return ScheduleState.PAUSED if is_paused else ScheduleState.ACTIVE


def look_ahead(tx: Transaction, wanted: Creation) -> None:
    """Make the usual lookups of `create`, and change nothing."""
    definition = wanted.definition
    tx.prefetch_creation(definition, wanted.idempotent)
    if (existing := tx.find_schedule(definition.schedule_id)) is not None:
        tx.receipts.changed_nothing(existing, wanted.call_id)
        tx.receipts.is_repeat(existing, wanted.call_id)
    elif tx.state.evicted and wanted.idempotent:
        tx.find_same_work(definition)


def _find_existing(tx: Transaction, wanted: Creation) -> Schedule | None:
    definition = wanted.definition
    id = definition.schedule_id
    tx.prefetch_creation(definition, wanted.idempotent)
    if wanted.replace and not wanted.dry_run:
        tx.cache.discard_if_unreadable(definition.task_id)
    found = tx.find_schedule(id)
    return tx.find_same_work(definition) if found is None and wanted.idempotent else found


def _next_definition(existing: Schedule, wanted: Creation) -> Definition | None:
    """What the schedule is to have from now on. None if the request changes nothing."""
    current = existing.definition
    definition = Definition.of(
        wanted.definition.message(), wanted.definition.payload_digest, existing.id, current.version + 1
    )
    differences = current.differences(definition)
    is_matched_by_work = existing.id != wanted.definition.schedule_id
    if differences and not (wanted.replace or is_matched_by_work):
        raise Conflict(
            f"the schedule {existing.id!r} exists with another {', '.join(differences)}. Use replace to change it"
        )
    if is_matched_by_work and not wanted.replace and (dated := _differences_of_dates(definition, differences)):
        # Taking the two for one would lose these dates, and making another schedule would run the rest twice.
        raise Conflict(
            f"the schedule {existing.id!r} is for the same work, with another {', '.join(dated)}. "
            "Use replace to change it, or give this one an id"
        )
    # Replacing a one-time schedule could run it again, so a file adopts only recurring ones.
    is_adopted = definition.recurs and definition.applied_from not in ("", current.applied_from)
    if wanted.replace and (differences or is_adopted or wanted.debounce is not None):
        return definition
    if existing.state is not ScheduleState.CANCELLED:
        return None
    return definition._replace(version=current.version) if existing.pruned else current


def _differences_of_dates(definition: Definition, differences: list[str]) -> list[str]:
    text = definition.message().cron
    starts_a_rule = rrule.is_rule(text) and rrule.parse(text).needs_start
    return [name for name in differences if name == "skip_dates" or (name == "start_at" and starts_a_rule)]


def _repeat(tx: Transaction, existing: Schedule, asked: Definition, *, changed: bool, created: bool) -> Created:
    tx.count("duplicate_request")
    if existing.pruned and not existing.definition.differences(asked):
        # A tombstone has lost its payload, so the answer shows the one that was asked for.
        existing = replace(existing, definition=asked._replace(version=existing.definition.version))
    return Created(existing, changed, created)
