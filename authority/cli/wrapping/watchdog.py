"""The parent of a wrapped command. It stops the command when its lease runs out, even if the wrapper is frozen or dead.

It runs as a script, in a session of its own, and imports no package so that it starts quickly. Its arguments are a
socket to the wrapper and the path of the SDK's clock module. Each line on the socket is a JSON object.

    from the wrapper   {"command", "environment", "start_by", "until", "grace_s"}, and then {"until"} or {"signal"}
    to the wrapper     {"group"} or {"refusal"}, and at the end {"status", "was_stopped"}

The command's process group gets SIGTERM at `until`, or when the wrapper is gone, and SIGKILL `grace_s` later.
"""

import contextlib
import ctypes
import errno
import importlib.util
import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable

_LONGEST_SLEEP_S = 0.25  # A sleep does not count the time for which the host is suspended.
_GROUP_POLL_S = 0.01
_PR_SET_PDEATHSIG = 1

PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


class Watchdog:
    def __init__(self, wrapper: socket.socket, now: Callable[[], float]) -> None:
        self._wrapper = wrapper
        self._now = now
        self._unread = b""
        self._is_wrapper_gone = False
        self._until = 0.0
        self._wakeups, self._waker = socket.socketpair()

    def run(self) -> None:
        self._survive_signals()
        while b"\n" not in self._unread:
            if not self._receive():
                return
        first, _, self._unread = self._unread.partition(b"\n")
        order = json.loads(first)
        self._until = order["until"]
        try:
            child = self._start(order["command"], order["environment"], order["start_by"])
        except OSError as error:
            self._report(refusal=error.strerror)
            return
        self._report(group=child.pid)
        while child.poll() is None and self._is_lease_held(child.pid):
            self._sleep(min(_LONGEST_SLEEP_S, self._until - self._now()))
        was_stopped = child.poll() is None
        if was_stopped:
            self._stop(child, kill_at=min(self._until, self._now()) + order["grace_s"])
        self._report(status=child.wait(), was_stopped=was_stopped)

    def _survive_signals(self) -> None:
        """A service manager signals every process of a job. A handler, unlike SIG_IGN, is not passed on by exec."""
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno())
        for number in PASSED_ON:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def _start(self, command: list[str], environment: dict[str, str], start_by: float) -> subprocess.Popen[bytes]:
        if self._now() >= start_by:
            raise OSError(errno.ETIME, "its lease or its freshness ran out first")
        try:
            return subprocess.Popen(command, env=environment, close_fds=False, process_group=0, preexec_fn=_die_with_us)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        # It is a script without a "#!" line. A shell runs such a script itself, and crontabs rely on that.
        return self._start(["/bin/sh", "-c", '"$@"', "sh", *command], environment, start_by)

    def _is_lease_held(self, group: int) -> bool:
        *lines, self._unread = self._unread.split(b"\n")
        for order in map(json.loads, lines):
            self._until = order.get("until", self._until)
            if "signal" in order:
                signal_group(group, order["signal"])
        return not self._is_wrapper_gone and self._now() < self._until

    def _stop(self, child: subprocess.Popen[bytes], kill_at: float) -> None:
        signal_group(child.pid, signal.SIGTERM)
        signal_group(child.pid, signal.SIGCONT)
        while (child.poll() is None or signal_group(child.pid, 0)) and self._now() < kill_at:
            self._sleep(_GROUP_POLL_S)
        signal_group(child.pid, signal.SIGKILL)

    def _sleep(self, seconds: float) -> None:
        watched = [self._wakeups] if self._is_wrapper_gone else [self._wakeups, self._wrapper]
        ready, _, _ = select.select(watched, [], [], max(0, seconds))
        if self._wakeups in ready:
            self._wakeups.recv(4096)
        if self._wrapper in ready:
            self._is_wrapper_gone = not self._receive()

    def _receive(self) -> bool:
        data = b""
        with contextlib.suppress(OSError):
            data = self._wrapper.recv(65536)
        self._unread += data
        return bool(data)

    def _report(self, **facts: object) -> None:
        with contextlib.suppress(OSError):
            self._wrapper.sendall(json.dumps(facts).encode() + b"\n")


def signal_group(group: int, number: int) -> bool:
    """False if no process of the group is left that we may signal."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _die_with_us() -> None:
    """For when the wrapper and the watchdog are killed together. Only Linux has this, and only for the one process."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _load_clock(path: str) -> Callable[[], float]:
    """The wrapper's deadlines are on that module's clock, which is the same in every process of a host."""
    spec = importlib.util.spec_from_file_location("clock", path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    now: Callable[[], float] = module.now
    return now


if __name__ == "__main__":
    line = socket.socket(fileno=int(sys.argv[1]))
    line.set_inheritable(False)
    Watchdog(line, _load_clock(sys.argv[2])).run()
