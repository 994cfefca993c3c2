"""What a replay does when the handler is still, and has not reached the next recorded moment.

A replay that skips a call looks, for a while, like one that is slow to reach it. So these waits are
bounded by time, unlike the decision to suspend.
"""

import asyncio
from enum import Enum, auto

from worker_sdk._replay.branches import Branches, Survey
from worker_sdk._replay.callers import Callers
from worker_sdk._replay.frames import Activity, Task, Timer
from worker_sdk._replay.stopwatches import Stopwatches
from worker_sdk._replay.turns import Call, Stage, Turns
from worker_sdk.wire import types_pb2 as types

_LOCK_S = 1.0
_RUNNING_S = 30.0
_BYSTANDER_S = 1.0
_TIMER_SLACK_S = 0.05


class Outlook(Enum):
    MAY_MOVE = auto()  # A branch may yet get there.
    DEAD_END = auto()


class Stalls:
    def __init__(self, turns: Turns, callers: Callers, branches: Branches) -> None:
        self._turns = turns
        self._callers = callers
        self._branches = branches
        self._loop = asyncio.get_running_loop()
        self._stopwatches = Stopwatches()
        self._moved_at = self._loop.time()
        self._exhausted: set[Activity] = set()
        self._ignored: set[Task] = set()

    @property
    def stalled_s(self) -> float:
        return self._loop.time() - self._moved_at

    def note_movement(self) -> None:
        self._moved_at = self._loop.time()
        self._stopwatches.resume()

    def waits_for_bystanders(self, survey: Survey) -> bool:
        """One may reach the run in a way that cannot be seen, so each gets a moment in which to do that."""
        if self.stalled_s >= _BYSTANDER_S:
            self._ignored.update(survey.bystanders)
        return not self._ignored.issuperset(survey.bystanders)

    def resolve(self, survey: Survey) -> list[Call] | Outlook:
        """The calls whose turn it is, once the moments that no branch can reach have been skipped."""
        turns = self._turns
        callers = self._callers if survey.timers else ()
        timers = {call: self._branches.timers_around(self._callers[call].task) for call in callers}
        for call, around in timers.items():
            if call.stage in (Stage.QUEUED, Stage.ANSWERED):
                self._stopwatches.pause(around)
        while turns.is_replaying and (moment := turns.awaited_moment()) is not None:
            if outcome := self._wait_for(turns.history.records[moment.slot], survey, timers):
                return outcome
            turns.skip_moment()
            if calls := turns.next():
                return calls
        closed = [call.record for call in turns.at(Stage.CLOSED)]
        outcome = self._wait_for(closed[0] if closed else None, survey, timers)
        return outcome or turns.next_when_stuck() or Outlook.DEAD_END

    def _wait_for(
        self, record: types.Step | None, survey: Survey, timers: dict[Call, list[Timer]]
    ) -> list[Call] | Outlook | None:
        """None if the handler is not going to ask for this record, or to cancel its call."""
        first_took_s = record.elapsed_us / 1e6 if record else 0
        its_own = [one for call in timers if call.record is record and call.was_cancelled for one in timers[call]]
        if self._expire_one(its_own, first_took_s):
            return Outlook.MAY_MOVE
        if self._waits_for_branches(survey, first_took_s) or self.waits_for_bystanders(survey):
            return Outlook.MAY_MOVE
        if patches := self._turns.patches():
            return patches
        earlier = [one for call in timers if record and 0 < call.position < record.position for one in timers[call]]
        if survey.activity is not Activity.LOCKED and self._expire_one(earlier, first_took_s):
            return Outlook.MAY_MOVE
        return None

    def _waits_for_branches(self, survey: Survey, first_took_s: float) -> bool:
        """`first_took_s` is how long the first pass took to reach the moment that the replay waits for."""
        limits_s = {Activity.LOCKED: _LOCK_S, Activity.RUNNING: _RUNNING_S + 2 * first_took_s}
        if survey.activity not in limits_s or survey.activity in self._exhausted:
            return False
        if self.stalled_s < limits_s[survey.activity]:
            return True
        self._exhausted.add(survey.activity)
        return False

    def _expire_one(self, timers: list[Timer], first_took_s: float) -> bool:
        """If an `asyncio.wait` had time to give up on the first pass, the replay need not wait for that again."""
        waking = [timer for timer in timers if not timer.cancels and not timer.has_expired]
        soonest = min(waking, key=self._stopwatches.left_s, default=None)
        if soonest is None or self._stopwatches.left_s(soonest) > first_took_s + _TIMER_SLACK_S:
            return False
        soonest.expire()
        return True
