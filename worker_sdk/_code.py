"""What replay knows of the code that makes durable calls: a handler, or a guard's block."""

import contextlib
import functools
import inspect
import linecache
from hashlib import sha256
from types import CodeType, FrameType, FunctionType

from worker_sdk.errors import InvalidRequest


class Code:
    def __init__(self, module: str | None, version: str, strict: bool) -> None:
        if not (isinstance(version, str) and 0 < len(version) <= 64 and version.isprintable()):
            raise InvalidRequest(f"version must be text of 1 to 64 characters, not {version!r}")
        self.module = module or "?"
        self.version = version
        self.strict = bool(strict)


def code_at(frame: FrameType, version: str | None, strict: bool) -> Code:
    """The code of a guard that is made in this frame."""
    chosen = _digest_of_block(frame.f_code, frame.f_code.co_filename) if version is None else version
    return Code(frame.f_globals.get("__name__"), chosen, strict)


@functools.lru_cache(maxsize=1024)
def _digest_of_block(code: CodeType, filename: str) -> str:
    """A deploy may have replaced the file since it was imported, so the code that is running counts too."""
    return _hash("".join(linecache.getlines(filename)) + _listing(code))


def _hash(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:16]


def digest_of(fn: object) -> str:
    """A decorator without `functools.wraps` hides the handler in its closure, so the functions there count too."""
    functions = [fn]
    for function in functions:
        for cell in getattr(function, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # The cell is empty.
                if type(held := cell.cell_contents) is FunctionType and held not in functions:
                    functions.append(held)
    return _hash("\0".join(map(_source, functions)))


def _source(fn: object) -> str:
    """The function's module, and its place there. Without a source file, its compiled code."""
    code = getattr(fn, "__code__", None)
    module = inspect.getmodule(fn)
    with contextlib.suppress(OSError, TypeError):
        if module is not None and code is None:
            return inspect.getsource(module)
        if module is not None and code is not None and code.co_filename == getattr(module, "__file__", None):
            return f"{inspect.getsource(module)}{code.co_qualname}:{code.co_firstlineno}"
    return "" if code is None else _listing(code)


def _listing(code: CodeType) -> str:
    constants = [_listing(one) if isinstance(one, CodeType) else _constant(one) for one in code.co_consts]
    return repr((code.co_code, code.co_names, constants))


def _constant(value: object) -> str:
    """A set's order differs from process to process."""
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)
