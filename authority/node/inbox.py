"""Commands that wait for the next batch."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from authority.core.batch import Batch
from worker_sdk.errors import ClockfenceError

Command = Callable[[Batch], Any]


@dataclass(slots=True)
class Job:
    command: Command
    future: asyncio.Future[Any] | None
    outcome: Any = None  # The command's result, or its error.

    def reply(self) -> None:
        if self.future is not None and not self.future.done():
            self.future.set_result(self.outcome)


class Inbox:
    """Three lanes, so that producers cannot crowd out the workers, nor either the heartbeats."""

    def __init__(self) -> None:
        self.heartbeats: deque[Job] = deque()
        self.workers: deque[Job] = deque()
        self.clients: deque[Job] = deque()
        self.again: list[Job] = []  # Did not fit into the last batch.

    def __bool__(self) -> bool:
        return bool(self.heartbeats or self.again or self.workers or self.clients)

    def take_heartbeats(self) -> Iterator[Job]:
        while self.heartbeats:
            yield self.heartbeats.popleft()

    def take(self, most: int) -> list[Job]:
        jobs, self.again = self.again, []
        while len(jobs) < most and (self.workers or self.clients):
            jobs += [lane.popleft() for lane in (self.workers, self.clients) if lane]
        return jobs

    def refuse_all(self, error: ClockfenceError) -> None:
        for job in (*self.take_heartbeats(), *self.take(len(self.again) + len(self.workers) + len(self.clients))):
            job.outcome = error
            job.reply()
