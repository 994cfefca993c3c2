"""A real etcd on loopback: the one on PATH, or else conda-forge's, fetched into a cache."""

import http.client
from collections.abc import Sequence
from pathlib import Path

from chaos.clock import block, elapsed_s
from chaos.processes import Process, free_port
from chaos.programs import find_program


def find_etcd() -> str:
    return find_program(
        "etcd", "etcd>=3.4", "Put etcd 3.4 or later on PATH (apt install etcd-server, brew install etcd)"
    )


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
