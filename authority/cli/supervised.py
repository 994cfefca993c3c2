"""A worker's side of the socket to its supervisor.

The worker sends a pulse from its event loop, as a line of JSON. The supervisor sends single bytes, since a signal
could arrive twice: once from it, and once from a terminal or a service manager that signals the whole group.
"""

import asyncio
import contextlib
import json
import socket
from collections.abc import Callable
from typing import NamedTuple

from worker_sdk import Worker
from worker_sdk.errors import ClockfenceError
from worker_sdk.worker import Shutdown

DRAIN = b"d"
CUT_SHORT = b"c"
PULSE_S = 0.5


class Pulse(NamedTuple):
    lease_ttl_s: float
    drain_timeout_s: float
    is_healthy: bool
    is_stuck: bool  # Hung threads have taken every slot.
    is_refused: bool = False  # It is exiting with an error that the authority or its own settings gave it.


def work(load: Callable[[], Worker], descriptor: int) -> None:
    line = socket.socket(fileno=descriptor)
    line.set_inheritable(False)
    asyncio.run(_work(load(), line))


async def _work(worker: Worker, line: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=line)
    shutdown = Shutdown()

    def send_pulse(is_refused: bool = False) -> None:
        is_stuck = worker._running is not None and worker._running[0].is_stuck
        pulse = Pulse(worker.lease_ttl, worker._drain_s, worker.healthy, is_stuck, is_refused)
        if not writer.is_closing():
            writer.write(json.dumps(pulse).encode() + b"\n")

    async def keep_pulsing() -> None:
        # Pulses are quicker at first, because the supervisor gives up on failed starts until one worker has served.
        while not worker.healthy:
            send_pulse()
            await asyncio.sleep(PULSE_S / 10)
        while True:
            send_pulse()
            await asyncio.sleep(PULSE_S)

    async def obey() -> None:
        with contextlib.suppress(OSError):
            while order := await reader.read(1):
                shutdown.drain.set()
                if order == CUT_SHORT:
                    shutdown.cut_short.set()
        shutdown.drain.set()  # The supervisor is gone.

    helpers = [asyncio.create_task(keep_pulsing()), asyncio.create_task(obey())]
    try:
        await worker._run(shutdown)
    except ClockfenceError:
        send_pulse(is_refused=True)
        raise
    finally:
        for helper in helpers:
            helper.cancel()
        writer.close()
