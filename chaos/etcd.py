"""A real etcd on loopback: the one on PATH, or else conda-forge's, fetched into a cache."""

import asyncio
import fcntl
import http.client
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from chaos.clock import block, elapsed_s
from chaos.processes import INSTALL_EXTRA, MissingTool, Process, free_port


def find_etcd() -> str:
    if found := shutil.which("etcd"):
        return found
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "clockfence"
    cache.mkdir(parents=True, exist_ok=True)
    program = cache / "etcd/bin/etcd"
    with (cache / "etcd.lock").open("w") as lock, ThreadPoolExecutor(1) as thread:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            try:
                thread.submit(asyncio.run, _fetch(cache)).result()
            except Exception as error:
                raise MissingTool(
                    f"etcd is not on PATH, and conda-forge's could not be fetched ({error}). Put etcd 3.4 or later "
                    f"on PATH (apt install etcd-server, brew install etcd), or {INSTALL_EXTRA} and go online"
                ) from None
    return str(program)


async def _fetch(cache: Path) -> None:
    import rattler

    packages = await rattler.solve(["conda-forge"], ["etcd>=3.4"], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, cache / "etcd", cache_dir=cache / "packages", show_progress=False)


class Etcd:
    def __init__(self, folder: Path, size: int = 1, flags: Sequence[str] = (), scheme: str = "http") -> None:
        program = find_etcd()
        self.addresses = [f"127.0.0.1:{free_port()}" for _ in range(size)]
        peers = {f"etcd{number}": f"http://127.0.0.1:{free_port()}" for number in range(size)}
        heartbeat_ms = 10 if size == 1 else 50  # A lone member waits one election timeout to start.
        self.members = [
            Process(
                name,
                [
                    *(program, "--name", name, "--data-dir", str(folder / name)),
                    *(
                        "--listen-client-urls",
                        f"{scheme}://{address}",
                        "--advertise-client-urls",
                        f"{scheme}://{address}",
                    ),
                    *("--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer),
                    *("--initial-cluster", ",".join(f"{name}={url}" for name, url in peers.items())),
                    *("--heartbeat-interval", str(heartbeat_ms), "--election-timeout", str(10 * heartbeat_ms)),
                    *("--snapshot-count", "2000", *flags),
                ],
                folder,
            )
            for address, (name, peer) in zip(self.addresses, peers.items(), strict=True)
        ]

    def url(self, prefix: str = "clockfence") -> str:
        return f"etcd://{','.join(self.addresses)}/{prefix}"

    def wait_ready(self) -> None:
        deadline = elapsed_s() + 30
        while self.leader() is None:
            for member in self.members:
                member.check_alive()
            if elapsed_s() > deadline:
                raise TimeoutError("etcd elected no leader")
            block(0.05)

    def leader(self) -> Process | None:
        for member, address in zip(self.members, self.addresses, strict=True):
            connection = http.client.HTTPConnection(address, timeout=1)
            try:
                connection.request("GET", "/metrics")
                if b"\netcd_server_is_leader 1\n" in connection.getresponse().read():
                    return member
            except (OSError, http.client.HTTPException):
                continue
            finally:
                connection.close()
        return None

    def close(self) -> None:
        for member in self.members:
            member.kill()
