"""How long a replay waits for a branch that may yet ask for the next recorded call, and what it does with timers.

A replay that skips a call looks, for a while, like one that is slow to reach it. Only these waits are
bounded by time. A run is never suspended for having been slow.
"""

import asyncio

from worker_sdk._replay.branches import Survey
from worker_sdk._replay.frames import Activity, Task, Timer

_LOCK_S = 1.0
_RUNNING_S = 30.0
_BYSTANDER_S = 1.0
_TIMER_SLACK_S = 0.05


class Patience:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._since = self._loop.time()
        self._exhausted: set[Activity] = set()
        self._ignored: set[Task] = set()
        self._paused: dict[object, tuple[Timer, float]] = {}

    @property
    def waited_s(self) -> float:
        return self._loop.time() - self._since

    def renew(self) -> None:
        self._since = self._loop.time()

    def waits_for_bystanders(self, survey: Survey) -> bool:
        """One may reach the run in a way that cannot be seen, so each gets a moment in which to do that."""
        if self.waited_s >= _BYSTANDER_S:
            self._ignored.update(survey.bystanders)
        return not self._ignored.issuperset(survey.bystanders)

    def waits_for_branches(self, survey: Survey, first_took_s: float) -> bool:
        """`first_took_s` is how long the first pass took to reach the moment that the replay waits for."""
        limits_s = {Activity.LOCKED: _LOCK_S, Activity.RUNNING: _RUNNING_S + 2 * first_took_s}
        if survey.activity not in limits_s or survey.activity in self._exhausted:
            return False
        if self.waited_s < limits_s[survey.activity]:
            return True
        self._exhausted.add(survey.activity)
        return False

    def pause(self, timers: list[Timer]) -> None:
        """The timeout of an `asyncio.wait` must not run out on an answer that only the replay is holding back."""
        for timer in timers:
            if not timer.cancels and timer.identity not in self._paused:
                self._paused[timer.identity] = timer, timer.when - self._loop.time()
                timer.identity.cancel()  # type: ignore[attr-defined]

    def resume_timers(self) -> None:
        for timer, left_s in self._paused.values():
            self._loop.call_later(left_s, timer.expire)
        self._paused.clear()

    def expire_one(self, timers: list[Timer], first_took_s: float) -> bool:
        """If an `asyncio.wait` had time to give up on the first pass, the replay need not wait for that again."""
        limit = self._loop.time() + first_took_s + _TIMER_SLACK_S
        short = [timer for timer in timers if not timer.cancels and not timer.has_expired and timer.when <= limit]
        if short:
            min(short, key=lambda timer: timer.when).expire()
        return bool(short)
