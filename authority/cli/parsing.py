"""Durations, instants, labels, JSON and TOML files, as people write them."""

import difflib
import json
import re
import tomllib
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from authority.clock import system
from authority.clock.units import to_datetime
from authority.timetable import zones
from worker_sdk.errors import InvalidRequest
from worker_sdk.values import duration_us

_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_PART = re.compile(rf"({_NUMBER})\s*(ms|s|m|h|d|w)\s*", re.ASCII)


def seconds(value: object, what: str) -> float:
    """From `500ms`, `15s`, `5m`, `1h30m`, `7d`, or plain seconds."""
    if isinstance(value, str):
        # "M" could mean months.
        text = re.sub("[A-LN-Z]|MS", lambda match: match[0].lower(), value.strip())
        if re.fullmatch(_NUMBER, text, re.ASCII):
            value = float(text)
        elif text and not _PART.sub("", text):
            value = sum(float(number) * _UNITS_S[unit] for number, unit in _PART.findall(text))
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InvalidRequest(f"{what}: {value!r:.60} is not a duration. Write 500ms, 15s, 5m, 1h30m, 7d or seconds")
    return duration_us(value, what) / 1e6


def moment(text: str | None, what: str, zone: str | None = None) -> datetime | None:
    return None if text is None else to_datetime(zones.parse_instant(text, zone or "", what))


def recent(text: str | None, what: str) -> datetime | None:
    """An instant, or a duration that counts back from now."""
    if text is not None and not re.match(r"\s*\d{4}-", text):
        return to_datetime(system.read().wall) - timedelta(seconds=seconds(text, what))
    return moment(text, what)


def labels(pairs: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals or found.setdefault(name, value) != value:
            raise InvalidRequest(f"--label {pair!r}: write NAME=VALUE, once for each name")
    return found


def json_value(text: str | None, what: str) -> Any:
    """JSON, or @FILE for a file of it."""
    try:
        return None if text is None else json.loads(Path(text[1:]).read_bytes() if text.startswith("@") else text)
    except OSError as error:
        raise InvalidRequest(f"{what}: cannot read {error.filename}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{what} is not JSON: {error}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise InvalidRequest(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidRequest(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{path} is not valid TOML: {error}") from None


def known_keys(table: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """With each key in its usual spelling: `Skew-Budget` is `skew_budget`."""
    spelled: dict[str, Any] = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {nearest[0]}?" if nearest else f"the keys are {', '.join(sorted(known))}"
            raise InvalidRequest(f"unknown key {key!r}: {hint}")
        if name in spelled:
            raise InvalidRequest(f"the key {name} is given twice")
        spelled[name] = value
    return spelled
