"""Reads the value of one setting, whether it came as a flag, a variable, TOML or a keyword."""

import os
import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from worker_sdk.address import DEFAULT_PORT, Address, parse_address
from worker_sdk.errors import InvalidRequest
from worker_sdk.values import NUMBER, seconds

CHRONY_PORT = 323

Reader = Callable[[object], Any]


def text(value: object) -> str:
    if not isinstance(value, str):
        raise InvalidRequest(f"expected text, not {value!r}")
    return value.strip()


def address(value: object, default_port: int = DEFAULT_PORT) -> Address:
    if text(value).isdigit():
        raise InvalidRequest(f"bad address {value!r}: write HOST:PORT, such as 127.0.0.1:{value}")
    return parse_address(text(value), default_port)


def listen_address(value: object) -> Address:
    """Port 0 asks for any free port."""
    host, _, port = text(value).rpartition(":")
    if port == "0" and host and (":" not in host or host.endswith("]")):
        return address(host)._replace(port=0)
    return address(value)


def socket_or_address(value: object) -> Path | Address:
    """A path has a slash in it, or ends in .sock."""
    if isinstance(value, Path) or "/" in text(value) or text(value).endswith(".sock"):
        if not path(value).name or "\0" in str(value):
            raise InvalidRequest(f"{value!r} is not the path of a socket")
        return path(value).absolute()
    return address(value, CHRONY_PORT)


def positive_seconds(value: object) -> float:
    given = value.total_seconds() if isinstance(value, timedelta) else value
    if (duration_s := seconds(given, "the value")) < 0.001:
        raise InvalidRequest(f"{value!r} is less than 1ms")
    return duration_s


def path(value: object) -> Path:
    return Path(os.path.expanduser(value if isinstance(value, Path) else text(value)))


def count(value: object) -> int:
    if not re.fullmatch(r"[1-9][0-9_,]{0,14}", str(value).strip()):
        raise InvalidRequest(f"expected a whole number from 1, not {value!r}")
    return int(re.sub("[_,]", "", str(value)))


def switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise InvalidRequest(f"expected true or false, not {value!r}")
    return word in ("true", "1", "yes", "on")


def one_of(*choices: str) -> Reader:
    def read(value: object) -> str:
        if (word := text(value).lower()) not in choices:
            raise InvalidRequest(f"expected {' or '.join(choices)}, not {value!r}")
        return word

    return read


def _listed(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def many(read: Callable[[str], Any]) -> Reader:
    def read_all(value: object) -> tuple[Any, ...]:
        parts = [part for item in _listed(value) for part in text(item).split(",")]
        items = tuple(read(part.strip()) for part in parts)
        if len(set(items)) < len(items):
            raise InvalidRequest("the same one is given twice")
        return items

    return read_all


def urls(value: object) -> tuple[str, ...]:
    found = tuple(url for item in _listed(value) for url in re.split(r"\s*,\s*(?=https?://)", text(item)))
    if not all(
        re.fullmatch(r"https?://([^/@\s]+@)?([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?([/?]\S*)?", url) for url in found
    ):
        raise InvalidRequest("expected a URL that starts with http:// or https://")  # It may be a secret.
    return found


def size_bytes(value: object) -> int:
    """From `512MiB`, `2GB` or plain bytes."""
    match = re.fullmatch(rf"({NUMBER})\s*(?:([kmgt])(i?))?b?", str(value).strip().lower(), re.ASCII)
    if match is None or len(match[1]) > 20:
        raise InvalidRequest(f"{value!r:.60} is not a size. Write 64MiB, 2GB or bytes")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
