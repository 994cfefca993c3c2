"""Values that have a type of their own, to and from JSON. Pydantic does the work, and is imported only for them."""

import collections.abc
import functools
import inspect
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from worker_sdk.errors import InvalidRequest
from worker_sdk.values import check_no_secret, decode_json, encode_json, import_pydantic, is_converted
from worker_sdk.wire import types_pb2 as types

_AWAITABLES = (collections.abc.Awaitable, collections.abc.Coroutine)
_CONTAINERS = (tuple, set, frozenset)
_ALIASED = ("__supertype__", "__value__")  # Of a NewType, and of a `type` statement.
_JSON_TYPES = (dict, list, str, int, float, bool)
_ERRORS_SHOWN = 3


@dataclass(frozen=True)
class Codec:
    """For one type. Without an adapter, a value comes back as plain JSON."""

    adapter: Any = None
    is_lenient: bool = False  # A value that does not fit comes back as plain JSON.
    is_behind_a_decorator: bool = False  # It may turn the annotated type into JSON itself.

    def is_bypassed_by(self, value: object, text: str) -> bool:
        return self.is_behind_a_decorator and type(value) in _JSON_TYPES and bool(decode_json(text) == value)

    def decode_result(self, record: types.Step, what: str) -> Any:
        """A worker that recorded no order knew no types either."""
        is_untyped = record.untyped or (record.sequence and not record.position and not record.settled_by)
        is_bypassed = self.is_behind_a_decorator and is_untyped
        return decode_json(record.result_json) if is_bypassed else self.decode(record.result_json, what)

    def encode(self, value: object, what: str) -> str:
        if self.adapter is None:
            return encode_json(value, what)
        try:
            plain = self.adapter.dump_python(value, mode="json", by_alias=False, round_trip=True, warnings=False)
        except Exception as error:
            encode_json(value, what)  # Its error names the field.
            raise InvalidRequest(f"{what} cannot be stored: {error}") from None
        text = encode_json(plain, what)
        check_no_secret(value, text, what)
        return text

    def decode(self, text: str, what: str) -> Any:
        if self.adapter is None:
            return decode_json(text)
        try:
            return self.adapter.validate_json(text or "null", by_alias=True, by_name=True)
        except Exception as error:
            if self.is_lenient:
                return decode_json(text)
            raise InvalidRequest(f"{what} does not fit its type: {_misfits(error)}") from None


_PLAIN = Codec()


def of_type(annotation: object) -> Codec:
    """For a type that the user has named, as in `returns=`."""
    if annotation is None or annotation is Any or annotation is object:
        return _PLAIN
    pydantic = import_pydantic(f"the type {annotation!r}")
    try:
        return _cached_codec(annotation) if _is_hashable(annotation) else Codec(pydantic.TypeAdapter(annotation))
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        raise InvalidRequest(f"{annotation!r} is no type that can be stored: {error.message[:200]}") from None


def of_result(fn: Callable[..., Any], returns: object = None) -> Codec:
    """A function's annotation counts only if it names something that JSON lacks, and that Pydantic can make."""
    if returns is not None:
        return of_type(returns)
    function = underlying(fn)
    annotation = fn if isinstance(fn, type) else getattr(function, "__annotations__", {}).get("return")
    if annotation is None:
        return _PLAIN
    try:
        annotation = _resolve(annotation, function)
        while typing.get_origin(annotation) in _AWAITABLES:
            annotation = typing.get_args(annotation)[-1]
        named = _named_classes(annotation, set())
        is_strict = any(map(is_converted, named))
        if not is_strict and not any(issubclass(cls, _CONTAINERS) for cls in named):
            return _PLAIN
        return Codec(of_type(annotation).adapter, not is_strict, _is_decorated(fn))
    except InvalidRequest:
        return _PLAIN


def of_parameter(fn: Callable[..., Any], parameter: inspect.Parameter) -> Codec:
    if parameter.annotation is inspect.Parameter.empty:
        return _PLAIN
    return of_type(_resolve(parameter.annotation, underlying(fn)))


def _is_decorated(fn: object) -> bool:
    return _is_decorated(fn.func) if isinstance(fn, functools.partial) else hasattr(fn, "__wrapped__")


def underlying(fn: Callable[..., Any]) -> Any:
    """The function beneath any partials, decorators and callable objects."""
    while True:
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif inspect.isroutine(fn) or isinstance(fn, type):
            if (inner := inspect.unwrap(fn)) is fn:
                return fn
            fn = inner
        else:
            return getattr(fn, "__wrapped__", None) or type(fn).__call__


@functools.lru_cache(maxsize=1024)
def _cached_codec(annotation: Any) -> Codec:
    return Codec(sys.modules["pydantic"].TypeAdapter(annotation))


def _is_hashable(annotation: object) -> bool:
    try:
        hash(annotation)
    except TypeError:
        return False
    return True


def _resolve(annotation: object, function: Any) -> Any:
    if isinstance(annotation, type):
        return annotation
    holder = SimpleNamespace(__annotations__={"value": annotation})
    try:
        enclosing = inspect.getclosurevars(function).nonlocals if getattr(function, "__closure__", None) else {}
        names = getattr(function, "__globals__", {})
        return typing.get_type_hints(holder, names, dict(enclosing), include_extras=True)["value"]
    except Exception as error:
        raise InvalidRequest(f"the annotation {annotation!r} cannot be resolved: {error}") from None


def _named_classes(annotation: Any, seen: set[int]) -> list[type]:
    origin = typing.get_origin(annotation) or annotation
    if id(annotation) in seen or origin is typing.Literal:
        return []
    seen.add(id(annotation))
    inner = list(typing.get_args(annotation))
    inner += [getattr(annotation, name) for name in _ALIASED if hasattr(annotation, name)]
    if hasattr(annotation, "__required_keys__"):  # It is a TypedDict.
        inner += annotation.__annotations__.values()
    own = [origin] if isinstance(origin, type) else []
    return own + [cls for part in inner for cls in _named_classes(part, seen)]


def _misfits(error: Exception) -> str:
    if not hasattr(error, "errors"):
        return f"{type(error).__name__}: {error}"
    misfits = [
        f"the field {'.'.join(map(str, one['loc']))!r}: {one['msg']}" if one["loc"] else one["msg"]
        for one in error.errors()
    ]
    return "; ".join(misfits[:_ERRORS_SHOWN]) + ("; and more" if len(misfits) > _ERRORS_SHOWN else "")
