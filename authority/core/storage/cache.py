"""Keeps tasks that are not due soon out of memory, so that a leader starts as fast with a million of them.

A lookup loads the whole task. If the batch then changes none of it, the flush just drops it again. Otherwise it is
stored anew, and evicted again if it is still far off.

Two things about an evicted task must be known without naming it. `Head.first_wake_us` keeps later timers from
firing before it is loaded, and a `holder/` key keeps its fence keys taken.
"""

from collections import Counter
from typing import NamedTuple

from authority.clock.gate import Now
from authority.clock.units import Utc
from authority.core.dispatch.ready_queue import Work
from authority.core.model.record import Location, Record
from authority.core.model.run import READY, Run
from authority.core.model.schedule import Schedule
from authority.core.query.indexes import run_terms, schedule_terms, term
from authority.core.state import State
from authority.core.storage import census, codec, keys, large_values
from authority.core.storage.buffer import Buffer, Unreadable
from authority.core.storage.codec import Task
from authority.core.storage.keys import Kind
from worker_sdk.enums import ScheduleState

# A larger task stays in memory, since loading it must fit into the room that a batch keeps for one decision.
_MOST_RUNS = 16
_MOST_KEYS = 120
_MOST_BYTES = 32 * 1024
_MOST_CENSUS_NAMES = 100  # The census of evicted work is in the head, which every commit writes.
_NOT_A_RECORD = b"\0"  # No protobuf message starts with this byte.


class _Loaded(NamedTuple):
    task: Task
    keys: list[bytes]
    census: Counter[str]


