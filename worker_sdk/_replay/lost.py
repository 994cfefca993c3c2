"""The placeholder for a value that is not to be had."""

from collections.abc import Callable
from typing import Any, NoReturn

_CONVERSIONS = ("bool", "str", "bytes", "format", "hash", "int", "float", "complex", "index", "round", "fspath")
_ACCESSES = ("len", "iter", "aiter", "reversed", "contains", "getitem", "setitem", "delitem", "setattr", "delattr")
_OTHERS = ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", "call", "enter", "exit")
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow", "and", "or", "xor")
_USES = (*_CONVERSIONS, *_ACCESSES, *_OTHERS, *_OPERATORS, *(f"r{operator}" for operator in _OPERATORS))


class Lost:
    """Any use calls `refuse`, which raises. Only `repr`, `is` and the attributes in `known` work."""

    __slots__ = ("_state",)

    def __init__(self, what: str, refuse: Callable[[], NoReturn], known: dict[str, Any] | None = None) -> None:
        object.__setattr__(self, "_state", (what, refuse, known or {}))

    def __getattribute__(self, name: str) -> Any:
        """`isinstance` comes here too, for `__class__`."""
        _, refuse, known = _state(self)
        if name in known:
            return known[name]
        if name.startswith("__") and name not in ("__class__", "__dict__"):
            raise AttributeError(name)  # Python itself probes for such names.
        return refuse()

    def __repr__(self) -> str:
        return f"<lost: {_state(self)[0]}>"


def _state(lost: Lost) -> Any:
    return object.__getattribute__(lost, "_state")


def _refuse(lost: Lost, *args: object, **kwargs: object) -> None:
    _state(lost)[1]()


for _use in _USES:
    setattr(Lost, f"__{_use}__", _refuse)
