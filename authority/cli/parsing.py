"""Durations, instants, labels and JSON, as people write them."""

import json
import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from authority.clock import system
from authority.clock.units import to_datetime
from authority.timetable import zones
from worker_sdk.errors import InvalidRequest
from worker_sdk.values import seconds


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
