"""Keeps a handler's timeouts from running out at moments that a replay could not reproduce."""

import asyncio
from collections.abc import Iterable

from worker_sdk._replay.frames import Timer

_LONGEST_REACTION_S = 1.0

_Key = tuple[object, float]
"""A timer's identity and its deadline, since a handler may move one."""


class Stopwatches:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._paused: dict[_Key, tuple[Timer, float]] = {}  # Each with the time that it has left.
        self._deferred: dict[_Key, tuple[Timer, float]] = {}  # Each with its deadline.
        self._substitutes: dict[_Key, asyncio.TimerHandle] = {}

    @property
    def has_deferred(self) -> bool:
        return bool(self._deferred)

    def left_s(self, timer: Timer) -> float:
        key = _key(timer)
        if key in self._paused:
            return self._paused[key][1]
        return (self._substitutes[key].when() if key in self._substitutes else timer.when) - self._loop.time()

    def pause(self, timer: Timer) -> None:
        """While a replay holds a call back. The first pass did not spend that time."""
        self._paused[_key(timer)] = timer, self.left_s(timer)
        self._silence(timer)

    def resume_paused(self) -> None:
        while self._paused:
            key, (timer, left_s) = self._paused.popitem()
            self._substitutes[key] = self._loop.call_later(left_s, timer.expire)

    def defer(self, timers: Iterable[Timer]) -> None:
        """While the handler reacts to an answer. A timeout between two calls would leave no record."""
        for timer in timers:
            key, left_s = _key(timer), self.left_s(timer)
            if left_s < _LONGEST_REACTION_S and not timer.has_expired() and key not in self._deferred:
                self._paused.pop(key, None)
                self._deferred[key] = timer, self._loop.time() + left_s
                self._silence(timer)

    def resume_deferred(self) -> None:
        while self._deferred:
            key, (timer, deadline) = self._deferred.popitem()
            self._substitutes[key] = self._loop.call_at(deadline, timer.expire)

    def close(self) -> None:
        while self._substitutes:
            self._substitutes.popitem()[1].cancel()

    def _silence(self, timer: Timer) -> None:
        if (handle := self._substitutes.pop(_key(timer), timer.handle)) is not None:
            handle.cancel()


def _key(timer: Timer) -> _Key:
    return timer.identity, timer.when
