"""TOML files, as people write and save them."""

import difflib
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from worker_sdk.errors import InvalidRequest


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
