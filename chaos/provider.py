"""A stand-in for a mail or payment provider. It keeps its own ledger, by the true clock."""

import http.client
import json
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Protocol

from chaos.clock import elapsed_s, true_time_s


@dataclass(frozen=True)
class Entry:
    at_s: float
    kind: str
    """ "call" for an effect that took place. Any other is a note on the way to one."""
    run_id: str
    token: int
    worker: str
    detail: str = ""
    fence_key: str = ""
    idempotency_key: str = ""
    """Only of an effect that asks to be fenced and deduplicated."""


class Provider:
    """It takes every call that has no idempotency key, so what it counts is what Clockfence let through."""

    def __init__(self) -> None:
        self.ledger: list[Entry] = []
        self.offset_s = 0.0  # For a world that is set at another date.
        self.on_entry: Callable[[Entry], None] = lambda entry: None
        """Called before the worker gets its answer."""
        self._lock = threading.Lock()
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                entry = provider._take(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                provider.on_entry(entry)
                self.send_response(409 if entry.kind == "fenced" else 204)
                self.end_headers()

            def log_message(self, format: str, *args: Any) -> None:
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def now_s(self) -> float:
        return true_time_s() + self.offset_s

    def _take(self, fields: dict[str, Any]) -> Entry:
        # The machine's monotonic clock is one for all processes, and is never faked.
        on_its_way_s = elapsed_s() - fields.pop("elapsed_s")
        entry = Entry(self.now_s() - on_its_way_s, **fields)
        with self._lock:
            if entry.kind == "call" and entry.idempotency_key:
                seen = [other for other in self.ledger if other.kind in ("call", "repeat")]
                if any(other.fence_key == entry.fence_key and other.token > entry.token for other in seen):
                    entry = replace(entry, kind="fenced")
                elif any(other.idempotency_key == entry.idempotency_key for other in seen):
                    entry = replace(entry, kind="repeat")
            self.ledger.append(entry)
        return entry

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


class Holder(Protocol):
    """What the ledger needs of a run."""

    @property
    def id(self) -> str: ...

    @property
    def token(self) -> int: ...

    @property
    def fence_key(self) -> str: ...


def note(kind: str, run: Holder, detail: str = "", key: str = "", since_s: float | None = None) -> bool:
    """From a worker that the harness started, make an entry in the ledger. False if the provider fenced it."""
    fields = {
        "elapsed_s": since_s or elapsed_s(),
        "kind": kind,
        "run_id": run.id,
        "token": run.token,
        "worker": os.environ["CHAOS_WORKER"],
        "detail": detail,
        "fence_key": run.fence_key,
        "idempotency_key": key,
    }
    connection = http.client.HTTPConnection(os.environ["CHAOS_PROVIDER"])
    try:
        connection.request("POST", "/", json.dumps(fields))
        return connection.getresponse().status != 409
    finally:
        connection.close()
