"""A registered handler: its function, its version, and the types of its payload and its result."""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

from worker_sdk import _typed
from worker_sdk._code import Code, digest_of
from worker_sdk._threads import is_async
from worker_sdk._typed import Codec
from worker_sdk.errors import InvalidRequest

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)

_actions: weakref.WeakKeyDictionary[object, dict[str, None]] = weakref.WeakKeyDictionary()
"""By function: the actions that it is registered for, in any worker of this process."""


class Handler(Code):
    def __init__(self, fn: Callable[..., Any], version: str | None = None, strict: bool = False) -> None:
        plain = _typed.underlying(fn)
        # The source is read now: by the time of a replay, a deploy may have replaced the file.
        super().__init__(getattr(plain, "__module__", None), digest_of(plain) if version is None else version, strict)
        self.fn = fn
        self.is_async = is_async(fn)
        self.takes_payload = _payload_parameter(fn, follow_wrapped=False) is not None

    @functools.cached_property
    def payload_codec(self) -> Codec:
        """It is made on first use, since an annotation may name a class that is defined after the handler."""
        return payload_codec_of(self.fn, follow_wrapped=True)

    def lacked_its_payload(self, error: TypeError) -> bool:
        """Behind a decorator that passes on `*args`, a second parameter may be the payload, or the decorator's to fill.

        Only a call without the payload tells which.
        """
        parameter = _payload_parameter(self.fn, follow_wrapped=True)
        if parameter is None or f"missing 1 required positional argument: {parameter.name!r}" not in str(error):
            return False
        self.takes_payload = self.takes_payload or str(error).startswith(_typed.underlying(self.fn).__qualname__)
        return self.takes_payload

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


def payload_codec_of(fn: Callable[..., Any], follow_wrapped: bool = False) -> Codec:
    parameter = _payload_parameter(fn, follow_wrapped=False) or _payload_parameter(fn, follow_wrapped)
    return Codec() if parameter is None else _typed.of_parameter(fn, parameter)


def _identity(fn: Callable[..., Any]) -> object:
    """A bound method is made anew each time that it is named."""
    return getattr(fn, "__func__", fn)


def _payload_parameter(fn: Callable[..., Any], follow_wrapped: bool) -> inspect.Parameter | None:
    """The second parameter, unless it has a default."""
    try:
        second = list(inspect.signature(fn, follow_wrapped=follow_wrapped).parameters.values())[1:2]
    except (TypeError, ValueError):
        return None
    if second and second[0].kind in _POSITIONAL and second[0].default is inspect.Parameter.empty:
        return second[0]
    return None