class Cache:
    """One batch's view of the evicted tasks."""

    def __init__(self, state: State, buffer: Buffer) -> None:
        self._state = state
        self._buffer = buffer
        self.unchanged: dict[str, _Loaded] = {}  # By task id: loaded in this batch, and still as the store has it.
        self.kept: set[str] = set()  # The ids of the tasks that were loaded and then changed.
        self.records_loaded = 0

    # Loading.

    def keys_to_find(self, kind: Kind, id: str) -> list[bytes]:
        evicted = self._state.evicted
        if not evicted:
            return []
        return [keys.evicted(id), keys.alias(kind, id)] if census.ALIASES in evicted else [keys.evicted(id)]

    def load_member(self, kind: Kind, id: str) -> None:
        """Load the task that has this run or schedule, if it is evicted."""
        if census.ALIASES in self._state.evicted and (task_id := self._buffer.read(keys.alias(kind, id), bytes.decode)):
            self.load(task_id)
        else:
            self.load(id)

    def load(self, task_id: str) -> None:
        state = self._state
        if not state.evicted or task_id in state.cursors or state.runs_of(task_id):
            return
        task = self._buffer.read(keys.evicted(task_id), lambda data: _decode(task_id, data))
        if task is None:
            return
        self.unchanged[task_id] = loaded = _Loaded(task, [*_entries(task), keys.evicted(task_id)], census_of(task))
        state.evicted -= loaded.census
        self.records_loaded += len(task.runs) + len(task.schedules)
        if task.cursor is not None:
            task.cursor.find_next()
            state.add_cursor(task.cursor)
        for run in task.runs:
            state.add_run(run)
            if run.key_held_since is not None:
                state.ready.take_key(run.fence_key, run.id)
        for schedule in task.schedules:
            state.add_schedule(schedule)

    def keep(self, task_id: str) -> Task | None:
        """Delete a loaded task from among the evicted ones. The caller must save all that it returns."""
        loaded = self.unchanged.pop(task_id, None)
        if loaded is None:
            return None
        self.kept.add(task_id)
        for key in loaded.keys:
            self._buffer.write(key, None)
        return loaded.task

    def keep_unreadable(self, task_id: str, data: bytes, why: str) -> None:
        """Store a damaged record as an evicted task that is due, so that it is reported and its id stays taken."""
        self._buffer.write(keys.evicted(task_id), _NOT_A_RECORD + data)
        self._buffer.write(keys.wake(0, task_id), task_id.encode())
        self._state.evicted[census.TASKS] += 1
        self._state.set_aside[keys.evicted(task_id)] = why
        _note_wake(self._state, Utc(0))

    def discard_if_unreadable(self, task_id: str) -> None:
        """Give up a damaged record. Nothing says which keys point to it, so those go as they are met."""
        try:
            self.load(task_id)
        except Unreadable:
            self._buffer.write(keys.evicted(task_id), None)
            self._state.set_aside.pop(keys.evicted(task_id), None)
            self._state.evicted -= Counter({census.TASKS: 1})
            if census.TASKS not in self._state.evicted:
                self._state.evicted.clear()

    def load_holders(self, fence_keys: list[str]) -> None:
        """Tell the ready queue which of these keys an evicted run holds."""
        ready = self._state.ready
        unknown = [key for key in fence_keys if key not in ready.holders]
        self._buffer.need(*map(keys.holder, unknown))
        for key in unknown:
            if (run_id := self._buffer.read(keys.holder(key), bytes.decode)) is not None:
                ready.take_key(key, run_id)

    # Evicting.

    def drop_unchanged(self) -> None:
        for loaded in self.unchanged.values():
            self._remove_from_memory(loaded.task)
            self._state.evicted += loaded.census
        self.unchanged.clear()

    def evictable(self, task_id: str, now: Now) -> Task | None:
        """The task, if none of it is due soon."""
        state = self._state
        if len(state.task_runs.get(task_id, ())) >= _MOST_RUNS or task_id in state.overlapping:
            return None
        runs = state.runs_of(task_id)
        if state.head.migrating and any(map(state.is_apart_from_a_schedule, runs)):
            return None  # The migration's last step looks for these in memory.
        if state.children and any(_is_with_its_family(state, run) for run in runs):
            return None
        cursor = state.cursors.get(task_id)
        soon = (now.bound.latest if now.bound else now.mark) + 2 * state.quota.horizon_us
        wake_at: Utc | None = None
        works: list[Work] = [*runs, cursor] if cursor else [*runs]
        for work in works:
            at = state.timers.key_of(work)
            if at is not None and at <= soon:
                return None
            if work in state.ready.places or work in state.undated or work in state.kept_apart:
                return None
            if work in state.untriggered or work in state.awaiting_room:
                return None
            if isinstance(work, Run) and work.lease:
                return None
            if at is not None and (wake_at is None or at < wake_at):
                wake_at = at
        schedules = [schedule for run in runs for schedule in run.schedules]
        schedules += cursor.schedules if cursor else ()
        return Task(task_id, runs, schedules, cursor, wake_at) if runs or cursor else None

    def evict(self, task: Task, now: Now) -> bool:
        """Move a task out of memory, unless it is too large."""
        state = self._state
        record = codec.encode_task(task)
        entries = _entries(task)
        added = census_of(task)
        open_steps = sum(len(run.open_steps) for run in task.runs)
        if len(record) > _MOST_BYTES or len(entries) + open_steps > _MOST_KEYS:
            return False
        if len(state.evicted.keys() | added.keys()) > _MOST_CENSUS_NAMES:
            return False
        self._buffer.write(keys.evicted(task.id), record)
        for key, value in entries.items():
            self._buffer.write(key, value)
        large_values.note_uses(state, self._buffer, keys.evicted(task.id).decode(), _values_in(task), now.mono)
        self._delete_open_records(task)
        self._remove_from_memory(task)
        state.evicted += added
        if task.wake_at is not None:
            _note_wake(state, task.wake_at)
        return True

    def _delete_open_records(self, task: Task) -> None:
        for run in task.runs:
            self._delete(Kind.RUN, run.id, run)
            for slot in run.open_steps:
                self._buffer.write(keys.opened(Kind.STEP, keys.step_id(run.id, slot)), None)
        for schedule in task.schedules:
            self._delete(Kind.SCHEDULE, schedule.id, schedule)
        if task.cursor is not None:
            self._delete(Kind.CURSOR, task.id, task.cursor)

    def _delete(self, kind: Kind, id: str, record: Record) -> None:
        if record.location is Location.OPEN:
            self._buffer.write(keys.opened(kind, id), None)
        elif record.location is Location.DONE:
            self._buffer.write(keys.done(kind, id), None)

    def _remove_from_memory(self, task: Task) -> None:
        state = self._state
        for schedule in task.schedules:
            state.remove_schedule(schedule)
        for run in task.runs:
            state.timers.discard(run)
            state.remove_run(run)
            # While work waits for the key, the ready queue must go on knowing that it is taken.
            if run.key_held_since is not None and run.fence_key not in state.ready.next_for_key:
                state.ready.release_key(run.fence_key)
        if task.cursor is not None:
            state.timers.discard(task.cursor)
            del state.cursors[task.id]


