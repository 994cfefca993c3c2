"""Errors to and from JSON, so that a replayed one matches the same `except` clause and reads the same.

A record names an error's classes, but nothing is imported for it and no constructor is run: a class is
looked for among those that the process already has.
"""

import contextlib
import json
import traceback
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from worker_sdk.errors import NotPerformed
from worker_sdk.values import MAX_FAILURE_BYTES

StandIn = Callable[[str, dict[str, Any]], object]
"""Makes the placeholder for a part of an error, from the part's name and those of its attributes that were stored."""

_OWN_MODULE = ""  # A handler's module has another name when it is run as a script.
_ANY_MODULE = "*"
_PART_CHARS = 8000
_TRACEBACK_CHARS = 8000
_DEPTH = 4
_SLOTS = {OSError: ("errno", "strerror", "filename"), UnicodeError: ("encoding", "start", "end", "reason")}


def describe(error: BaseException) -> str:
    text = _text(error)
    return _storable(f"{type(error).__name__}{text and ': '}{text}"[:2000])


def format_traceback(error: BaseException) -> str:
    return _storable("".join(traceback.format_exception(error))[-_TRACEBACK_CHARS:])


def leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from leaves(member)
    else:
        yield error


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


# Encoding.


def encode(error: BaseException, handler_module: str) -> str:
    """An error that is too large loses its parts, and keeps its classes and the start of its text."""
    record = _record(error, handler_module, _DEPTH)
    if len(text := json.dumps(record)) <= MAX_FAILURE_BYTES:
        return text
    members = {str(member["classes"]): _bare(member) for member in record.get("members", ())}
    bare = _bare(record) | ({"members": list(members.values())[:10]} if members else {})
    return json.dumps(bare)


def _bare(record: dict[str, Any]) -> dict[str, Any]:
    attributes: dict[str, Any] = {name: {"lost": {}} for name in list(record["attributes"])[:20]}
    text = record["text"][:300]
    return {"classes": record["classes"], "text": text, "args": [{"value": text}], "attributes": attributes}


def encode_refusal(description: str, final: bool) -> str:
    """From what `describe` said of a `NotPerformed`."""
    name, _, text = description.partition(": ")
    record = _record(NotPerformed(text, final=final), _OWN_MODULE, 0)
    if name != NotPerformed.__name__:
        record["classes"].insert(0, [_ANY_MODULE, name])
    return json.dumps(record)


def _record(error: BaseException, handler_module: str, depth: int) -> dict[str, Any]:
    classes = [cls for cls in type(error).__mro__ if issubclass(cls, BaseException)]
    attributes = dict(vars(error))
    for cls, names in _SLOTS.items():
        if isinstance(error, cls):
            attributes |= {name: value for name in names if (value := getattr(error, name, None)) is not None}
    record: dict[str, Any] = {
        "classes": [
            [_OWN_MODULE if cls.__module__ == handler_module else cls.__module__, cls.__qualname__] for cls in classes
        ],
        "text": _text(error)[: 2 * _PART_CHARS],
        "args": [_part(argument) for argument in error.args],
        "attributes": {name: _part(value) for name, value in attributes.items()},
    }
    if _is_validation_error(type(error)):
        record["errors"] = _part(json.loads(error.json()))  # type: ignore[attr-defined]
    if isinstance(error, BaseExceptionGroup):
        members = error.exceptions if depth else leaves(error)
        record["members"] = [_record(member, handler_module, max(depth - 1, 0)) for member in members]
    if error.__cause__ is not None and depth:
        record["cause"] = _record(error.__cause__, handler_module, depth - 1)
    return record


def _part(value: object) -> dict[str, Any]:
    """An object such as an HTTP response is not stored, but its plain attributes are, such as its status."""
    if _is_json(value):
        return {"value": value}
    if type(value) is timedelta:
        return {"seconds": value.total_seconds()}
    if type(value) is tuple and _is_json(list(value)):
        return {"tuple": list(value)}
    attributes = getattr(value, "__dict__", {})
    return {"lost": {name: held for name, held in attributes.items() if name[0] != "_" and _is_json(held)}}


def _is_json(value: object) -> bool:
    try:
        text = json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        return False
    return len(text) <= 2 * _PART_CHARS and bool(json.loads(text) == value)


def _is_validation_error(cls: type) -> bool:
    """Pydantic's error is what a step raises for a model's malformed answer. It keeps nothing in attributes."""
    return any(
        base.__name__ == "ValidationError" and base.__module__.startswith("pydantic_core") for base in cls.__mro__
    )


