"""Keeps schedules that are not due for a while out of memory, so that a leader starts as fast with a million.

Any command that looks one up admits it (`Batch.admit`), and then deals with it like any other. `settle`
follows every command: what is still far off goes back, and the rest is stored as live work.
"""

from itertools import islice

from authority.core import keys, records, runs, tasks
from authority.core.batch import Batch, BatchFull
from authority.core.catalog import term
from authority.core.definition import Definition
from authority.core.keys import Kind
from authority.core.model import Run, Schedule, Stowed
from authority.core.state import label_terms
from worker_sdk.enums import ScheduleState
from worker_sdk.errors import Conflict

_SHARE = 0.9  # Of a batch.
_LEFT_OVER_PER_BATCH = 150


def settle(batch: Batch) -> None:
    admitted, touched = batch.admitted, batch.touched
    batch.admitted, batch.touched, batch.owed_writes = {}, {}, 0
    for id, (record, stowed) in admitted.items():
        touched.pop(id, None)
        _settle_admitted(batch, id, record, stowed)
    for id, is_new in touched.items():
        if (stowed_now := _stowable(batch, id)) is None:
            continue
        if batch.fullness < _SHARE:
            _leave_memory(batch, stowed_now, never_stored=is_new)
            _store(batch, stowed_now, records.encode_stowed(stowed_now))
        else:
            batch.state.stowable[id] = None
    batch.touched.clear()


def settle_left_over(batch: Batch) -> None:
    for id in list(islice(batch.state.stowable, _LEFT_OVER_PER_BATCH)):
        del batch.state.stowable[id]
        batch.touched[id] = False
    settle(batch)


def _settle_admitted(batch: Batch, id: str, record: bytes, before: Stowed) -> None:
    state = batch.state
    if (after := _stowable(batch, id, crowded=True)) is not None:
        _leave_memory(batch, after, never_stored=not batch.has_written(keys.stowed(id)))
        if (encoded := records.encode_stowed(after)) == record:
            return  # It was only looked at.
    for key in (keys.stowed(id), *_index_keys(batch, before)):
        batch.write(key, None)
    if after is not None:
        _store(batch, after, encoded)
        return
    if run := state.runs.by_id.get(id):
        runs.save(batch, run)
    if task := state.tasks.get(id):
        tasks.save(batch, task)
    if schedule := state.schedules.by_id.get(id):
        batch.save_schedule(schedule)


def _stowable(batch: Batch, id: str, crowded: bool = False) -> Stowed | None:
    """Only what no other work has to know of: a `key` or a priority orders runs against one another."""
    state, schedule = batch.state, batch.state.schedules.by_id.get(id)
    if schedule is None or not (crowded or len(state.schedules.by_id) > state.quota.resident):
        return None
    definition, at, bound = schedule.definition, state.next_at(schedule), batch.now.bound
    near = (bound.latest if bound else batch.now.mark) + 2 * state.quota.horizon_us
    if at is None or at <= near or schedule.state is not ScheduleState.ACTIVE or not (bound or crowded):
        return None
    if definition.task_id != id or definition.key or definition.policy.priority or id in state.queues.holders:
        return None
    if definition.recurs:
        task = state.tasks[id]
        return Stowed(schedule, task, at) if len(task.schedules) == 1 and id not in state.runs.by_id else None
    run = state.runs.by_id[schedule.run_id]
    untouched = not (run.claims or run.shared_with or run.steps or run.undated) and run.definition == definition
    return Stowed(schedule, run, at) if run.id == id and untouched else None


def _leave_memory(batch: Batch, stowed: Stowed, never_stored: bool) -> None:
    state, id = batch.state, stowed.schedule.id
    state.timers.discard(stowed.work)
    state.queues.leave(stowed.work)
    state.unlist_schedule(id)
    state.runs.remove(id)
    state.tasks.pop(id, None)
    state.count_stowed(stowed, +1)
    for kind in (Kind.SCHEDULE, Kind.RUN if isinstance(stowed.work, Run) else Kind.TASK):
        if never_stored:
            batch.unwrite(keys.opened(kind, id))
        else:
            batch.write(keys.opened(kind, id), None)


def _store(batch: Batch, stowed: Stowed, record: bytes) -> None:
    batch.write(keys.stowed(stowed.schedule.id), record)
    for key in _index_keys(batch, stowed):
        batch.write(key, stowed.schedule.id.encode())


def _index_keys(batch: Batch, stowed: Stowed) -> list[bytes]:
    definition = stowed.schedule.definition
    terms = [term("type", definition.type), term("action", definition.action), work := _work_term(definition)]
    terms += [
        *label_terms(definition),
        *([term("applied", definition.applied_from)] if definition.applied_from else []),
    ]
    batch.reindexed.add(keys.index(work))
    return [keys.indexed(one, int(stowed.at), definition.schedule_id) for one in terms]


def _work_term(definition: Definition) -> str:
    return f"work\0{definition.work!a}"


def alike_key(definition: Definition) -> bytes:
    """Reads as the id of a stowed schedule for the same work, if there is one."""
    return keys.end_of(keys.index(_work_term(definition)))


def find_alike(batch: Batch, definition: Definition) -> Schedule | None:
    if not batch.state.head.stowed:
        return None
    if (key := alike_key(definition))[:-1] in batch.reindexed:
        raise BatchFull  # What was read of that index is out of date.
    id = batch.recall(key, bytes.decode)
    found = None if id is None else batch.find_schedule(id)
    return found if found and found.state.live and found.definition.work == definition.work else None


def bring_back(batch: Batch, id: str) -> None:
    try:
        batch.admit(id)
    except Conflict as error:
        if keys.stowed(id) not in batch.state.set_aside:
            batch.state.set_aside[keys.stowed(id)] = str(error)
            batch.log("record_set_aside", key=keys.stowed(id).decode(), why=str(error))


def bring_back_indexed(batch: Batch, key: bytes) -> None:
    """An index key outlives its record only if that could not be read, and was replaced."""
    at_us, id = keys.index_position(key)
    bring_back(batch, id)
    admitted = batch.admitted.get(id)
    if keys.stowed(id) not in batch.state.set_aside and not (admitted and int(admitted[1].at) == at_us):
        batch.write(key, None)


def admit_or_discard(batch: Batch, id: str) -> None:
    """For a schedule that is being replaced: a record that cannot be read is given up."""
    try:
        batch.admit(id)
    except Conflict:
        batch.write(keys.stowed(id), None)
        batch.state.set_aside.pop(keys.stowed(id), None)
        batch.state.head.stowed -= 1
