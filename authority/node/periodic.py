"""Periodic work keeps to one beat, because an idle node's CPU goes mostly on waking up."""

import asyncio


def until_next_s(period_s: float) -> float:
    return period_s - asyncio.get_running_loop().time() % period_s


async def rest(period_s: float) -> None:
    """For at most this long."""
    await asyncio.sleep(until_next_s(period_s))
