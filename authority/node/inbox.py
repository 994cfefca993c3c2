"""Commands that wait for the next batch."""

import asyncio
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from authority.core.commands import Command
from worker_sdk.errors import ClockfenceError


class Lane(Enum):
    """There are three, so that clients cannot crowd out the workers, nor either of them the heartbeats."""

    HEARTBEATS = auto()
    WORKERS = auto()
    CLIENTS = auto()


class Waiter:
    """Waits until each of one caller's jobs has its outcome."""

    def __init__(self) -> None:
        self._left = 0
        self._done = asyncio.Event()

    async def wait_for(self, jobs: int) -> None:
        self._left = jobs
        if jobs:
            await self._done.wait()

    def count_one(self) -> None:
        self._left -= 1
        if not self._left:
            self._done.set()


@dataclass(slots=True, eq=False)
class Job:
    command: Command[Any]
    waiter: Waiter | None = None
    outcome: Any = None  # The command's result, or its error.

    def reply(self) -> None:
        if self.waiter is not None:
            self.waiter.count_one()
            self.waiter = None


class Inbox:
    def __init__(self) -> None:
        self.heartbeats: deque[Job] = deque()
        self.workers: deque[Job] = deque()
        self.clients: deque[Job] = deque()
        self.deferred: list[Job] = []  # These did not fit into the last batch.

    def __bool__(self) -> bool:
        return bool(self.heartbeats or self.deferred or self.workers or self.clients)

    def lane(self, lane: Lane) -> deque[Job]:
        return self.clients if lane is Lane.CLIENTS else self.workers if lane is Lane.WORKERS else self.heartbeats

    def take_heartbeats(self) -> list[Job]:
        return _take(self.heartbeats, len(self.heartbeats))

    def take(self, most: int) -> list[Job]:
        """Workers and clients take turns, so that each gets its share of a batch that fills up."""
        jobs = self.deferred
        self.deferred = []
        while len(jobs) < most and self.workers and self.clients:
            jobs += (self.workers.popleft(), self.clients.popleft())
        return jobs + _take(self.workers or self.clients, most - len(jobs))

    def refuse_all(self, error: ClockfenceError) -> None:
        for job in (*self.take_heartbeats(), *self.deferred, *self.workers, *self.clients):
            if job.waiter is not None:
                job.outcome = error
                job.reply()
        self.deferred.clear()
        self.workers.clear()
        self.clients.clear()


def _take(lane: deque[Job], most: int) -> list[Job]:
    return [lane.popleft() for _ in range(min(most, len(lane)))]
