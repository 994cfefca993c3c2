"""The things in memory, to and from their stored records."""

from authority.clock.units import Utc
from authority.core.definition import Definition, Retry, timetable
from authority.core.model import Drop, Run, Schedule, Task
from authority.store.wire import records_pb2 as stored
from authority.timetable.boundaries import Span
from worker_sdk import codes
from worker_sdk.enums import RunState
from worker_sdk.wire import types_pb2 as types

FORMAT = 1


def optional_us(at: Utc | None) -> int | None:
    return None if at is None else int(at)


def span_message(span: Span | None) -> types.Span | None:
    return span and types.Span(first_us=int(span.first), last_us=int(span.last), count=span.size)


def _span(message: types.Span) -> Span | None:
    return Span(Utc(message.first_us), Utc(message.last_us), message.count) if message.count else None


def progress(run: Run) -> types.Run:
    """The part of a run that is both stored and shown."""
    return types.Run(
        id=run.id,
        scheduled_at_us=int(run.scheduled_at),
        not_before_us=int(run.not_before),
        span=span_message(run.span),
        tz_version=run.tz_version,
        state=codes.RUN_STATES.number(run.state),
        attempt=run.attempt,
        claims=run.claims,
        result_json=run.result_json,
        error=run.error,
        finished_at_us=optional_us(run.finished_at),
        wake_at_us=optional_us(run.wake_at),
    )


def encode_run(run: Run) -> bytes:
    return stored.Run(
        pinned=_pinned(run.definition),
        run=progress(run),
        accepted=run.accepted,
        retry=run.retry and types.Retry(**run.retry._asdict()),
        attempts_forgiven=run.attempts_forgiven,
        resumes=run.resumes,
        cancelled=run.cancelled,
        revoked=run.revoked,
        key_held_since_us=optional_us(run.key_held_since),
        backoff_us=run.backoff_us,
        waits=run.waits,
        steps=run.steps,
        shared_with=run.shared_with,
        calls=run.calls,
        filed=run.filed,
        pruned=run.pruned,
        step_bytes=run.step_bytes,
        # The next leader cannot tell how long ago it was enqueued. The date that it has errs early,
        # which keeps its expiry safe, so that date stands unless there is none.
        undated=run.undated and not run.scheduled_at,
    ).SerializeToString()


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
        finished_at=Utc(run.finished_at_us) if run.HasField("finished_at_us") else None,
        shared_with=tuple(record.shared_with),
        calls=tuple(record.calls),
        filed=record.filed,
        pruned=record.pruned,
        step_bytes=record.step_bytes,
    )


def encode_schedule(schedule: Schedule) -> bytes:
    return stored.Schedule(
        pinned=_pinned(schedule.definition),
        state=codes.SCHEDULE_STATES.number(schedule.state),
        run_id=schedule.run_id,
        accepted=schedule.accepted,
        calls=schedule.calls,
        filed=schedule.filed,
        pruned=schedule.pruned,
    ).SerializeToString()


def decode_schedule(data: bytes) -> Schedule:
    record = stored.Schedule.FromString(data)
    state = codes.SCHEDULE_STATES.member(record.state)
    definition, calls = _definition(record.pinned), tuple(record.calls)
    return Schedule(definition, record.accepted, calls, state, record.run_id, record.filed, record.pruned)


def encode_task(task: Task) -> bytes:
    return stored.Task(
        id=task.id,
        cursor_us=int(task.cursor),
        anchor_us=int(task.anchor),
        drops=[stored.Drop(after_us=int(after), until_us=int(until), why=why) for after, until, why in task.drops],
        definition=task.timing,
        filed=task.filed,
        forgotten=span_message(task.forgotten),
    ).SerializeToString()


def decode_task(data: bytes) -> Task:
    record = stored.Task.FromString(data)
    anchor = Utc(record.anchor_us)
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


def _pinned(definition: Definition) -> stored.PinnedDefinition:
    return stored.PinnedDefinition(
        schedule_id=definition.schedule_id,
        version=definition.version,
        definition=definition.encoded,
        payload_digest=definition.payload_digest,
    )


def _definition(pinned: stored.PinnedDefinition) -> Definition:
    message = types.Definition.FromString(pinned.definition)
    return Definition.pin(message, pinned.payload_digest, pinned.schedule_id, pinned.version)
