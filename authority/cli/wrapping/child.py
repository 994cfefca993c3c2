"""A user's command, as the wrapper sees it: through the watchdog that is its parent."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from authority.cli.wrapping import watchdog
from worker_sdk import InvalidRequest, NotPerformed, _clock

_GRACE = 0.15  # Of the TTL. The holder gives up at 0.8 of it, so the command is dead before another can start.
_LOOK_EVERY_S = 0.05
_SIGNAL_EXIT = 128


class Tenure(NamedTuple):
    """For how long the command may run. The times are on the SDK's monotonic clock."""

    ttl_s: float
    until: Callable[[], float]  # It moves on with each renewal, and is in the past once the lease is lost.
    start_by: float = _clock.NEVER


class Child:
    """Enter it before anything is claimed. A signal that comes before the command has started cancels the task."""

    def __init__(self, arguments: list[str]) -> None:
        if shutil.which(arguments[0]) is None:
            raise InvalidRequest(f"the command {arguments[0]!r} is not found, or is not executable")
        self._arguments = arguments
        self._is_ordered = False
        self.status: int | None = None
        """As a shell gives it. None unless the command has run."""
        self.was_stopped = False
        """True if it was ended because its lease was lost."""
        self.interruption: int | None = None
        """The exit status for a signal that came before the command was started."""

    @property
    def ending(self) -> str:
        if self.was_stopped:
            return "the command was stopped because its lease was lost"
        return f"the command exited with status {self.status}"

    async def __aenter__(self) -> Self:
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.set_inheritable(True)
            script = [sys.executable, "-I", "-S", watchdog.__file__, str(theirs.fileno()), _clock.__file__]
            # The command gets every descriptor that we were given, as it would from a shell.
            self._watchdog = subprocess.Popen(script, close_fds=False, start_new_session=True)  # noqa: ASYNC220
        self._reader, self._writer = await asyncio.open_connection(sock=ours)
        task = asyncio.current_task()
        assert task is not None
        for number in watchdog.PASSED_ON:
            if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number, task)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._writer.close()
        if not self._is_ordered:
            self._watchdog.kill()
        with contextlib.suppress(OSError):
            await self._writer.wait_closed()
        self._watchdog.wait()

    def _on_signal(self, number: int, task: asyncio.Task[Any]) -> None:
        if self._is_ordered:
            self._send(signal=number)
        elif self.interruption is None:
            self.interruption = _SIGNAL_EXIT + number
            task.cancel()

    async def run(self, variables: Mapping[str, str], tenure: Tenure) -> int:
        """Returns the command's status. Raises NotPerformed if it was not started."""
        if self.interruption is not None:
            raise NotPerformed("the command was not started: a signal came first")
        self._is_ordered = True
        until = tenure.until()
        self._send(
            command=self._arguments,
            environment=_inherited_environment() | dict(variables),
            start_by=min(until, tenure.start_by),
            until=until,
            grace_s=tenure.ttl_s * _GRACE,
            linger_s=tenure.ttl_s,
        )
        following = asyncio.create_task(self._follow(tenure, until))
        try:
            start = await self._receive()
            if "refusal" in start:
                raise NotPerformed(f"the command was not started: {start['refusal']}")
            end = await self._receive()
        finally:
            following.cancel()
        if not end and start:
            watchdog.Family(self._watchdog.pid, start["group"]).kill()  # The watchdog has been killed.
        status: int = end.get("status", -signal.SIGKILL)
        self.was_stopped = end.get("was_stopped", False)
        if self.was_stopped and status == 0:
            status = -signal.SIGTERM  # It ended tidily, but before its work was done.
        self.status = status if status >= 0 else _SIGNAL_EXIT - status
        return self.status

    async def _follow(self, tenure: Tenure, told: float) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            if (until := tenure.until()) != told:
                # A lease that was lost early still leaves the command its time to tidy up.
                self._send(until=max(until, min(told, _clock.now())))
                told = until

    def _send(self, **order: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps(order).encode() + b"\n")

    async def _receive(self) -> dict[str, Any]:
        """Empty if the watchdog is gone."""
        line = b""
        with contextlib.suppress(OSError):
            line = await self._reader.readline()
        return json.loads(line) if line else {}


def _inherited_environment() -> dict[str, str]:
    """Python and our own start-up add to `os.environ`: under cron, LC_CTYPE. Only Linux keeps the original."""
    if sys.platform != "linux":
        return dict(os.environ)
    pairs = (os.fsdecode(entry).partition("=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
    return {name: value for name, equals, value in pairs if name and equals}
