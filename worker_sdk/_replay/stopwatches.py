"""Stops a handler's timeouts while a replay holds their calls back. The first pass did not spend that time."""

import asyncio

from worker_sdk._replay.frames import Timer


class Stopwatches:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._paused: dict[object, tuple[Timer, float]] = {}
        self._resumed: dict[object, asyncio.TimerHandle] = {}

    def left_s(self, timer: Timer) -> float:
        if timer.identity in self._paused:
            return self._paused[timer.identity][1]
        substitute = self._resumed.get(timer.identity)
        return (timer.when if substitute is None else substitute.when()) - self._loop.time()

    def pause(self, timer: Timer) -> None:
        self._paused[timer.identity] = timer, self.left_s(timer)
        if (handle := self._resumed.pop(timer.identity, timer.handle)) is not None:
            handle.cancel()

    def resume(self) -> None:
        while self._paused:
            identity, (timer, left_s) = self._paused.popitem()
            self._resumed[identity] = self._loop.call_later(left_s, timer.expire)
