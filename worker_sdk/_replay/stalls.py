"""What a replay does when the handler is still, and has not reached the next recorded moment.

A replay that skips a call looks, for a while, like one that is slow to reach it. So these waits are
bounded by time, unlike the decision to suspend.
"""

import asyncio
from enum import Enum, auto
from typing import NamedTuple

from worker_sdk._replay.branches import Branches, Survey, would_cancel_a_call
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


class _Guard(NamedTuple):
    """A timeout, and what is inside it."""

    timer: Timer
    calls: list[Call]
    is_locked: bool
    only_wakes: bool  # It leaves no record when it runs out, since it cancels no call.


class Stalls:
    def __init__(self, turns: Turns, callers: Callers, branches: Branches, stopwatches: Stopwatches) -> None:
        self._turns = turns
        self._callers = callers
        self._branches = branches
        self._loop = asyncio.get_running_loop()
        self._stopwatches = stopwatches
        self._moved_at = self._loop.time()
        self._exhausted: set[Activity] = set()
        self._ignored: set[Task] = set()

    @property
    def stalled_s(self) -> float:
        return self._loop.time() - self._moved_at

    def note_movement(self) -> None:
        self._moved_at = self._loop.time()
        self._stopwatches.resume_paused()

    def waits_for_bystanders(self, survey: Survey) -> bool:
        """One may reach the run in a way that cannot be seen, so each gets a moment in which to do that."""
        if self.stalled_s >= _BYSTANDER_S:
            self._ignored.update(survey.bystanders)
        return not self._ignored.issuperset(survey.bystanders)

    def resolve(self, survey: Survey) -> list[Call] | Outlook:
        """The calls whose turn it is, once the moments that no branch can reach have been skipped."""
        turns = self._turns
        guards = [self._guard(timer) for timer in survey.timers]
        for guard in guards:
            if guard.is_locked or any(call.stage in (Stage.QUEUED, Stage.ANSWERED) for call in guard.calls):
                self._stopwatches.pause(guard.timer)
        while turns.is_replaying and (moment := turns.awaited_moment()) is not None:
            if outcome := self._wait_for(turns.history.records[moment.slot], survey, guards):
                return outcome
            turns.skip_moment()
            if calls := turns.next():
                return calls
        closed = [call.record for call in turns.at(Stage.CLOSED)]
        outcome = self._wait_for(closed[0] if closed else None, survey, guards)
        return outcome or turns.next_when_stuck() or Outlook.DEAD_END

    def pause_while_held_back(self, survey: Survey) -> None:
        """Settling a doubt, or storing a patch's answer, holds the other calls back. The first pass spent no such time,
        so a timeout around those calls must not run out.
        """
        for guard in map(self._guard, survey.timers):
            stages = {Stage.QUEUED if call.is_patch else call.stage for call in guard.calls}
            if stages & {Stage.QUEUED, Stage.ANSWERED} and Stage.WORKING not in stages:
                self._stopwatches.pause(guard.timer)

    def _guard(self, timer: Timer) -> _Guard:
        calling = self._callers.by_task
        inside = self._branches.survey(calling, timer.task)
        only_wakes = not timer.cancels or not would_cancel_a_call(timer.task, calling)
        calls = [calling[task] for task in inside.calling]
        return _Guard(timer, calls, inside.activity is Activity.LOCKED, only_wakes)

    def _wait_for(self, record: types.Step | None, survey: Survey, guards: list[_Guard]) -> list[Call] | Outlook | None:
        """None if the handler is not going to ask for this record, or to cancel its call."""
        first_took_s = record.elapsed_us / 1e6 if record else 0
        its_own = [one for one in guards if any(call.record is record and call.was_cancelled for call in one.calls)]
        if self._expire_one(its_own, first_took_s):
            return Outlook.MAY_MOVE
        if self._waits_for_branches(survey, first_took_s) or self.waits_for_bystanders(survey):
            return Outlook.MAY_MOVE
        if patches := self._turns.patches():
            return patches
        if record is not None and self._expire_one(_that_could_lead_to(record, survey, guards), first_took_s):
            return Outlook.MAY_MOVE
        return None

    def _waits_for_branches(self, survey: Survey, first_took_s: float) -> bool:
        """`first_took_s` is how long the first pass took to reach the moment that the replay waits for."""
        activity = survey.activity
        is_shared = activity is Activity.LOCKED and self._branches.waits_for_a_shared_lock(survey)
        if is_shared:
            activity = Activity.RUNNING
        limits_s = {Activity.LOCKED: _LOCK_S, Activity.RUNNING: _RUNNING_S + 2 * first_took_s}
        if activity in limits_s and activity not in self._exhausted and self.stalled_s < limits_s[activity]:
            return True
        self._exhausted.add(activity)
        self._turns.history.may_have_skipped_wrongly |= is_shared or survey.awaits_work
        return False

    def _expire_one(self, guards: list[_Guard], first_took_s: float) -> bool:
        """If a timeout had time to run out on the first pass, the replay need not wait for that again."""
        waking = [guard.timer for guard in guards if guard.only_wakes]
        soonest = min(waking, key=self._stopwatches.left_s, default=None)
        if soonest is None or self._stopwatches.left_s(soonest) > first_took_s + _TIMER_SLACK_S:
            return False
        soonest.expire()
        return True


def _that_could_lead_to(record: types.Step, survey: Survey, guards: list[_Guard]) -> list[_Guard]:
    """While a branch waits for a lock, that is a likelier reason for the stall than a timeout elsewhere."""
    if survey.activity is Activity.LOCKED:
        return [guard for guard in guards if guard.is_locked]
    return [guard for guard in guards if any(0 < call.position < record.position for call in guard.calls)]
