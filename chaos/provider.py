"""A stand-in for a mail or payment provider. It keeps its own ledger, by the true clock."""

import http.client
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from chaos.clock import true_time_s


@dataclass(frozen=True)
class Entry:
    at_s: float
    kind: str
    """ "call" for an effect. Any other is a worker's note on its progress."""
    run_id: str
    token: int
    worker: str
    detail: str = ""


class Provider:
    """It takes every call, and deduplicates nothing: what it counts is what Clockfence let through."""

    def __init__(self) -> None:
        self.ledger: list[Entry] = []
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                fields = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                provider.ledger.append(Entry(true_time_s(), **fields))
                self.send_response(204)
                self.end_headers()

            def log_message(self, format: str, *args: Any) -> None:
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def entries(self, kind: str, run_id: str | None = None) -> list[Entry]:
        return [entry for entry in list(self.ledger) if entry.kind == kind and run_id in (None, entry.run_id)]

    def calls(self, run_id: str | None = None) -> list[Entry]:
        return self.entries("call", run_id)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request: Any, client_address: Any) -> None:
        pass  # Workers are killed in mid-request on purpose.


def post(address: str, **fields: object) -> None:
    connection = http.client.HTTPConnection(address)
    try:
        connection.request("POST", "/", json.dumps(fields))
        connection.getresponse().read()
    finally:
        connection.close()
