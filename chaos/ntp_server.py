"""An NTP server on loopback that can be told to lie, stall or go silent."""

import contextlib
import socket
import struct
import threading
from collections.abc import Callable

from chaos.clock import block, true_time_s

_UNIX_EPOCH_S = 2_208_988_800


def _timestamp(unix_s: float) -> int:
    return int((unix_s + _UNIX_EPOCH_S) * 2**32) % 2**64


def reply(request: bytes, now_s: float, kiss: bytes | None = None) -> bytes:
    stratum, now = 0 if kiss else 1, _timestamp(now_s)
    return struct.pack(
        "!BBbbII4sQ8sQQ", 4 << 3 | 4, stratum, 0, -20, 0, 1, kiss or b"LOCL", now, request[40:48], now, now
    )


class NtpServer:
    def __init__(self, host: str = "127.0.0.1") -> None:
        self.offset_s = 0.0
        self.silent = False
        self.kiss: bytes | None = None
        self.return_delay_s = 0.0
        """Spent on the way back only, which a client cannot tell from an offset."""
        self.tamper: Callable[[bytes], list[bytes]] = lambda packet: [packet]
        self.requests = 0
        self._socket = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((host, 0))
        self.port: int = self._socket.getsockname()[1]
        self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self._closed = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        self._socket.sendto(b"", self._socket.getsockname())
        self._thread.join()
        self._socket.close()

    def _serve(self) -> None:
        while not self._closed:
            request, client = self._socket.recvfrom(1024)
            self.requests += 1
            if not self.silent and len(request) >= 48:
                packets = self.tamper(reply(request, true_time_s() + self.offset_s, self.kiss))
                if self.return_delay_s:
                    block(self.return_delay_s)
                with contextlib.suppress(OSError):
                    for packet in packets:
                        self._socket.sendto(packet, client)
