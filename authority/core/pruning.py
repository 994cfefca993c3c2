"""Removes finished work, oldest first, and the large values that nothing names any more.

While a duplicate request could still come for it, a record shrinks to a tombstone instead of going.
With `puts` false the store is full, and only what needs no put is done.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from authority.clock.units import DAY_US, Mono, Utc
from authority.core import keys, records, stowing, values
from authority.core.batch import Batch, BatchFull
from authority.core.keys import Kind
from authority.core.model import Run, Schedule, Task
from authority.core.quota import RETRY_WINDOW_US
from authority.core.state import State
from authority.store.wire import records_pb2 as stored
from authority.timetable.boundaries import Span
from worker_sdk.enums import RunState
from worker_sdk.errors import Conflict
from worker_sdk.wire import types_pb2 as types

T = TypeVar("T", Run, Schedule, Task)

_SHARE = 0.5  # Of a batch.


def is_due(state: State, filing: stored.Filing, trusted_now: Utc | None, freed_bytes: int) -> bool:
    """`freed_bytes` is what the filings before it will free. Nothing is pruned by age on an uncertain clock."""
    if state.head.history_bytes - freed_bytes > state.quota.history_limit_bytes:
        return bool(filing.at_us)
    return trusted_now is not None and 0 < filing.at_us <= int(trusted_now) - state.quota.retention_us


def date(batch: Batch, filing: stored.Filing) -> None:
    """It was made on an uncertain clock, so its age counts from now."""
    filing.at_us = int(batch.now.need_trust().latest)
    batch.write(keys.filing(filing.sequence), filing.SerializeToString())


def prune(batch: Batch, filing: stored.Filing, *, puts: bool = True) -> None:
    runs, schedules, tasks = _filed(batch, filing)
    owed = {run.definition.task_id for run in runs if _leaves_a_gap(run)} - batch.state.tasks.keys()
    batch.need(*(key for id in sorted(owed) if puts for key in (keys.done(Kind.TASK, id), keys.stowed(id))))
    batch.need(*filing.postings, *_run_keys(schedules))
    graves: dict[Utc, stored.Filing] = {}

    def grave(encoded_definition: bytes, needed: bool = False) -> stored.Filing | None:
        chosen = types.Definition.FromString(encoded_definition).dedupe
        until = Utc(filing.at_us) + max(RETRY_WINDOW_US, batch.state.quota.dedupe_us if chosen else 0)
        if until <= batch.now.mark and not needed:
            return None
        return graves.setdefault(until, stored.Filing(sequence=filing.sequence))

    try:
        for run in runs:
            _pace(batch)
            # A boundary's run needs no tombstone: the cursor has passed it.
            _prune_run(
                batch, run, grave(run.definition.encoded) if run.calls or not run.definition.recurs else None, puts
            )
        for schedule in schedules:
            _pace(batch)
            if not puts and schedule.run_id not in filing.runs:
                continue  # With no leader, nobody knows whether its run is live.
            if (kept := grave(schedule.definition.encoded, _has_run(batch, schedule))) is None:
                batch.write(keys.done(Kind.SCHEDULE, schedule.id), None)
            elif puts:
                tombstone = replace(schedule, definition=schedule.definition.without_payload(), pruned=True)
                batch.write(keys.done(Kind.SCHEDULE, schedule.id), records.encode_schedule(tombstone))
                kept.schedules.append(schedule.id)
        for task in tasks:
            # Pruning a run above may have filed its task anew.
            if (still := _read(batch, Kind.TASK, task.id, records.decode_task)) and still.filed == filing.sequence:
                if (kept := grave(task.timing)) is None:
                    batch.write(keys.done(Kind.TASK, task.id), None)
                else:
                    kept.tasks.append(task.id)
    finally:
        for until, kept in graves.items() if puts else ():
            batch.write(keys.buried(until, filing.sequence, batch.token), kept.SerializeToString())
    if puts:
        _close(batch, filing)


def _close(batch: Batch, filing: stored.Filing) -> None:
    for key in filing.postings:
        if batch.recall(key, bool):
            _pace(batch)
            batch.write(key, None)
    batch.write(keys.filing(filing.sequence), None)
    batch.state.head.history_bytes -= filing.size_bytes


def _prune_run(batch: Batch, run: Run, kept: stored.Filing | None, puts: bool) -> None:
    # Without a put the head stands still, so a leader that is about to retry this run would not notice.
    retriable = run.steps and run.state in (RunState.FAILED, RunState.CANCELLED)
    if not puts and (kept is not None or _leaves_a_gap(run) or retriable):
        return
    if _leaves_a_gap(run):
        _forget(batch, run)
    if run.steps:
        batch.write(keys.end_of(keys.steps_of(run.id)), None)
    tombstone = None
    if kept is not None:
        bare = Run(run.id, run.definition.without_payload(), run.accepted, run.scheduled_at, run.not_before)
        bare.key_salt = run.key_salt
        tombstone = replace(bare, state=run.state, attempt=run.attempt, calls=run.calls, filed=run.filed, pruned=True)
        kept.runs.append(run.id)
    batch.write(keys.done(Kind.RUN, run.id), records.encode_run(tombstone) if tombstone else None)
    batch.count("run_pruned")


def _leaves_a_gap(run: Run) -> bool:
    return run.definition.recurs and run.attempt > 0 and not run.pruned


def _forget(batch: Batch, run: Run) -> None:
    """Without its record, a backfill could not tell that this boundary ran."""
    id = run.definition.task_id
    if id not in batch.state.tasks:
        stowing.bring_back(batch, id)
    if task := batch.state.tasks.get(id) or _read(batch, Kind.TASK, id, records.decode_task):
        first = run.span.first if run.span else run.scheduled_at
        before = task.forgotten or Span(first, run.scheduled_at, 0)
        task.forgotten = Span(min(before.first, first), max(before.last, run.scheduled_at), before.size + 1)
        batch.save_task(task)


def unbury(batch: Batch, key: bytes, graves: stored.Filing, *, puts: bool = True) -> None:
    """The tombstones' time is over."""
    runs, schedules, tasks = _filed(batch, graves, pruned=True)
    batch.need(*_run_keys(schedules))
    for kind, ids in ((Kind.RUN, [run.id for run in runs]), (Kind.TASK, [task.id for task in tasks])):
        for id in ids:
            _pace(batch)
            batch.write(keys.done(kind, id), None)
    kept = stored.Filing(sequence=graves.sequence)
    for schedule in schedules:
        _pace(batch)
        if _has_run(batch, schedule) or not (puts or schedule.run_id in graves.runs):
            kept.schedules.append(schedule.id)
        else:
            batch.write(keys.done(Kind.SCHEDULE, schedule.id), None)
    if kept.schedules and puts:
        batch.write(keys.reburied(key, batch.now.mark + DAY_US), kept.SerializeToString())
    if puts or not kept.schedules:
        batch.write(key, None)


