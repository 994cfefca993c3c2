"""Finds what MODULE:NAME names, looking in the current folder first."""

import importlib
import os
import sys
import traceback
from typing import TypeVar

from worker_sdk.errors import ClockfenceError, InvalidRequest
from worker_sdk.worker import Worker

T = TypeVar("T")


def load_worker(target: str) -> Worker:
    return load(target, Worker)


def load(target: str, kind: type[T]) -> T:
    module_name, _, name = target.partition(":")
    module_name = module_name.removesuffix(".py").replace("/", ".").lstrip(".")
    if not module_name or not name:
        raise InvalidRequest(f"{target!r} is not MODULE:NAME, such as app:worker")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise ClockfenceError(f"cannot import {module_name}: {type(error).__name__}: {error}{where}") from None
    found = getattr(module, name, None)
    if not isinstance(found, kind):
        others = [key for key, value in vars(module).items() if isinstance(value, kind)]
        raise InvalidRequest(
            f"{target} is not a {kind.__name__}" + (f"; try {module_name}:{others[0]}" if others else "")
        )
    return found
