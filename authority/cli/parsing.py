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
from worker_sdk.values import NUMBER, seconds


def size_bytes(value: object) -> int:
    """From `512MiB`, `2GB` or plain bytes."""
    match = re.fullmatch(rf"({NUMBER})\s*(?:([kmgt])(i?))?b?", str(value).strip().lower(), re.ASCII)
    if match is None or len(match[1]) > 20:
        raise InvalidRequest(f"{value!r:.60} is not a size. Write 64MiB, 2GB or bytes")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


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
