"""Runs, schedules and the namespace as a client sees them."""

from collections import Counter

from authority.clock.gate import Now, gate
from authority.clock.units import Utc
from authority.core import records
from authority.core.model import Run, Schedule
from authority.core.state import State
from worker_sdk import codes
from worker_sdk.enums import RunState, ScheduleState
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types

_SHOWN = 1000


def run_message(run: Run, now: Now) -> types.Run:
    message = types.Run(
        schedule_id=run.definition.schedule_id,
        schedule_version=run.definition.version,
        expires_at_us=records.optional_us(run.expires_at),
        start_by_us=records.optional_us(run.start_by),
        verdict=codes.VERDICTS.number(gate(now, run.not_before, run.deadline)),
        fence_key=run.fence_key,
    )
    records.describe_progress(run, message)
    message.definition.MergeFromString(run.definition.encoded)
    return message


def schedule_message(schedule: Schedule, next_at: Utc | None) -> types.Schedule:
    describe_schedule(schedule, next_at, message := types.Schedule())
    return message


def describe_schedule(schedule: Schedule, next_at: Utc | None, message: types.Schedule) -> None:
    message.id, message.version, message.run_id = schedule.id, schedule.definition.version, schedule.run_id
    message.state = codes.SCHEDULE_STATES.number(schedule.state)
    message.definition.MergeFromString(schedule.definition.encoded)
    if next_at:
        message.next_at_us = int(next_at)


def status(state: State) -> api.Status:
    workers = [
        api.WorkerStatus(
            id=worker, actions=session.handlers, slots=session.slots, running=len(state.load.get(worker, ()))
        )
        for worker, session in list(state.sessions.items())[:_SHOWN]
    ]
    return api.Status(
        workers=workers,
        schedules=state.schedules.by_state() + Counter({str(ScheduleState.ACTIVE): state.head.stowed}),
        runs=state.runs.by_state() + Counter({str(RunState.READY): state.head.stowed_runs}),
        backlog=len(state.queues.places),
        counts=state.tally.counts,
        no_room=state.no_room,
        pending_bytes=state.pending_bytes + state.head.stowed_bytes,
        history_bytes=state.head.history_bytes,
        set_aside=[f"{key.decode(errors='replace')}: {why}" for key, why in state.set_aside.items()][:_SHOWN],
    )


def longest_waits(state: State, now: Now) -> dict[str, tuple[int, str]]:
    """By action that has a worker: how long the work that is next in turn has been due, and its id."""
    waits = {}
    for action in state.staff.keys() & state.queues.backlog.keys():
        if (work := state.queues.front(action)) is not None:
            due_at = work.due_at if isinstance(work, Run) else state.queues.places[work].not_before
            waits[action] = now.mark - due_at, work.id
    return waits


def unstaffed(state: State) -> dict[str, int]:
    """By action that no connected worker handles: how much is due."""
    return {action: count for action, count in state.queues.backlog.items() if action not in state.staff}
