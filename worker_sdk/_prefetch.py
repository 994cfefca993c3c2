"""Lets a worker with quick handlers hold a few runs beyond its slots, so that no slot waits for a round trip."""

import asyncio
from collections import deque
from collections.abc import Callable

from worker_sdk._attempt import Attempt, Stop
from worker_sdk._finish import Finish

_WORK_AHEAD_S = 0.02  # The queue is sized to last this long.
_PATIENCE_S = 0.1  # If a run waits this long, the handlers are no longer quick, and the whole queue is declined.
_MOST_IN_HAND = 512  # With this many runs in hand, batches are large enough already.
_SLOW_S = 1.0
_FADING = 0.99  # With each handler that ends, the slowest one so far counts for this share of its time.


class Prefetcher:
    """Counts the busy slots. `start` is called for each attempt, once it has a slot or is to be declined."""

    def __init__(self, slots: int, start: Callable[[Attempt], None]) -> None:
        self.slowest_s = _SLOW_S  # So nothing is prefetched until some hundreds of handlers have been quick.
        self._slots = slots
        self._start = start
        self._busy = 0
        self._queue: deque[tuple[Attempt, float]] = deque()  # Each with the time when it arrived.
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def wanted(self) -> int:
        """How many runs to ask for, beyond the slots."""
        return max(0, min(_MOST_IN_HAND - self._slots, int(self._slots * _WORK_AHEAD_S / self.slowest_s)))

    def add(self, attempt: Attempt) -> None:
        if self._busy < self._slots or not attempt.delivery.prefetched or attempt.draining:
            self._take_slot(attempt)
            return
        loop = asyncio.get_running_loop()
        self._queue.append((attempt, loop.time()))
        if self._alarm is None:
            self._alarm = loop.call_later(_PATIENCE_S, self._check_patience)

    def free_slot(self, busy_for_s: float | None) -> None:
        """None means that the handler was never called."""
        self._busy -= 1
        if busy_for_s is not None:
            self.slowest_s = max(busy_for_s, self.slowest_s * _FADING, 1e-6)
        if self._queue and self._busy < self._slots:
            self._take_slot(self._queue.popleft()[0])

    def decline_all(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
            self._alarm = None
        while self._queue:
            attempt, _ = self._queue.popleft()
            attempt.stop(Stop(Finish.ENDING_DECLINED, "no slot came free"))
            self._take_slot(attempt)

    def _take_slot(self, attempt: Attempt) -> None:
        self._busy += 1
        self._start(attempt)

    def _check_patience(self) -> None:
        self._alarm = None
        if not self._queue:
            return
        loop = asyncio.get_running_loop()
        left_s = self._queue[0][1] + _PATIENCE_S - loop.time()
        if left_s > 0.001:
            self._alarm = loop.call_later(left_s, self._check_patience)
        else:
            self.slowest_s = max(self.slowest_s, _SLOW_S)
            self.decline_all()