# Decoding.


def decode(text: str, handler_module: str, stand_in: StandIn) -> BaseException:
    return _rebuild(json.loads(text), handler_module, stand_in)


def _rebuild(record: dict[str, Any], handler_module: str, stand_in: StandIn) -> BaseException:
    args = tuple(_value(part, f"args[{number}]", stand_in) for number, part in enumerate(record["args"]))
    members = [_rebuild(member, handler_module, stand_in) for member in record.get("members", ())]

    def build(cls: type[BaseException]) -> BaseException:
        if issubclass(cls, BaseExceptionGroup):
            return BaseExceptionGroup.__new__(cls, str(record["args"][0].get("value", "")), members)
        error = cls.__new__(cls, "", []) if _is_validation_error(cls) else _builtin_base(cls).__new__(cls)
        error.args = args
        for name, part in record["attributes"].items():
            with contextlib.suppress(AttributeError, TypeError):
                BaseException.__setattr__(error, name, _value(part, name, stand_in))
        return error

    cls = _find_class(record["classes"], handler_module)
    parts = [*record["args"], *record["attributes"].values()]
    # Formatting an error that holds a placeholder would count as using it.
    if "errors" in record or any("lost" in part for part in parts) or _text(error := build(cls)) != record["text"]:
        error = build(_with_text(cls, record, stand_in))
    if "cause" in record:
        error.__cause__ = _rebuild(record["cause"], handler_module, stand_in)
    return error


def _builtin_base(cls: type[BaseException]) -> type[BaseException]:
    return next(base for base in cls.__mro__ if base.__module__ == "builtins" and issubclass(base, BaseException))


def _value(part: dict[str, Any], name: str, stand_in: StandIn) -> object:
    if "seconds" in part:
        return timedelta(seconds=part["seconds"])
    if "tuple" in part:
        return tuple(part["tuple"])
    return part["value"] if "value" in part else stand_in(name, part["lost"])


def _find_class(names: list[list[str]], handler_module: str) -> type[BaseException]:
    """If the error's own class is not loaded, a class of its name is made from those of its bases that are."""
    loaded = list(_subclasses(BaseException))
    module, name = names[0]
    found = _matching(loaded, module, name, handler_module)
    if len(found) == 1:
        return found[0]
    # A class that is defined inside a function exists many times over, and any one may be in the `except` clause.
    bases = found or [cls for home, base in names[1:] for cls in _matching(loaded, home, base, handler_module)]
    narrowest = [cls for cls in bases if not any(other is not cls and issubclass(other, cls) for other in bases)]
    return _subclass(name, narrowest, {"__module__": module or handler_module})


def _matching(loaded: list[type[BaseException]], module: str, name: str, own: str) -> list[type[BaseException]]:
    if module == _ANY_MODULE:
        return [cls for cls in loaded if cls.__name__ == name and issubclass(cls, NotPerformed)]
    namesakes = [cls for cls in loaded if cls.__qualname__ == name]
    # A deploy may have moved the class to another module.
    return [cls for cls in namesakes if cls.__module__ == (module or own)] or [
        cls for cls in namesakes if cls.__module__ != "builtins" and _could_have_moved(cls, module, own)
    ]


def _could_have_moved(cls: type, module: str, own: str) -> bool:
    return not module or cls.__module__ == own or cls.__module__.partition(".")[0] == module.partition(".")[0]


def _subclasses(root: type[BaseException]) -> Iterator[type[BaseException]]:
    seen, unvisited = {root}, [root]
    while unvisited:
        yield (cls := unvisited.pop())
        for subclass in type.__subclasses__(cls):
            if subclass not in seen and "_replayed" not in vars(subclass):
                seen.add(subclass)
                unvisited.append(subclass)


def _with_text(cls: type[BaseException], record: dict[str, Any], stand_in: StandIn) -> type[BaseException]:
    members: dict[str, Any] = {"__module__": cls.__module__, "__str__": lambda self: record["text"]}
    if "errors" in record:
        errors: Any = _value(record["errors"], "errors()", stand_in)
        members["errors"] = lambda self, **options: errors
        members["json"] = lambda self, **options: json.dumps(errors)
        members["error_count"] = lambda self: len(errors)
        members["__repr__"] = members["__str__"]
    return _subclass(cls.__qualname__, [cls], members)


def _subclass(name: str, bases: list[type[BaseException]], members: dict[str, Any]) -> type[BaseException]:
    return type(name.rpartition(".")[2], tuple(bases), members | {"__qualname__": name, "_replayed": True})
