"""Two workloads that every product gets, driven from outside its worker processes."""

import asyncio
import contextlib
import importlib
import math
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.peers import Jobs, Peer

_SPARE_S = 4.0
_PATIENCE_S = 90


@dataclass(frozen=True)
class Entrant:
    product: str
    options: dict[str, Any] = field(default_factory=dict)
    workers: int = 1
    creates_per_s: int = 3000  # No more than it can do, to know how far ahead its jobs must be due.

    @property
    def kind(self) -> type[Peer]:
        contender: type[Peer] = importlib.import_module(f"benchmarks.peers.{self.product}").Contender
        return contender


def _serve(entrant: Entrant, folder: Path, address: str, driver: Connection) -> None:
    import uvloop

    async def obey() -> None:
        peer = entrant.kind(folder, address, entrant.options)
        while True:
            method, arguments = await asyncio.to_thread(driver.recv)
            driver.send(await getattr(peer, method)(*arguments))

    uvloop.run(obey())


class Race:
    def __init__(self, folder: Path, workers: list[Connection]) -> None:
        self._folder, self._workers = folder, workers

    def ask(self, method: str, *arguments: object, worker: int = 0) -> Any:
        self._workers[worker].send((method, arguments))
        return self._workers[worker].recv()

    def run(self, jobs: Jobs) -> tuple[float, float, dict[str, float]]:
        """Returns the creates per second, when the store showed all complete, and when each job started."""
        began_s = time.monotonic()
        self.ask("create", jobs)
        creates_per_s = len(jobs) / (time.monotonic() - began_s)
        for worker in range(len(self._workers)):
            self.ask("work", worker=worker)
        if time.time() > jobs[0][1] - 1:
            raise RuntimeError("setting up ran into the due time")
        started = 0
        with (self._folder / "starts").open("rb") as starts:
            # The store is asked only at the end, so that asking slows nobody down.
            while (started := started + starts.read().count(b"\n")) < len(jobs) or self.ask("completed") < len(jobs):
                if time.time() > jobs[-1][1] + _PATIENCE_S:
                    raise RuntimeError(f"{started} of {len(jobs)} started, and they did not complete")
                time.sleep(0.01)
        ended_s, lines = time.time(), [line.split() for line in (self._folder / "starts").read_text().splitlines()]
        if len(lines) != len(jobs):
            raise RuntimeError("a job ran twice")
        return creates_per_s, ended_s, {name: float(at_s) for name, at_s in lines}


@contextlib.contextmanager
def _race(entrant: Entrant) -> Iterator[Race]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="clockfence-bench-")))
        address, spawn = (
            stack.enter_context(entrant.kind.server(folder, entrant.options)),
            multiprocessing.get_context("spawn"),
        )
        race = Race(folder, workers := [])
        for number in range(entrant.workers):
            ours, theirs = spawn.Pipe()
            (process := spawn.Process(target=_serve, args=(entrant, folder, address, theirs))).start()
            stack.callback(process.kill)
            theirs.close()
            workers.append(ours)
            race.ask("connect", number == 0, worker=number)
        yield race


def drain(entrant: Entrant, count: int) -> dict[str, float]:
    """Jobs due at one instant. The rate runs from that instant until the store shows them all complete."""
    with _race(entrant) as race:
        due_s = time.time() + _SPARE_S + count / entrant.creates_per_s
        creates_per_s, ended_s, _ = race.run([(str(number), due_s) for number in range(count)])
    return {"runs/s": count / (ended_s - due_s), "creates/s": creates_per_s}


def lateness(entrant: Entrant, count: int) -> dict[str, float]:
    """Jobs due 50 ms apart: from each one's due time to the start of its handler."""
    with _race(entrant) as race:
        first_s = time.time() + _SPARE_S
        jobs = [(str(number), first_s + number * 0.05) for number in range(count)]
        _, _, starts = race.run(jobs)
    late_ms = sorted((starts[name] - due_s) * 1000 for name, due_s in jobs)
    return {"least ms": late_ms[0], "p50 ms": late_ms[count // 2], "p99 ms": late_ms[math.ceil(count * 0.99) - 1]}
