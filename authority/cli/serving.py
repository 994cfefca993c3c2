"""Runs an authority in a process of its own, whose log, signals and garbage collector it may therefore take."""

import asyncio
import signal

from authority.assembly.running import assemble
from authority.assembly.settings import Settings
from authority.node import collector
from authority.ops import logs


async def serve(settings: Settings) -> None:
    logs.configure(settings.log_format == "json", settings.log_level)
    async with assemble(settings) as authority:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, authority.node.stop)
        pacing = asyncio.create_task(collector.pace(authority.node.in_memory))
        try:
            await authority.run()
        finally:
            pacing.cancel()
