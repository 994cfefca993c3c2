"""The tries of one step's function."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import Any

from worker_sdk import tracing
from worker_sdk._attempt import Attempt
from worker_sdk._finish import is_final, longest_retry_after_us
from worker_sdk._replay.failures import drop_tracebacks, leaves
from worker_sdk._threads import invoke
from worker_sdk.context import Inside
from worker_sdk.wire import types_pb2 as types

_LONGEST_DOUBLING = 62


async def try_step(
    attempt: Attempt,
    name: str,
    fn: Callable[[], Any],
    retry: types.Retry | None,
    timeout_us: int | None,
    inside: Callable[[], Inside],
) -> Any:
    """Without `retry` there is one try, and a failure is left to the run's own attempts."""
    tries = 0
    while True:
        tries += 1
        try:
            with inside(), tracing.stepping("step", name):
                # A handler's thread could not be told of a timeout while it ran the function itself.
                on_thread = attempt.on_thread(f"the step {name!r}", may_borrow=timeout_us is None)
                call = invoke(fn, on_thread=on_thread)
                return await (call if timeout_us is None else _within(timeout_us, name, call))
        except Exception as error:
            members = list(leaves(error))
            if retry is None or tries >= retry.max_attempts or any(map(is_final, members)):
                raise
        ceiling_us = min(retry.max_delay_us, retry.base_delay_us << min(tries - 1, _LONGEST_DOUBLING))
        drop_tracebacks(members)
        await _pause(attempt, max(random.uniform(0, ceiling_us), longest_retry_after_us(members)) / 1e6)


async def _within(timeout_us: int, name: str, call: Awaitable[Any]) -> Any:
    loop = asyncio.get_running_loop()
    limit_s = timeout_us / 1e6
    deadline = loop.time() + limit_s

    def expire() -> None:
        """If this is late, the loop was blocked. The step gets that time back, since it may have ended meanwhile."""
        now = loop.time()
        timeout.reschedule(now + min(max(now - deadline, 0), limit_s))

    try:
        async with asyncio.timeout(None) as timeout:
            timer = loop.call_at(deadline, expire)
            try:
                return await call
            finally:
                timer.cancel()
    except TimeoutError:
        if not timeout.expired():
            raise
        raise TimeoutError(f"the step {name!r} took longer than {limit_s:g} s") from None


async def _pause(attempt: Attempt, seconds: float) -> None:
    """A draining worker does not sit out a backoff."""
    try:
        async with asyncio.timeout(attempt.link.connection.backoff_s(seconds)):
            await attempt.until(lambda: attempt.draining)
    except TimeoutError:
        return
    attempt.hand_back()
    attempt.check()
