"""Keeps a number of worker processes running. It never imports the application, so nothing in that can stop it."""

import asyncio
import contextlib
import json
import logging
import os
import signal
import socket
from collections.abc import Coroutine, Sequence
from typing import Any

from authority.cli.supervised import CUT_SHORT, DRAIN, PULSE_S, Pulse
from worker_sdk.worker import Shutdown

log = logging.getLogger("clockfence.supervisor")

_PATIENCE_TTLS = 4  # The longest lease has lapsed by then, so killing the worker loses nothing more.
_LEAST_PATIENCE_S = 5.0
_EXIT_S = 5.0  # For a worker to hand its runs back and exit, once its drain is over.
_STEADY_S = 10.0  # A worker that dies younger is replaced only after a pause, which doubles.
_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 5.0


class Child:
    """One life of one worker process."""

    def __init__(self, process: asyncio.subprocess.Process, reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        self.process = process
        self.pulse: Pulse | None = None  # None until it has imported the application, however long that takes.
        self.was_healthy = False
        self._writer = writer
        self._silent_s = 0.0
        self._listening = asyncio.create_task(self._listen(reader))

    @classmethod
    async def start(cls, command: Sequence[str], environment: dict[str, str], has_own_group: bool) -> "Child":
        """In a process group of its own, a terminal's Ctrl-C does not reach the commands that its effects run."""
        ours, theirs = socket.socketpair()
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *command,
                f"--supervisor-fd={theirs.fileno()}",
                pass_fds=[theirs.fileno()],
                env=environment,
                process_group=0 if has_own_group else None,
            )
        return cls(process, *await asyncio.open_connection(sock=ours))

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(OSError):
            async for line in reader:
                self.pulse = Pulse(*json.loads(line))
                self.was_healthy |= self.pulse.is_healthy
                self._silent_s = 0

    async def watch(self, dismissed: asyncio.Event) -> str | None:
        """Wait until it needs replacing, and say why. None if it is dismissed first."""
        while self.process.returncode is None and not dismissed.is_set():
            await _wait(PULSE_S, self.process.wait(), dismissed.wait())
            if self.pulse is None:
                continue
            self._silent_s += PULSE_S  # Counting wake-ups keeps a pause of the supervisor from being blamed on it.
            if self._silent_s > max(_PATIENCE_TTLS * self.pulse.lease_ttl_s, _LEAST_PATIENCE_S):
                self._signal(signal.SIGKILL)
                return f"has not answered for {self._silent_s:g} s"
            if self.pulse.is_stuck:
                return "has lost all its slots to hung threads"
        if dismissed.is_set():
            return None
        await asyncio.wait([self._listening], timeout=PULSE_S)  # For its last pulse.
        status = self.process.returncode or 0
        return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"

    async def stop(self, cut_short: asyncio.Event) -> None:
        if self.pulse is None:
            self._signal(signal.SIGTERM)
        self._order(DRAIN)
        await _wait(self.pulse.drain_timeout_s if self.pulse else 0, self.process.wait(), cut_short.wait())
        self._order(CUT_SHORT)
        await _wait(_EXIT_S, self.process.wait())
        if self.process.returncode is None:
            log.warning("worker process %d did not exit, and is killed", self.process.pid)
            self._signal(signal.SIGKILL)
            await self.process.wait()
        if self.process.returncode:  # A dead worker's children would go on with work that has no lease.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self._listening.cancel()
        self._writer.close()

    def _order(self, order: bytes) -> None:
        if self.process.returncode is None and not self._writer.is_closing():
            self._writer.write(order)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self.process.returncode is None:
                os.kill(self.process.pid, number)


class Supervisor:
    def __init__(self, command: Sequence[str], processes: int, reload: bool) -> None:
        self._command = command
        self._processes = processes
        self._reload = reload
        # Python would take a file's bytecode for current after an edit of the same size within the same second.
        self._environment = dict(os.environ) | ({"PYTHONDONTWRITEBYTECODE": "1"} if reload else {})
        self._shutdown = Shutdown()
        self._dismissed = asyncio.Event()  # For the workers that run the present code.
        self._children: set[Child] = set()
        self._has_worked = False
        self._status = 0
        self._group = asyncio.TaskGroup()

    async def run(self) -> int:
        """Until SIGTERM or SIGINT, and then until all have drained. Returns the exit status."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._shutdown.signalled)
        async with self._group:
            if self._reload:
                self._group.create_task(self._watch_files())
            self._start_all()
            await self._shutdown.drain.wait()
            self._dismissed.set()
        return self._status

    def _start_all(self) -> None:
        self._dismissed.set()
        self._dismissed = asyncio.Event()
        for _ in range(self._processes):
            self._group.create_task(self._keep_one(self._dismissed))

    async def _watch_files(self) -> None:
        from watchfiles import PythonFilter, awatch

        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        stop = self._shutdown.drain
        async for changes in awatch(".", watch_filter=PythonFilter(), stop_event=stop, ignore_permission_denied=True):
            if not stop.is_set():
                log.info("restarting, because %s changed", min(path for _, path in changes))
                self._start_all()

    async def _keep_one(self, dismissed: asyncio.Event) -> None:
        loop = asyncio.get_running_loop()
        pause_s = 0.0
        while not dismissed.is_set():
            # A debugger can read the terminal only from the foreground group.
            child = await Child.start(self._command, self._environment, has_own_group=not self._reload)
            started_at = loop.time()
            log.info("started worker process %d", child.process.pid)
            self._children.add(child)
            why = await child.watch(dismissed)
            self._has_worked |= any(one.was_healthy for one in self._children)
            self._children.remove(child)
            self._group.create_task(child.stop(self._shutdown.cut_short))
            if why is None or self._shutdown.drain.is_set():
                return
            if self._cannot_start(child):
                self._give_up(child, why)
                return
            log.warning("worker process %d %s, and is replaced", child.process.pid, why)
            is_steady = loop.time() - started_at > _STEADY_S
            pause_s = 0 if is_steady else min(2 * pause_s or _FIRST_PAUSE_S, _LONGEST_PAUSE_S)
            await _wait(pause_s, dismissed.wait())

    def _cannot_start(self, child: Child) -> bool:
        """Once a worker has served, a failed start may be passing, such as one in the middle of a deploy."""
        has_failed_to_start = (child.process.returncode or 0) >= 0 and (child.pulse is None or child.pulse.is_refused)
        return has_failed_to_start and (self._reload or not self._has_worked)

    def _give_up(self, child: Child, why: str) -> None:
        if self._reload:
            log.error("the worker could not start: it %s. Waiting for a file to change", why)
        else:
            log.error("the worker could not start: it %s", why)
            self._status = child.process.returncode or 1
            self._shutdown.drain.set()


async def _wait(timeout_s: float, *events: Coroutine[Any, Any, object]) -> None:
    """For the first of the events, or for the timeout."""
    tasks = [asyncio.create_task(event) for event in events]
    try:
        await asyncio.wait(tasks, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
