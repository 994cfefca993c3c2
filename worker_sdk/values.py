"""Durations, instants and JSON values, to and from their form on the wire."""

import json
import re
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from worker_sdk.errors import InvalidRequest, LimitExceeded

Duration: TypeAlias = float | timedelta
"""Seconds, or a timedelta."""

MAX_DURATION_US = 200 * 366 * 86_400 * 1_000_000
MAX_VALUE_BYTES = 2 * 1024 * 1024
MAX_NESTING = 100

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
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


def encode_json(value: object, what: str) -> str:
    if value is None:
        return ""
    try:
        check_shape(value, what)
        text = _ENCODER.encode(value)
        size = len(text) if text.isascii() else len(text.encode())
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"{what} is not a JSON value: {error}") from None
    check_size(size, what)
    return text


def decode_json(text: str) -> Any:
    return json.loads(text) if text else None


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
