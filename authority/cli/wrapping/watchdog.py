"""The parent of a wrapped command. It stops the command when its lease runs out, even if the wrapper is frozen or dead.

It runs as a script, in a session of its own, and imports no package so that it starts quickly. Its arguments are a
socket to the wrapper and the path of the SDK's clock module. Each line on the socket is a JSON object.

    from the wrapper   {"command", "environment", "start_by", "until", "grace_s", "linger_s"};
                       then {"until"} or {"signal"}
    to the wrapper     {"group"} or {"refusal"}, and at the end {"status", "was_stopped"}

The command's processes get SIGTERM at `until`, or when the wrapper is gone, and SIGKILL `grace_s` later. If the command
fails or is told to end, what it leaves running has `linger_s` to end too, and the lease is held meanwhile.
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
from collections.abc import Callable, Iterator

_LONGEST_SLEEP_S = 0.25  # A sleep does not count the time for which the host is suspended.
_FAMILY_POLL_S = 0.05
_PR_SET_PDEATHSIG = 1

_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2)


class Family:
    """The command's processes. Programs such as `timeout` leave its process group, and stay in the session.

    Only Linux shows a session's members. Elsewhere, the family is the process group.
    """

    def __init__(self, session: int, group: int) -> None:
        self._session = session  # Its leader is the watchdog.
        self._group = group

    def is_alive(self) -> bool:
        return bool(self._groups(with_descendants=True)) if sys.platform == "linux" else _signal_group(self._group, 0)

    def signal(self, number: int) -> None:
        for group in {self._group, *self._groups(with_descendants=False)}:
            _signal_group(group, number)

    def kill(self) -> None:
        """This also reaches what a member has started in a session of its own, such as a nested guard's command."""
        for group in {self._group, *self._groups(with_descendants=True)}:
            _signal_group(group, signal.SIGKILL)

    def _groups(self, with_descendants: bool) -> set[int]:
        processes = list(_living_processes())
        sessions = {self._session}
        while True:
            members = {pid for pid, _, _, session in processes if session in sessions}
            begun = {session for _, parent, _, session in processes if parent in members} - sessions
            if not (with_descendants and begun):
                return {group for pid, _, group, _ in processes if pid in members} - {self._session}
            sessions |= begun


def _living_processes() -> Iterator[tuple[int, int, int, int]]:
    """The id of each, with those of its parent, its process group and its session."""
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            state, parent, group, session = file.read().rpartition(b") ")[2].split()[:4]
            if state != b"Z":
                yield int(name), int(parent), int(group), int(session)


def _signal_group(group: int, number: int) -> bool:
    """False if no process of the group is left that we may signal."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


class Watchdog:
    def __init__(self, wrapper: socket.socket, now: Callable[[], float]) -> None:
        self._wrapper = wrapper
        self._now = now
        self._unread = b""
        self._is_wrapper_gone = False
        self._was_told_to_end = False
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
            lacks_interpreter = error.errno == errno.ENOENT  # The wrapper has found the file itself.
            self._report(refusal='the interpreter on its "#!" line is missing' if lacks_interpreter else error.strerror)
            return
        self._report(group=child.pid)
        family = Family(os.getpid(), child.pid)
        while child.poll() is None and self._is_lease_held(family):
            self._sleep(min(_LONGEST_SLEEP_S, self._until - self._now()))
        was_stopped = child.poll() is None
        must_leave_nothing = child.returncode != 0 or self._was_told_to_end
        if was_stopped or (must_leave_nothing and not self._ends_by_itself(family, order["linger_s"])):
            self._stop(family, order["grace_s"])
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

    def _is_lease_held(self, family: Family) -> bool:
        """It carries out the wrapper's orders first."""
        *lines, self._unread = self._unread.split(b"\n")
        for order in map(json.loads, lines):
            self._until = order.get("until", self._until)
            if "signal" in order:
                self._was_told_to_end |= order["signal"] in _ENDING
                family.signal(order["signal"])
        return not self._is_wrapper_gone and self._now() < self._until

    def _ends_by_itself(self, family: Family, linger_s: float) -> bool:
        linger_until = self._now() + linger_s
        while family.is_alive():
            if self._now() >= linger_until or not self._is_lease_held(family):
                return False
            self._sleep(_FAMILY_POLL_S)
        return True

    def _stop(self, family: Family, grace_s: float) -> None:
        kill_at = min(self._until, self._now()) + grace_s
        family.signal(signal.SIGTERM)
        family.signal(signal.SIGCONT)
        while family.is_alive() and self._now() < kill_at:
            self._sleep(min(_FAMILY_POLL_S, kill_at - self._now()))
        family.kill()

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
