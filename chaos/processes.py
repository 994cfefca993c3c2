"""Child processes that can be frozen, killed, and given a wall clock of their own."""

import atexit
import os
import random
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from worker_sdk import ClockfenceError

INSTALL_EXTRA = "install Clockfence with its `chaos` extra"
_PORTS_RESERVED = 200
_reservations: list[socket.socket] = []


class MissingTool(ClockfenceError):
    pass


def free_port() -> int:
    """Below the ephemeral range, so that it is still free when its server restarts."""
    while True:
        port = random.SystemRandom().randrange(11_000, 32_000)
        # Holding its UDP twin keeps other harnesses on this machine from choosing it.
        twin = socket.socket(type=socket.SOCK_DGRAM)
        try:
            twin.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            twin.close()
        else:
            _reservations.append(twin)
            _release_ports(keep=_PORTS_RESERVED)
            return port


@atexit.register
def _release_ports(keep: int = 0) -> None:
    while len(_reservations) > keep:
        _reservations.pop(0).close()


def faketime_library() -> Path:
    spec = find_spec("libfaketime")
    library = (
        Path(spec.origin).with_name("vendor") / "libfaketime/src/libfaketime.so.1" if spec and spec.origin else None
    )
    if library is None or not library.exists():
        raise MissingTool(f"stepping a process's clock needs libfaketime, on Linux: {INSTALL_EXTRA}")
    return library


class Process:
    def __init__(
        self,
        name: str,
        argv: Sequence[str],
        folder: Path,
        env: Mapping[str, str] | None = None,
        own_clock: bool = False,
        clock_offset_s: float = 0,
        user: str | None = None,
    ) -> None:
        self._user = user
        self.name = name
        self.argv = list(argv)
        self.log = folder / f"{name}.log"
        self._clock_file = folder / f"{name}.clock" if own_clock else None
        # The caller's settings must not leak into a server that was meant to be private.
        self._env = {key: value for key, value in os.environ.items() if not key.startswith(("CLOCKFENCE_", "ETCD_"))}
        self._env |= env or {}
        if self._clock_file is not None:
            self.step_clock(clock_offset_s)
            self._env |= {
                "LD_PRELOAD": str(faketime_library()),
                "FAKETIME_TIMESTAMP_FILE": str(self._clock_file),
                "FAKETIME_NO_CACHE": "1",
                "FAKETIME_DISABLE_SHM": "1",
                "DONT_FAKE_MONOTONIC": "1",
                "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            }
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.argv, env=self._env, user=self._user, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    @property
    def has_own_clock(self) -> bool:
        return self._clock_file is not None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def check_alive(self) -> None:
        if self.exit_code is not None:
            raise ClockfenceError(f"{self.name} exited with {self.exit_code}: {self.output().strip()[-1000:]}")

    def step_clock(self, offset_s: float) -> None:
        """Put this process's wall clock at an offset from true time. The machine's is not touched."""
        assert self._clock_file is not None, "start the process with own_clock=True"
        staged = self._clock_file.with_suffix(".next")
        staged.write_text(f"{offset_s:+.6f}\n")
        staged.replace(self._clock_file)

    def freeze(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def is_frozen(self) -> bool:
        if not hasattr(os, "waitid"):  # macOS, before Python 3.13.
            return b"T" in subprocess.run(["ps", "-o", "stat=", "-p", str(self.pid)], capture_output=True).stdout
        return os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None

    def thaw(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def terminate(self) -> None:
        self._child.terminate()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()
