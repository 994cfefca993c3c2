"""A registered handler: its function, its version, and the types of its payload and its result."""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable
from hashlib import sha256
from types import CodeType
from typing import Any

from worker_sdk import _typed
from worker_sdk._threads import is_async
from worker_sdk._typed import Codec
from worker_sdk.errors import InvalidRequest

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)

_actions: weakref.WeakKeyDictionary[object, dict[str, None]] = weakref.WeakKeyDictionary()
"""By function: the actions that it is registered for, in any worker of this process."""


class Handler:
    def __init__(self, fn: Callable[..., Any], version: str | None = None, strict: bool = False) -> None:
        if version is not None and not (isinstance(version, str) and 0 < len(version) <= 64 and version.isprintable()):
            raise InvalidRequest(f"version must be text of 1 to 64 characters, not {version!r}")
        self.fn = fn
        self.is_async = is_async(fn)
        self.strict = bool(strict)
        self.module: str = getattr(_typed.underlying(fn), "__module__", None) or "?"
        # The source is read now: by the time of a replay, a deploy may have replaced the file.
        self.version = version or _digest(_typed.underlying(fn))
        self.takes_payload = _payload_parameter(fn) is not None

    @functools.cached_property
    def payload_codec(self) -> Codec:
        """It is made on first use, since an annotation may name a class that is defined after the handler."""
        return payload_codec_of(self.fn)

    @functools.cached_property
    def result_codec(self) -> Codec:
        return _typed.of_result(self.fn)


def register(action: str, fn: Callable[..., Any]) -> None:
    """Remember the action for which the function may stand in `client.enqueue`."""
    with contextlib.suppress(TypeError):  # Some callables take no weak reference.
        _actions.setdefault(_identity(fn), {})[action] = None


def action_of(fn: Callable[..., Any]) -> str:
    actions = {}
    with contextlib.suppress(TypeError):
        actions = _actions.get(_identity(fn), {})
    if len(actions) != 1:
        problem = f"handles the actions {', '.join(map(repr, actions))}" if actions else "is not a registered handler"
        raise InvalidRequest(f"{getattr(fn, '__name__', fn)!r:.80} {problem}. Give the action's name instead")
    return next(iter(actions))


def payload_codec_of(fn: Callable[..., Any]) -> Codec:
    parameter = _payload_parameter(fn)
    return Codec() if parameter is None else _typed.of_parameter(fn, parameter)


def _identity(fn: Callable[..., Any]) -> object:
    """A bound method is made anew each time that it is named."""
    return getattr(fn, "__func__", fn)


def _payload_parameter(fn: Callable[..., Any]) -> inspect.Parameter | None:
    """The second parameter, unless it has a default. A decorator that supplies it hides it."""
    try:
        parameters = list(inspect.signature(fn, follow_wrapped=False).parameters.values())
        inner = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        return None
    passes_on = any(parameter.kind is inspect.Parameter.VAR_POSITIONAL for parameter in parameters[:2])
    second = (inner if passes_on else parameters)[1:2]
    if second and second[0].kind in _POSITIONAL and second[0].default is inspect.Parameter.empty:
        return second[0]
    return None


def _digest(fn: object) -> str:
    """Of the function's module, and of its place there. Without a source file, of its compiled code."""
    code = getattr(fn, "__code__", None)
    try:
        module = inspect.getmodule(fn)
        is_its_file = code is None or code.co_filename == getattr(module, "__file__", None)
        source = inspect.getsource(module) if module is not None and is_its_file else ""
    except (OSError, TypeError):
        source = ""
    place = "" if code is None else f"{code.co_qualname}:{code.co_firstlineno}" if source else _listing(code)
    return sha256(f"{source}\0{place}".encode(errors="replace")).hexdigest()[:16]


def _listing(code: CodeType) -> str:
    constants = [_listing(one) if isinstance(one, CodeType) else _constant(one) for one in code.co_consts]
    return repr((code.co_code, code.co_names, constants))


def _constant(value: object) -> str:
    """A set's order differs from process to process."""
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)
