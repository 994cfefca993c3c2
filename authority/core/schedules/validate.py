"""Checks a requested schedule and fills in its defaults, before any state is touched."""

import re
from typing import NamedTuple

from authority.clock.units import Utc, stamp
from authority.core.model import limits, values
from authority.core.model.definition import Definition, instant
from authority.core.model.ids import minted_id
from authority.timetable import expression, zones
from worker_sdk import codes
from worker_sdk.enums import ScheduleType
from worker_sdk.errors import InvalidRequest
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types

_BOUNDARY_SUFFIX = re.compile(r"(:|\.\.)\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$")


class Creation(NamedTuple):
    call_id: str
    definition: Definition
    at: Utc | None  # These two are from the definition, which keeps them only in encoded form.
    delay_us: int
    large_payload: values.LargeValue | None
    has_minted_id: bool
    idempotent: bool
    replace: bool
    dry_run: bool
    debounce: api.Debounce | None = None


def validate(item: api.CreateSchedule, *, is_for_guard: bool = False) -> Creation:
    limits.check_call_id(item.call_id)
    named = item.HasField("id")
    schedule_id = limits.check_name(item.id, "id") if named else minted_id(item.call_id)
    message = item.definition
    if message.guarded and not is_for_guard:
        raise InvalidRequest("a guarded schedule is made by entering its guard")
    kind = codes.schedule_type(message)
    _check_names(message, schedule_id)
    at = _complete_timing(message, kind)
    _complete_policy(message.policy, kind, message.interval_us)
    payload_digest = values.digest(message.payload_json, "the payload")
    message.payload_json, large_payload = values.split(message.payload_json)
    message.dedupe |= named or bool(message.task_id)
    message.DiscardUnknownFields()

    definition = Definition.of(message, payload_digest, schedule_id, version=1)
    if not definition.recurs and _BOUNDARY_SUFFIX.search(definition.task_id):
        raise InvalidRequest(
            f"the id {definition.task_id!r} has the form of a recurring run's id. Put '@' or '-' before the time"
        )
    idempotent = not named and (item.idempotent if item.HasField("idempotent") else definition.recurs)
    wanted = Creation(
        item.call_id, definition, at, message.delay_us, large_payload, not named, idempotent, item.replace, item.dry_run
    )
    return _as_debounce(wanted, item.debounce) if item.HasField("debounce") else wanted


def _as_debounce(wanted: Creation, debounce: api.Debounce) -> Creation:
    definition = wanted.definition
    if (
        wanted.has_minted_id
        or definition.type is not ScheduleType.DELAYED
        or definition.task_id != definition.schedule_id
    ):
        raise InvalidRequest("a debounce needs an id and a delay, and takes no task_id")
    if debounce.HasField("max_wait_us") and limits.check_duration(debounce.max_wait_us, "max_wait") < wanted.delay_us:
        raise InvalidRequest("max_wait must not be shorter than the delay")
    return wanted._replace(replace=True, debounce=debounce)


def _check_names(message: types.Definition, schedule_id: str) -> None:
    limits.check_name(message.action, "action")
    if message.task_id == schedule_id:
        message.task_id = ""
    for what, name in (("task_id", message.task_id), ("key", message.key), ("the file's name", message.applied_from)):
        if name:
            limits.check_name(name, what)
    limits.check_length(message.traceparent, "traceparent")
    limits.check_count(len(message.labels), limits.LABELS, "labels")
    for name, value in message.labels.items():
        limits.check_length(value, f"the label {limits.check_name(name, 'a label name')!r}")


def _complete_timing(message: types.Definition, kind: ScheduleType) -> Utc | None:
    """Returns the date, if the schedule is for one."""
    at = None
    if message.zone:
        message.zone = zones.zone_name(message.zone)
    match kind:
        case ScheduleType.DELAYED:
            limits.check_duration(message.delay_us, "the delay")
        case ScheduleType.SCHEDULED:
            at = zones.parse_instant(message.at, message.zone, "the time")
            message.at = stamp(at)
        case ScheduleType.CRON:
            limits.check_length(message.cron, "the cron expression", 1024)
            expression.parse(message.cron)
            message.cron = " ".join(message.cron.split())
            message.zone = message.zone or "UTC"
        case ScheduleType.INTERVAL:
            limits.check_duration(message.interval_us, "the interval", limits.MIN_INTERVAL_US)
    if message.start_at or message.end_at:
        _complete_bounds(message, kind)
    return at


def _complete_bounds(message: types.Definition, kind: ScheduleType) -> None:
    for field in ("start_at", "end_at"):
        if text := getattr(message, field):
            if kind in (ScheduleType.DELAYED, ScheduleType.SCHEDULED):
                raise InvalidRequest(f"{field} is for cron and interval schedules")
            setattr(message, field, stamp(zones.parse_instant(text, message.zone, field)))
    start = instant(message.start_at)
    end = instant(message.end_at)
    if start is not None and end is not None and end < start:
        raise InvalidRequest(f"end_at {message.end_at} is before start_at {message.start_at}")


def _complete_policy(policy: types.Policy, kind: ScheduleType, interval_us: int) -> None:
    for field in ("expires_in_us", "start_within_us", "timeout_us"):
        if policy.HasField(field):
            limits.check_duration(getattr(policy, field), field.removesuffix("_us"), least_us=1000)
    limits.check_duration(policy.jitter_us, "jitter", most_us=limits.MAX_JITTER_US)
    if interval_us and policy.jitter_us > interval_us:
        raise InvalidRequest("jitter must not be longer than the interval")
    if policy.HasField("retry"):
        check_retry(policy.retry)
    policy.missed = policy.missed or types.MISSED_COALESCE
    policy.on_uncertain = policy.on_uncertain or types.ON_UNCERTAIN_HOLD
    if not policy.overlap:
        usual = types.OVERLAP_SKIP if kind is ScheduleType.INTERVAL else types.OVERLAP_ALLOW
        policy.overlap = types.OVERLAP_QUEUE if policy.missed == types.MISSED_CATCH_UP else usual


def check_retry(retry: types.Retry) -> None:
    if not 1 <= retry.max_attempts <= limits.ATTEMPTS:
        raise InvalidRequest(f"max_attempts must be from 1 to {limits.ATTEMPTS:,}, not {retry.max_attempts}")
    limits.check_duration(retry.base_delay_us, "base_delay")
    limits.check_duration(retry.max_delay_us, "max_delay")
