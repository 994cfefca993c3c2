"""Authorities with their default settings, on three NTP servers, and what the kernel says that they use."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Self

from chaos.etcd import Etcd
from chaos.ntp_server import NtpServer
from chaos.processes import Process, free_port


class Authority(Process):
    address: str
    http: str

    def cpu_s(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def memory_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    def longest_stall_s(self) -> float:
        """Of its event loop, since this was last asked. It must have been started with `probed`."""
        stalls = self.log.with_suffix(".stalls")
        longest_s = max(map(float, stalls.read_text().split()), default=0)
        stalls.write_text("")
        return longest_s


class Cluster:
    def __init__(self, folder: Path, etcd_members: int = 0, *etcd_flags: str) -> None:
        self._folder, self._stack = folder, contextlib.ExitStack()
        self._ntp = [self._stack.enter_context(contextlib.closing(NtpServer())) for _ in range(3)]
        self.authorities: list[Authority] = []
        self.store = f"sqlite:{folder}/store.db"
        if etcd_members:
            self.etcd = self._stack.enter_context(contextlib.closing(Etcd(folder, etcd_members, etcd_flags)))
            self.etcd.wait_ready()
            self.store = self.etcd.url()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    @property
    def address(self) -> str:
        return ",".join(authority.address for authority in self.authorities)

    def start_authority(self, *flags: str, commit_ms: float = 0, probed: bool = False, poll: str = "1s") -> Authority:
        name, address, http = f"authority{len(self.authorities)}", *(f"127.0.0.1:{free_port()}" for _ in range(2))
        program = ["-m", "benchmarks.probed", str(commit_ms), str(self._folder / f"{name}.stalls")]
        argv = [sys.executable, *(program if commit_ms or probed else ["-m", "authority"]), "serve", *flags]
        argv += ["--listen", address, "--http", http, "--store", self.store, "--ntp-poll", poll]
        authority = Authority(name, [*argv, *(f"--ntp={server.address}" for server in self._ntp)], self._folder)
        authority.address, authority.http = address, http
        self._stack.callback(authority.kill)
        self.authorities.append(authority)
        return authority
