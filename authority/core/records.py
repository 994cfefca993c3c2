"""The things in memory, to and from their stored records."""

from authority.clock.units import Utc, to_datetime
from authority.core.definition import Definition, Retry, timetable
from authority.core.model import Drop, Run, Schedule, Stowed, Task
from authority.store.wire import records_pb2 as stored
from authority.timetable.boundaries import Span
from worker_sdk import codes
from worker_sdk.enums import RunState
from worker_sdk.wire import types_pb2 as types

FORMAT = 1


def optional_us(at: Utc | None) -> int | None:
    return None if at is None else int(at)


def describe_span(span: Span, message: types.Span) -> None:
    message.first_us, message.last_us, message.count = int(span.first), int(span.last), span.size


def _span(message: types.Span) -> Span | None:
    return Span(Utc(message.first_us), Utc(message.last_us), message.count) if message.count else None


# Records are filled in field by field: passing messages to a constructor copies them, at several times the cost.


def describe_progress(run: Run, message: types.Run) -> None:
    """The part of a run that is both stored and shown."""
    message.id, message.tz_version, message.attempt = run.id, run.tz_version, run.attempt
    message.scheduled_at_us, message.not_before_us = int(run.scheduled_at), int(run.not_before)
    message.state = codes.RUN_STATES.number(run.state)
    for claim in run.claims:
        message.claims.append(claim)
    if run.span:
        describe_span(run.span, message.span)
    if run.result_json or run.error:
        message.result_json, message.error = run.result_json, run.error
        message.traceback = run.traceback
    if run.hold is not None:
        message.hold.CopyFrom(run.hold)
    if run.finished_at is not None:
        message.finished_at_us = int(run.finished_at)
    if run.wake_at is not None:
        message.wake_at_us = int(run.wake_at)


def encode_run(run: Run) -> bytes:
    record = stored.Run()
    _pin(run.definition, record.pinned)
    describe_progress(run, record.run)
    record.accepted, record.filed = run.accepted, run.filed
    if run.retry:
        retry = record.retry
        retry.max_attempts, retry.base_delay_us, retry.max_delay_us = run.retry
    if run.key_held_since is not None:
        record.key_held_since_us = int(run.key_held_since)
    if run.backoff_us is not None:
        record.backoff_us = run.backoff_us
    if run.steps:
        record.steps, record.step_bytes = run.steps, run.step_bytes
    if run.attempts_forgiven or run.resumes or run.cancelled or run.revoked or run.pruned:
        record.attempts_forgiven, record.resumes = run.attempts_forgiven, run.resumes
        record.cancelled, record.revoked, record.pruned = run.cancelled, run.revoked, run.pruned
    if run.throttled_until is not None:
        record.throttled_until_us = int(run.throttled_until)
    if run.key_salt:
        record.key_salt = run.key_salt
    if run.waits or run.shared_with or run.calls or run.skipped:
        record.MergeFrom(stored.Run(waits=run.waits, shared_with=run.shared_with, calls=run.calls, skipped=run.skipped))
    # The next leader cannot tell how long ago it was enqueued. The date that it has errs early,
    # which keeps its expiry safe, so that date stands unless there is none.
    if run.undated and not run.scheduled_at:
        record.undated = True
    return record.SerializeToString()


