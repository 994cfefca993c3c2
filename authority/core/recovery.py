"""Rebuilds a namespace's state from its open records. One that cannot be read is set aside; the rest run."""

from collections import deque

from authority.clock.units import Utc
from authority.core import attempts, keys, records, rewind, runs, tasks
from authority.core.batch import UNREADABLE, Batch, slot_of
from authority.core.keys import Kind
from authority.core.model import Claimant, NamedLease
from authority.core.state import State
from authority.store.wire import records_pb2 as stored
from worker_sdk.enums import RunState

# Each kind needs those before it.
ORDER = (Kind.STEP, Kind.RUN, Kind.TASK, Kind.SCHEDULE, Kind.LEASE, Kind.STARTS)


def load(batch: Batch, kind: Kind, key: bytes, data: bytes) -> None:
    id = key.removeprefix(keys.opened(kind, "")).decode(errors="replace")
    try:
        _LOADERS[kind](batch, id, data)
    except UNREADABLE as error:
        batch.state.set_aside[key] = str(error)
        if kind is Kind.STEP:
            # It may be an intent, and without it the run could repeat an effect.
            batch.state.set_aside[keys.opened(Kind.RUN, id.partition("\0")[0])] = "one of its steps cannot be read"
        batch.log("record_set_aside", key=key.decode(errors="replace"), why=str(error))


def start(batch: Batch) -> None:
    """Once all is loaded: set the timers, and give each held lease one full TTL from now."""
    state, now = batch.state, batch.now.mono
    for run in state.runs.by_id.values():
        if run.state is RunState.RUNNING:
            attempts.hold(state, run, now)
        runs.arm(batch, run)
    attempts.excuse_all(state)
    for task in [task for task in state.tasks.values() if not task.schedules]:
        batch.save_task(task)  # Its schedules were set aside. The cursor is kept for their replacement.
    for lease in state.named_leases.values():
        assert lease.holder is not None
        lease.holder.until = now + lease.holder.ttl_us
        state.lapses.put(lease, lease.holder.until)
    if state.head.held:
        rewind.hold(batch, state.head.held)


def _expect(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _load_step(batch: Batch, id: str, data: bytes) -> None:
    record = stored.Step.FromString(data)
    slot = slot_of(record.step.kind, record.step.name)
    _expect(id == keys.step_id(record.run_id, slot), "it does not match its key")
    batch.state.open_steps.setdefault(record.run_id, {})[slot] = record.step


def _load_run(batch: Batch, id: str, data: bytes) -> None:
    state, run = batch.state, records.decode_run(data)
    _expect(run.id == id and not run.state.finished, "it does not match its key")
    _expect(not _is_set_aside(state, Kind.RUN, id), "one of its steps cannot be read")
    _expect(all(slot in state.open_steps.get(id, ()) for slot in run.waits), "a step that it waits for is missing")
    _expect(run.claims or run.state is not RunState.RUNNING, "it is running without a claim")
    state.list_run(run)
    if run.key_held_since is not None:
        state.queues.holders[run.fence_key] = run


def _load_task(batch: Batch, id: str, data: bytes) -> None:
    task = records.decode_task(data)
    _expect(task.id == id, "it does not match its key")
    batch.state.tasks[id] = task


def _load_schedule(batch: Batch, id: str, data: bytes) -> None:
    state, schedule = batch.state, records.decode_schedule(data)
    _expect(schedule.id == id and schedule.state.live, "it does not match its key")
    if schedule.definition.recurs:
        _expect(schedule.definition.task_id in state.tasks, "its cursor cannot be read")
        task = state.tasks[schedule.definition.task_id]
        task.schedules += (schedule,)
        tasks.arm(state, task)
    else:
        _expect(schedule.run_id in state.runs.by_id, "its run cannot be read")
        run = state.runs.by_id[schedule.run_id]
        if run.definition == schedule.definition:
            schedule.definition, schedule.run_id = run.definition, run.id  # One copy in memory.
    state.list_schedule(schedule)


def _load_lease(batch: Batch, id: str, data: bytes) -> None:
    record = stored.NamedLease.FromString(data)
    _expect(record.name == id, "it does not match its key")
    holder = Claimant(record.holder_digest, record.ttl_us, batch.now.mono)
    batch.state.named_leases[id] = NamedLease(id, holder, record.token)


def _load_starts(batch: Batch, id: str, data: bytes) -> None:
    record = stored.Starts.FromString(data)
    batch.state.starts[id] = deque(zip(map(Utc, record.at_us), record.counts, strict=True))


def _is_set_aside(state: State, kind: Kind, id: str) -> bool:
    return bool(state.set_aside) and keys.opened(kind, id) in state.set_aside


_LOADERS = {
    Kind.STEP: _load_step,
    Kind.RUN: _load_run,
    Kind.TASK: _load_task,
    Kind.SCHEDULE: _load_schedule,
    Kind.LEASE: _load_lease,
    Kind.STARTS: _load_starts,
}
