"""Durations, instants and JSON values, to and from their form on the wire."""

import dataclasses
import json
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

from worker_sdk.errors import InvalidRequest, LimitExceeded
from worker_sdk.wire import types_pb2 as types

Duration: TypeAlias = float | timedelta
"""Seconds, or a timedelta."""

MAX_DURATION_US = 200 * 366 * 86_400 * 1_000_000
MAX_INSTANT_US = 7030 * 365 * 86_400 * 1_000_000
MAX_VALUE_BYTES = 2 * 1024 * 1024
MAX_FAILURE_BYTES = 64 * 1024
MAX_NESTING = 100
MAX_NUMBERED_NAME_BYTES = 240  # Of a topic or a child. Each wait for one adds a number to its name.
MAX_REJOINED = 100
MAX_STREAM_BYTES = 64 * 1024 * 1024
MAX_STREAM_ITEM_BYTES = 128 * 1024
MAX_EMIT_PARTS = 200
MAX_EMIT_MARKS = 20
STREAM_IS_FULL = "the run's stream is at its limit of 64 MiB"

_STREAM_ITEM_OVERHEAD_BYTES = 16
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CONVERTED = (date, time, timedelta, Decimal, UUID, Enum)
_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_PART = re.compile(rf"({NUMBER})\s*(ms|s|m|h|d|w)\s*", re.ASCII)


def duration_us(duration: Duration, what: str) -> int:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise InvalidRequest(f"{what} must be seconds or a timedelta, not {duration!r}")
    if not 0 <= seconds * 1_000_000 <= MAX_DURATION_US:
        raise InvalidRequest(f"{what} must be from 0 seconds to 200 years, not {seconds!r} seconds")
    return round(seconds * 1_000_000)


def seconds(value: object, what: str) -> float:
    """From `500ms`, `15s`, `5m`, `1h30m`, `7d`, or plain seconds."""
    if isinstance(value, str):
        # "M" could mean months.
        text = re.sub("[A-LN-Z]|MS", lambda match: match[0].lower(), value.strip())
        if re.fullmatch(NUMBER, text, re.ASCII):
            value = float(text)
        elif text and not _PART.sub("", text):
            value = sum(float(number) * _UNITS_S[unit] for number, unit in _PART.findall(text))
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InvalidRequest(f"{what}: {value!r:.60} is not a duration. Write 500ms, 15s, 5m, 1h30m, 7d or seconds")
    return duration_us(value, what) / 1e6


def optional_us(duration: Duration | None, what: str) -> int | None:
    return None if duration is None else duration_us(duration, what)


def instant_us(moment: datetime, what: str) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidRequest(f"{what} must be a timezone-aware datetime, not {moment!r}")
    return (moment - _EPOCH) // timedelta(microseconds=1)


def instant(us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=us)


def import_pydantic(needed_for: str) -> Any:
    try:
        import pydantic
    except ImportError:
        raise InvalidRequest(f"{needed_for} needs Pydantic: install Clockfence with its `pydantic` extra") from None
    return pydantic


def is_converted(cls: type) -> bool:
    """Is it a type that JSON lacks, and that is stored in the form that Pydantic gives it?"""
    return issubclass(cls, _CONVERTED) or dataclasses.is_dataclass(cls) or hasattr(cls, "__pydantic_serializer__")


def _convert(value: object) -> object:
    if not is_converted(type(value)):
        raise TypeError(f"an object of type {type(value).__name__} cannot be stored")
    import_pydantic(f"a value of type {type(value).__name__}")
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, by_alias=False, round_trip=True)


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_convert)


def encode_json(value: object, what: str) -> str:
    if value is None:
        return ""
    try:
        check_shape(value, what)
        text = _ENCODER.encode(value)
        size = len(text) if text.isascii() else len(text.encode())
    except (TypeError, ValueError, RecursionError) as error:
        field = _unstorable_field(value)
        raise InvalidRequest(f"{what} is not a JSON value: {field and f'in the field {field!r}, '}{error}") from None
    check_size(size, what)
    check_no_secret(value, text, what)
    return text


def check_no_secret(value: object, text: str, what: str) -> None:
    """Pydantic writes a secret as asterisks, which would come back in its place."""
    unvisited = [("", value)] if '"**********"' in text else []
    while unvisited:
        path, part = unvisited.pop()
        if hasattr(type(part), "get_secret_value"):
            raise InvalidRequest(f"{what} cannot be stored: the field {path[1:]!r} is a secret. Pass a reference to it")
        unvisited += [(f"{path}.{name}", inner) for name, inner in _fields(part)]


def _unstorable_field(value: object) -> str:
    """The path to the innermost part that cannot be encoded."""
    path: list[str] = []
    while len(path) < MAX_NESTING:
        culprit = next(((name, part) for name, part in _fields(value) if not _is_storable(part)), None)
        if culprit is None:
            break
        name, value = culprit
        path.append(str(name))
    return ".".join(path)[:200]


def _fields(value: Any) -> Iterable[tuple[object, object]]:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return vars(value).items() if hasattr(type(value), "__pydantic_serializer__") else ()


def _is_storable(value: object) -> bool:
    try:
        _ENCODER.encode(value).encode()
    except (TypeError, ValueError, RecursionError):
        return False
    return True


def decode_json(text: str) -> Any:
    return json.loads(text) if text else None


def has_lost_its_result(step: types.Step) -> bool:
    """Records from before the field `lost` show it by an error on an effect that its own worker reported as done."""
    is_unmarked = step.kind == types.STEP_KIND_EFFECT and step.state == types.STEP_STATE_DONE and not step.settled_by
    return step.lost or (is_unmarked and bool(step.error) and not step.result_json)


def stream_item_bytes(value_json: str) -> int:
    """What an item counts for against its stream's limit."""
    return len(value_json.encode()) + _STREAM_ITEM_OVERHEAD_BYTES


def check_size(size_bytes: int, what: str) -> None:
    if size_bytes > MAX_VALUE_BYTES:
        raise LimitExceeded(f"{what} is {size_bytes:,} bytes as JSON, and the limit is 2 MiB")


def check_shape(value: object, what: str, depth: int = 0) -> None:
    """Refuse deep nesting, and keys that JSON would silently turn into strings."""
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise InvalidRequest(f"{what} is not a JSON value: the key {key!r} is not a string")
        value = list(value.values())
    if isinstance(value, list | tuple):
        if depth >= MAX_NESTING:
            raise LimitExceeded(f"{what} is nested more than {MAX_NESTING} deep")
        for item in value:
            if isinstance(item, dict | list | tuple):
                check_shape(item, what, depth + 1)
