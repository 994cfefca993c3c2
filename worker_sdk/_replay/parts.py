"""An error's arguments and attributes, to and from JSON. What JSON has is kept as it is, and the rest is tagged."""

import math
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from worker_sdk._replay import classes

StandIn = Callable[[str, dict[str, Any]], object]
"""Makes the placeholder for a part, from the part's name and those of its attributes that were stored."""

LOST: dict[str, Any] = {"lost": {}}

_DEPTH = 8
_ITEMS = 200
_CHARS = 16_000
_SEQUENCES: dict[str, type] = {cls.__name__: cls for cls in (list, tuple, set, frozenset)}
_SCALARS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    bytes: (lambda data: data.decode("latin-1"), lambda text: text.encode("latin-1")),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    datetime: (datetime.isoformat, datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    timedelta: (timedelta.total_seconds, lambda seconds: timedelta(seconds=seconds)),
}


def encode(value: Any, handler_module: str, depth: int = _DEPTH) -> Any:
    """An object such as an HTTP response is not stored, but its plain attributes are, such as its status."""
    cls = type(value)
    is_sized = cls in (str, bytes, dict, *_SEQUENCES.values())
    if not depth or (is_sized and len(value) > (_CHARS if cls in (str, bytes) else _ITEMS)):
        return LOST
    if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
        return value
    if cls in _SCALARS:
        return {cls.__name__: _SCALARS[cls][0](value)}
    if cls in _SEQUENCES.values():
        return {cls.__name__: [encode(item, handler_module, depth - 1) for item in value]}
    if cls is dict:
        return {"dict": [[encode(one, handler_module, depth - 1) for one in pair] for pair in value.items()]}
    if issubclass(cls, Enum):
        return {"enum": [*classes.name_of(cls, handler_module), encode(value.value, handler_module, depth - 1)]}
    attributes = getattr(value, "__dict__", {}) if depth > 2 else {}
    public = [(name, held) for name, held in attributes.items() if not name.startswith("_")][:_ITEMS]
    return {"lost": {name: encode(held, handler_module, 2) for name, held in public}}


def decode(part: Any, name: str, handler_module: str, stand_in: StandIn) -> object:
    if not isinstance(part, dict):
        return part
    [(tag, content)] = part.items()

    def inner(one: Any) -> Any:
        return decode(one, name, handler_module, stand_in)

    if tag == "lost":
        return stand_in(name, {key: inner(held) for key, held in content.items()})
    if tag == "enum":
        module, cls_name, value = content
        for cls in classes.matching(Enum, module, cls_name, handler_module)[:1]:
            return cls(inner(value))
        return stand_in(name, {"value": inner(value)})
    if tag == "dict":
        return (
            stand_in(name, {}) if any(_is_lost(key) for key, _ in content) else {inner(k): inner(v) for k, v in content}
        )
    if tag in _SEQUENCES:
        is_hashed = tag in ("set", "frozenset")
        return stand_in(name, {}) if is_hashed and any(map(_is_lost, content)) else _SEQUENCES[tag](map(inner, content))
    return next(load(content) for cls, (_, load) in _SCALARS.items() if cls.__name__ == tag)


def _is_lost(part: Any) -> bool:
    return isinstance(part, dict) and "lost" in part