def _is_with_its_family(state: State, run: Run) -> bool:
    """A child's end must reach its parent in the same commit, and a parent's its children. Neither can read first."""
    if run.id in state.children:
        return True
    return run.parent is not None and (run.parent.id in state.runs or run.parent.id in state.ended_parents)


# The time of the first evicted task that is due. Maintenance loads what is due soon, and then moves that time on.


def first_wake(state: State) -> Utc | None:
    return Utc(state.head.first_wake_us) if state.head.HasField("first_wake_us") else None


def begin_wake_scan(state: State) -> None:
    state.first_wake_since_scan = None


def end_wake_scan(state: State, found: Utc | None) -> None:
    """`found` is the first wake that the scan did not load. A task that was evicted meanwhile may be due sooner."""
    state.head.ClearField("first_wake_us")
    for at in (found, state.first_wake_since_scan):
        if at is not None:
            _note_wake(state, at)


def _note_wake(state: State, at: Utc) -> None:
    if (first := first_wake(state)) is None or at < first:
        state.head.first_wake_us = int(at)
    if state.first_wake_since_scan is None or at < state.first_wake_since_scan:
        state.first_wake_since_scan = at


# What the store has for an evicted task.


def schedule_group(schedule: Schedule) -> str:
    """The one term that every evicted schedule has, whatever else it has."""
    is_paused = schedule.state is ScheduleState.PAUSED
    return term("state", schedule.state) if is_paused else term("type", schedule.definition.type)


def run_group(run: Run) -> str:
    """The same for a run. A pending one-time job has the term of its schedule, so that the two share their entries."""
    is_pending_job = run.state is READY and not run.definition.recurs
    return term("type", run.definition.type) if is_pending_job else term("state", run.state)


def stored_form(task: Task) -> dict[bytes, bytes]:
    return {keys.evicted(task.id): codec.encode_task(task), **_entries(task)}


def _entries(task: Task) -> dict[bytes, bytes]:
    task_id = task.id.encode()
    entries = {} if task.wake_at is None else {keys.wake(int(task.wake_at), task.id): task_id}
    for schedule in task.schedules:
        at_us = int(task.next_at(schedule) or 0)
        definition = schedule.definition
        for one in (schedule_group(schedule), term("action", definition.action), *schedule_terms(definition)):
            entries[keys.index_entry(one, at_us, schedule.id, task.id)] = task_id
        if schedule.id != task.id:
            entries[keys.alias(Kind.SCHEDULE, schedule.id)] = task_id
    for run in task.runs:
        for one in (run_group(run), term("action", run.definition.action), *run_terms(run)):
            entries[keys.index_entry(one, int(run.scheduled_at), run.id, task.id)] = task_id
        if run.id != task.id:
            entries[keys.alias(Kind.RUN, run.id)] = task_id
        if run.key_held_since is not None:
            entries[keys.holder(run.fence_key)] = run.id.encode()
    return entries


def census_of(task: Task) -> Counter[str]:
    counts = census.of_records(task.runs, task.schedules)
    counts.update(census.of_doubts(task.runs))
    counts[census.TASKS] = 1
    counts[census.ALIASES] = sum(id != task.id for id in (*(r.id for r in task.runs), *(s.id for s in task.schedules)))
    counts[census.HOLDERS] = sum(run.key_held_since is not None for run in task.runs)
    return +counts


def _values_in(task: Task) -> list[str]:
    texts = [schedule.definition.payload_reference for schedule in task.schedules]
    for run in task.runs:
        texts.append(run.definition.payload_reference)
        texts += (step.input_json for step in run.open_steps.values())
    return list(dict.fromkeys(texts))


def _decode(task_id: str, data: bytes) -> Task:
    task = codec.decode_task(data)
    codec.expect(task.id == task_id, "it does not match its key")
    return task
