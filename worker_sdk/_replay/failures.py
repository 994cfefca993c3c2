"""Errors to and from JSON, so that a replayed one matches the same `except` clause and reads the same.

A record names an error's classes, but nothing is imported for it and no constructor is run: a class is
looked for among those that the process already has.
"""

import contextlib
import json
import traceback
from collections.abc import Iterable, Iterator
from types import MemberDescriptorType
from typing import Any, NoReturn

from worker_sdk._replay import classes, parts
from worker_sdk._replay.lost import Lost
from worker_sdk._replay.parts import StandIn
from worker_sdk.errors import NotPerformed
from worker_sdk.values import MAX_FAILURE_BYTES

_TEXT_CHARS = 16_000
_TRACEBACK_CHARS = 8000
_DEPTH = 4
_LINKS = ("__cause__", "__context__")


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


def drop_tracebacks(errors: Iterable[BaseException | None]) -> None:
    """A traceback holds its frames' variables, in a cycle that only a full garbage collection would free."""
    unvisited, visited = list(errors), set[int]()
    while unvisited:
        if (error := unvisited.pop()) is not None and id(error) not in visited:
            visited.add(id(error))
            BaseException.with_traceback(error, None)
            unvisited += [error.__cause__, error.__context__]
            unvisited += error.exceptions if isinstance(error, BaseExceptionGroup) else ()


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


# Encoding.


def encode(error: BaseException, handler_module: str) -> str:
    """An error that is too large loses first the errors that led to it, and then its parts."""
    for depth in (_DEPTH, 0):
        record = _record(error, handler_module, depth)
        if len(text := json.dumps(record)) <= MAX_FAILURE_BYTES:
            return text
    members = {str(member["classes"]): _bare(member) for member in record.get("members", ())}
    return json.dumps(_bare(record) | ({"members": list(members.values())[:10]} if members else {}))


def _bare(record: dict[str, Any]) -> dict[str, Any]:
    attributes = dict.fromkeys(list(record["attributes"])[:20], parts.LOST)
    text = record["text"][:300]
    return {"classes": record["classes"], "text": text, "args": [text], "attributes": attributes}


def encode_refusal(description: str, final: bool) -> str:
    """From what `describe` said of a `NotPerformed`."""
    name, _, text = description.partition(": ")
    record = _record(NotPerformed(text, final=final), "", 0)
    if name != NotPerformed.__name__:
        record["classes"].insert(0, [classes.ANY_MODULE, name])
    return json.dumps(record)


def _record(error: BaseException, module: str, depth: int) -> dict[str, Any]:
    record: dict[str, Any] = {
        "classes": [classes.name_of(cls, module) for cls in type(error).__mro__ if issubclass(cls, BaseException)],
        "text": _text(error)[:_TEXT_CHARS],
        "args": [parts.encode(argument, module) for argument in error.args],
        "attributes": {name: parts.encode(value, module) for name, value in _attributes(error).items()},
    }
    if _is_validation_error(type(error)):
        details: Any = error
        record["validation"] = {"title": details.title, "errors": parts.encode(details.errors(), module)}
    if isinstance(error, BaseExceptionGroup):
        members = error.exceptions if depth else leaves(error)
        record["members"] = [_record(member, module, max(depth - 1, 0)) for member in members]
    link = "__context__" if error.__cause__ is None else "__cause__"
    if depth and (earlier := getattr(error, link)) is not None:
        record[link] = _record(earlier, module, depth - 1)
    return record


def _attributes(error: BaseException) -> dict[str, object]:
    """Those in slots too, which is where built-in errors keep theirs."""
    attributes = dict(vars(error))
    for cls in type(error).__mro__:
        for name, slot in vars(cls).items():
            if type(slot) is MemberDescriptorType and not name.startswith("__") and cls is not BaseExceptionGroup:
                with contextlib.suppress(AttributeError):
                    if (value := slot.__get__(error)) is not None or cls.__module__ != "builtins":
                        attributes[name] = value
    return attributes


def _is_validation_error(cls: type) -> bool:
    """Pydantic's error is what a step raises for a model's malformed answer. It keeps nothing in attributes."""
    names = ((base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__)
    return ("pydantic_core", "ValidationError") in names


# Decoding.


def decode(text: str, handler_module: str, stand_in: StandIn) -> BaseException:
    return _rebuild(json.loads(text), handler_module, stand_in)


def _rebuild(record: dict[str, Any], module: str, stand_in: StandIn) -> BaseException:
    cls = classes.find_error(record["classes"], module)
    # The trial gets placeholders of its own, since formatting a real one would count as using it.
    if "validation" in record or _text(_build(cls, record, module, _trial_stand_in)) != record["text"]:
        cls = classes.derive(cls.__qualname__, [cls], _overrides(cls, record, module, stand_in))
    error = _build(cls, record, module, stand_in)
    for link in _LINKS:
        if link in record:
            BaseException.__setattr__(error, link, _rebuild(record[link], module, stand_in))
    return error


def _build(cls: type[BaseException], record: dict[str, Any], module: str, stand_in: StandIn) -> BaseException:
    error: BaseException
    if issubclass(cls, BaseExceptionGroup):
        members = [_rebuild(member, module, stand_in) for member in record["members"]]
        error = BaseExceptionGroup.__new__(cls, str(record["args"][0]), members)
    else:
        builtin: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins" and base is not object)
        title = record.get("validation", {}).get("title", "")
        error = cls.__new__(cls, title, []) if _is_validation_error(cls) else builtin.__new__(cls)
        arguments = tuple(parts.decode(part, "args", module, stand_in) for part in record["args"])
        BaseException.__setattr__(error, "args", arguments)
    for name, part in record["attributes"].items():
        with contextlib.suppress(AttributeError, TypeError):
            BaseException.__setattr__(error, name, parts.decode(part, name, module, stand_in))
    return error


def _trial_stand_in(name: str, known: dict[str, Any]) -> object:
    def refuse() -> NoReturn:
        raise LookupError(name)

    return Lost(name, refuse, known)


def _overrides(cls: type, record: dict[str, Any], module: str, stand_in: StandIn) -> dict[str, Any]:
    members: dict[str, Any] = {"__module__": cls.__module__, "__str__": lambda self: record["text"]}
    if "validation" not in record:
        return members

    def errors(self: object, **options: bool) -> list[dict[str, Any]]:
        optional = {"url": "include_url", "ctx": "include_context", "input": "include_input"}
        left_out = {key for key, option in optional.items() if not options.get(option, True)}
        recorded: Any = parts.decode(record["validation"]["errors"], "errors()", module, stand_in)
        return [{key: value for key, value in one.items() if key not in left_out} for one in recorded]

    def to_json(self: object, indent: int | None = None, **options: bool) -> str:
        return json.dumps(errors(self, **options), indent=indent, separators=None if indent else (",", ":"))

    count = {"error_count": lambda self: len(errors(self))}
    return members | count | {"errors": errors, "json": to_json, "__repr__": members["__str__"]}
