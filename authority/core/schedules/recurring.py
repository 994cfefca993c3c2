"""Gives a recurring schedule its cursor. A new timetable owes nothing from before it was set."""

from dataclasses import dataclass

from authority.clock.units import MILLISECOND_US, Utc
from authority.core.model.cursor import Cursor
from authority.core.model.definition import Definition, instant, timetable
from authority.core.model.run import SKIPPED
from authority.core.model.schedule import Schedule
from authority.core.schedules import cursors, ownership, skips
from authority.core.storage.transaction import Transaction
from authority.timetable.cron import NEVER_FIRES
from worker_sdk.errors import InvalidRequest
from worker_sdk.wire import types_pb2 as types


@dataclass(slots=True)
class Plan:
    cursor: Cursor | None  # None if the task has never had one, or it has been pruned.
    anchor: Utc
    position: Utc
    replaced: Definition | None = None  # Set if the timetable changes. What this one still owes is skipped.
    skip_after: Utc | None = None  # Boundaries from here until now were never owed.

    def keeps(self, schedule: Schedule) -> bool:
        return self.cursor is not None and schedule in self.cursor.schedules

    def apply(self, tx: Transaction, schedule: Schedule) -> None:
        definition = schedule.definition
        boundaries = timetable(definition.message(), self.anchor)
        timing = definition.without_payload().encoded
        cursor = self.cursor or Cursor(definition.task_id, timing, self.anchor, boundaries, self.position)
        if self.replaced is not None:
            cursors.write_off(tx, cursor, self.replaced, tx.now.mark, SKIPPED, "its schedule was replaced")
        if self.replaced is not None or not cursor.schedules:
            cursor.skips = ()
        cursor.position = self.position
        cursor.timing = timing
        cursor.anchor = self.anchor
        cursor.timetable = boundaries
        cursor.schedules = (*(other for other in cursor.schedules if other is not schedule), schedule)
        tx.save_schedule(schedule)
        skips.save_or_finish(tx, cursor)
        if self.skip_after is not None and cursor.schedules:
            skips.skip_until_now(tx, cursor, self.skip_after, "it passed after the schedule's former end_at")


def plan(tx: Transaction, definition: Definition, existing: Schedule | None) -> Plan:
    cursor = tx.find_cursor(definition.task_id)
    ownership.check_can_share(definition, ownership.other_schedules(tx, definition.task_id, besides=existing))
    message = definition.message()
    before = types.Definition.FromString(cursor.timing) if cursor else None
    has_same_grid = before is not None and _grid(before) == _grid(message)
    if cursor and cursor.schedules and before and has_same_grid:
        return _plan_on_same_grid(tx, cursor, before, message)

    now = (tx.now.need_trust() if cursor else tx.now.need_bound()).latest  # A cursor moves only on a trusted clock.
    now += -int(now) % MILLISECOND_US  # This keeps run ids short.
    start_at = instant(message.start_at)
    anchor = cursor.anchor if cursor and has_same_grid else now if start_at is None else start_at
    position = max(now, cursor.position) if cursor else now
    if timetable(message, anchor).next(position) is None:
        why = f"it has no boundary left by {message.end_at}" if message.end_at else NEVER_FIRES
        raise InvalidRequest(f"the schedule would never run: {why}")
    return Plan(cursor, anchor, position, cursor.schedules[0].definition if cursor and cursor.schedules else None)


def _plan_on_same_grid(tx: Transaction, cursor: Cursor, before: types.Definition, message: types.Definition) -> Plan:
    """What was owed stays owed. But an earlier start_at or a later end_at must not bring back the past."""
    planned = Plan(cursor, cursor.anchor, cursor.position)
    old_start = instant(before.start_at)
    if old_start is not None and before.start_at != message.start_at and cursor.position < old_start - 1:
        planned.position = max(cursor.position, min(old_start - 1, tx.now.need_trust().latest))
    old_end = instant(before.end_at)
    if old_end is not None and before.end_at != message.end_at and old_end < tx.now.need_trust().latest:
        planned.skip_after = old_end
    return planned


def _grid(message: types.Definition) -> tuple[object, ...]:
    """What places the boundaries, leaving out what only limits them."""
    return (message.cron, message.zone) if message.cron else (message.interval_us, message.start_at)