def _run_keys(schedules: list[Schedule]) -> list[bytes]:
    return [keys.done(Kind.RUN, schedule.run_id) for schedule in schedules if schedule.run_id]


def _has_run(batch: Batch, schedule: Schedule) -> bool:
    """A run can outlast its schedule, by a retry or a doubt. Its id must not be taken for a new one meanwhile."""
    id = schedule.run_id
    return bool(id) and (id in batch.state.runs.by_id or bool(batch.recall(keys.done(Kind.RUN, id), bool)))


def _filed(batch: Batch, filing: stored.Filing, pruned: bool = False) -> tuple[list[Run], list[Schedule], list[Task]]:
    """Those of its items that have not been reopened, filed anew or dealt with since."""
    kinds = {Kind.RUN: filing.runs, Kind.SCHEDULE: filing.schedules, Kind.TASK: filing.tasks}
    batch.need(*(keys.done(kind, id) for kind, ids in kinds.items() for id in ids))

    def current(kind: Kind, decode: Callable[[bytes], T]) -> list[T]:
        items = (_read(batch, kind, id, decode) for id in dict.fromkeys(kinds[kind]))
        return [item for item in items if item is not None and item.filed == filing.sequence]

    return (
        [run for run in current(Kind.RUN, records.decode_run) if run.pruned == pruned],
        [schedule for schedule in current(Kind.SCHEDULE, records.decode_schedule) if schedule.pruned == pruned],
        current(Kind.TASK, records.decode_task),
    )


def _read(batch: Batch, kind: Kind, id: str, decode: Callable[[bytes], T]) -> T | None:
    try:
        return batch.recall(keys.done(kind, id), decode)
    except Conflict:
        return None  # It cannot be read, and must not hold up the rest.


def _pace(batch: Batch) -> None:
    if batch.fullness >= _SHARE:
        raise BatchFull


def sweep(batch: Batch, reference: str, stale: Sequence[bytes], seen_since: Mono) -> None:
    """Drop uses of a large value that the store no longer bears out, and the value itself with its last."""
    if reference in batch.state.touched and batch.state.touched[reference] >= seen_since:
        return  # A record may be about to name it, or has since the sweep looked.
    for key in stale:
        batch.write(key, None)
    if keys.use(values.name(reference), keys.ITSELF) in stale:
        for key in values.chunk_keys(reference):
            batch.write(key, None)
        batch.count("value_swept")
