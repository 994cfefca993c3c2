"""Commands that wait for the next batch."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from authority.core.batch import Batch
from worker_sdk.errors import ClockfenceError

Command = Callable[[Batch], Any]


class Caller:
    """Waits for the replies to all of its jobs."""

    def __init__(self) -> None:
        self._left = 0
        self._done = asyncio.Event()

    async def wait_for(self, jobs: int) -> None:
        self._left = jobs
        if jobs:
            await self._done.wait()

    def hear(self) -> None:
        self._left -= 1
        if not self._left:
            self._done.set()


@dataclass(slots=True)
class Job:
    command: Command
    caller: Caller | None
    outcome: Any = None  # The command's result, or its error.

    def reply(self) -> None:
        if self.caller is not None:
            self.caller.hear()
            self.caller = None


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
            for lane in (self.workers, self.clients):
                if lane:
                    jobs.append(lane.popleft())
        return jobs

    def refuse_all(self, error: ClockfenceError) -> None:
        for job in (*self.take_heartbeats(), *self.take(len(self.again) + len(self.workers) + len(self.clients))):
            if job.caller is not None:
                job.outcome = error
                job.reply()
