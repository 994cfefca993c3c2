"""The only module of the harness that reads a clock. The harness's own clock is never stepped."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any


def true_time_s() -> float:
    return time.time()


def elapsed_s() -> float:
    return time.monotonic()


def block(seconds: float) -> None:
    time.sleep(seconds)


async def until(probe: Callable[[], Any], what: str = "a condition", within_s: float = 30) -> Any:
    """Look until the probe gives something true, and return that."""
    deadline = elapsed_s() + within_s
    while True:
        seen = probe()
        if found := await seen if inspect.isawaitable(seen) else seen:
            return found
        if elapsed_s() > deadline:
            raise TimeoutError(f"waited {within_s:g} s for {what}")
        await asyncio.sleep(0.02)