def decode_run(data: bytes) -> Run:
    record = stored.Run.FromString(data)
    run = record.run
    state = codes.RUN_STATES.member(run.state)
    return Run(
        id=run.id,
        definition=_definition(record.pinned),
        accepted=record.accepted,
        scheduled_at=Utc(run.scheduled_at_us),
        not_before=Utc(run.not_before_us),
        span=_span(run.span),
        tz_version=run.tz_version,
        state=state,
        attempt=run.attempt,
        attempts_forgiven=record.attempts_forgiven,
        retry=Retry.of(record.retry),
        resumes=record.resumes,
        claims=tuple(run.claims),
        key_held_since=Utc(record.key_held_since_us) if record.HasField("key_held_since_us") else None,
        cancelled=record.cancelled,
        revoked=record.revoked,
        undated=record.undated,
        backoff_us=record.backoff_us if record.HasField("backoff_us") else None,
        wake_at=Utc(run.wake_at_us) if run.HasField("wake_at_us") else None,
        waits=tuple(record.waits),
        # A step does not rewrite its run, so an attempt in flight may have more than this says.
        steps=record.steps or int(state is RunState.RUNNING),
        result_json=run.result_json,
        error=run.error,
        traceback=run.traceback,
        hold=run.hold if run.HasField("hold") else None,
        skipped=tuple(record.skipped),
        key_salt=record.key_salt,
        throttled_until=Utc(record.throttled_until_us) if record.throttled_until_us else None,
        finished_at=Utc(run.finished_at_us) if run.HasField("finished_at_us") else None,
        shared_with=tuple(record.shared_with),
        calls=tuple(record.calls),
        filed=record.filed,
        pruned=record.pruned,
        step_bytes=record.step_bytes,
    )


def encode_schedule(schedule: Schedule) -> bytes:
    record = stored.Schedule()
    _pin(schedule.definition, record.pinned)
    record.state, record.run_id = codes.SCHEDULE_STATES.number(schedule.state), schedule.run_id
    record.accepted, record.filed, record.pruned = schedule.accepted, schedule.filed, schedule.pruned
    record.calls.extend(schedule.calls)
    return record.SerializeToString()


def decode_schedule(data: bytes) -> Schedule:
    record = stored.Schedule.FromString(data)
    state = codes.SCHEDULE_STATES.member(record.state)
    definition, calls = _definition(record.pinned), tuple(record.calls)
    return Schedule(definition, record.accepted, calls, state, record.run_id, record.filed, record.pruned)


def encode_task(task: Task) -> bytes:
    record = stored.Task()
    record.id, record.definition, record.filed = task.id, task.timing, task.filed
    record.cursor_us, record.anchor_us = int(task.cursor), int(task.anchor)
    for after, until, why in task.drops:
        record.drops.add(after_us=int(after), until_us=int(until), why=why)
    if task.forgotten:
        describe_span(task.forgotten, record.forgotten)
    return record.SerializeToString()


def decode_task(data: bytes) -> Task:
    record = stored.Task.FromString(data)
    anchor = Utc(record.anchor_us)
    to_datetime(Utc(record.cursor_us))  # A damaged one must fail here, and not when a run is named after it.
    return Task(
        record.id,
        record.definition,
        anchor,
        timetable(types.Definition.FromString(record.definition), anchor),
        Utc(record.cursor_us),
        tuple(Drop(Utc(drop.after_us), Utc(drop.until_us), drop.why) for drop in record.drops),
        filed=record.filed,
        forgotten=_span(record.forgotten),
    )


def decode_stowed(data: bytes) -> Stowed:
    record = stored.Stowed.FromString(data)
    schedule = decode_schedule(record.schedule)
    if not record.run:
        task = decode_task(record.task)
        task.schedules, task.next = (schedule,), task.timetable.next(task.cursor)
        return Stowed(schedule, task, Utc(record.at_us))
    run = decode_run(record.run)
    schedule.definition = run.definition  # One copy in memory.
    return Stowed(schedule, run, Utc(record.at_us))


def encode_stowed(stowed: Stowed) -> bytes:
    record = stored.Stowed(schedule=encode_schedule(stowed.schedule), at_us=int(stowed.at))
    if isinstance(stowed.work, Run):
        record.run = encode_run(stowed.work)
    else:
        record.task = encode_task(stowed.work)
    return record.SerializeToString()


def _pin(definition: Definition, pinned: stored.PinnedDefinition) -> None:
    pinned.schedule_id, pinned.version = definition.schedule_id, definition.version
    pinned.definition, pinned.payload_digest = definition.encoded, definition.payload_digest


def _definition(pinned: stored.PinnedDefinition) -> Definition:
    message = types.Definition.FromString(pinned.definition)
    return Definition.pin(message, pinned.payload_digest, pinned.schedule_id, pinned.version)
