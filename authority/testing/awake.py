"""Runs that stay awake during a wait. The kit must let time pass for them, and run out their timeouts by it."""

import asyncio
from weakref import WeakKeyDictionary

from authority.clock.units import SECOND_US, Utc
from authority.testing.virtual import VirtualTime
from worker_sdk._attempt import Attempt
from worker_sdk._executor import Executor
from worker_sdk._replay.branches import Survey
from worker_sdk._replay.frames import Timer
from worker_sdk._replay.replayer import Replayer

_ENDLESS_S = 10.0  # Of real time. A branch that is busy for so long without a durable call is taken for a loop.


class AwakeRuns:
    def __init__(self, executor: Executor, time: VirtualTime) -> None:
        self._executor = executor
        self._time = time
        self._busy_since: WeakKeyDictionary[Attempt, dict[object, float]] = WeakKeyDictionary()
        self._timeouts: dict[object, tuple[Utc, Timer]] = {}

    def is_idle(self, attempt: Attempt) -> bool:
        if (survey := _survey(attempt)) is None:
            return False
        now = asyncio.get_running_loop().time()
        known = self._busy_since.get(attempt, {})
        since = self._busy_since[attempt] = {branch: known.get(branch, now) for branch in survey.running}
        return all(now - at > _ENDLESS_S for at in since.values())

    def timeouts_us(self) -> list[int]:
        """How long until each timeout that a handler has put around a wait."""
        now, known = asyncio.get_running_loop().time(), self._timeouts
        surveys = filter(None, map(_survey, self._executor.attempts.values()))
        self._timeouts = {
            timer.identity: known.get(timer.identity) or (self._time.true + int((timer.when - now) * SECOND_US), timer)
            for survey in surveys
            for timer in survey.timers
        }
        return [max(0, at - self._time.true) for at, _ in self._timeouts.values()]

    def expire_timeouts(self) -> None:
        due = {identity for identity, (at, _) in self._timeouts.items() if at <= self._time.true}
        for survey in filter(None, map(_survey, self._executor.attempts.values())):
            for timer in survey.timers:
                if timer.identity in due:
                    timer.expire()


def _survey(attempt: Attempt) -> Survey | None:
    return attempt.calls.conductor.survey_if_waiting() if isinstance(attempt.calls, Replayer) else None
