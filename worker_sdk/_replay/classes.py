"""Finds the class that a record names, among those that the process already has. Nothing is ever imported."""

import sys
from collections.abc import Iterator
from typing import Any, TypeVar

from worker_sdk.errors import NotPerformed

T = TypeVar("T")

ANY_MODULE = "*"
"""For a refusal of which only the class's bare name is known."""
_HANDLERS_MODULE = ""  # That module has another name when it is run as a script.


def name_of(cls: type, handler_module: str) -> list[str]:
    return [_HANDLERS_MODULE if cls.__module__ == handler_module else cls.__module__, cls.__qualname__]


def matching(root: type[T], module: str, name: str, handler_module: str) -> list[type[T]]:
    """A class that is defined inside a function may exist many times over."""
    if module == ANY_MODULE:
        return [cls for cls in _subclasses(root) if cls.__name__ == name and issubclass(cls, NotPerformed)]
    namesakes = [cls for cls in _subclasses(root) if cls.__qualname__ == name]
    in_place = [cls for cls in namesakes if cls.__module__ == (module or handler_module)]
    # `dataclass(slots=True)` and a reload both leave an earlier class of the same name behind.
    current = [cls for cls in in_place if getattr(sys.modules.get(cls.__module__), "__dict__", {}).get(name) is cls]
    return (
        current or in_place or [cls for cls in namesakes if _could_have_moved(module, cls.__module__, handler_module)]
    )


def find_error(names: list[list[str]], handler_module: str) -> type[BaseException]:
    """`names` is a class and its bases. If that class is not loaded, a namesake is made from the bases that are."""
    module, name = names[0]
    found = matching(BaseException, module, name, handler_module)
    if len(found) == 1:
        return found[0]
    bases = found or [cls for home, base in names[1:] for cls in matching(BaseException, home, base, handler_module)]
    narrowest = [cls for cls in bases if not any(other is not cls and issubclass(other, cls) for other in bases)]
    return derive(name, list(dict.fromkeys(narrowest)), {"__module__": module or handler_module})


def derive(name: str, bases: list[type[BaseException]], members: dict[str, Any]) -> type[BaseException]:
    return type(name.rpartition(".")[2], tuple(bases), members | {"__qualname__": name, "_is_derived": True})


def _could_have_moved(source: str, target: str, handler_module: str) -> bool:
    """A deploy may move a class within its package, or into or out of the handler's module."""
    is_same_package = source.partition(".")[0] == target.partition(".")[0]
    return target != "builtins" and (source == _HANDLERS_MODULE or target == handler_module or is_same_package)


def _subclasses(root: type[T]) -> Iterator[type[T]]:
    seen, unvisited = {root}, [root]
    while unvisited:
        yield (cls := unvisited.pop())
        for subclass in type.__subclasses__(cls):
            if subclass not in seen and "_is_derived" not in vars(subclass):
                seen.add(subclass)
                unvisited.append(subclass)
