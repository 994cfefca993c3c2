"""What it means when a handler cancels a call, by a timeout or by hand."""

import asyncio
from collections.abc import Callable

from worker_sdk._attempt import Attempt
from worker_sdk._replay import groups
from worker_sdk._replay.branches import Branches
from worker_sdk._replay.conductor import Conductor
from worker_sdk._replay.frames import Timer
from worker_sdk._replay.turns import Call, Stage
from worker_sdk._replay.unpinned import Failure
from worker_sdk.errors import InDoubt, InvalidRequest
from worker_sdk.wire import types_pb2 as types


class Cancellations:
    def __init__(self, attempt: Attempt, conductor: Conductor, branches: Branches, version: str) -> None:
        self._attempt = attempt
        self._conductor = conductor
        self._branches = branches
        self._version = version

    async def comes_too_late(self, call: Call) -> bool:
        """An answer stands once it has been given. One that is only waiting for its turn beats a timeout."""
        if self._attempt.is_over or call.was_cancelled:
            return False
        if call.stage is Stage.OVER:
            return True
        if call.stage is not Stage.ANSWERED or not (call.is_recorded_as_completed or call.may_have_acted):
            return False
        around: list[Timer] = []
        await self._while_suspended(lambda: around.extend(self._timers_around(call)))
        return any(timer.cancels and timer.has_expired() for timer in around)

    async def note(self, call: Call) -> None:
        if self._attempt.is_over or call.stage is Stage.OVER or call.is_patch:
            return
        if call.is_recorded_as_completed:
            if not call.was_cancelled and self._conductor.turns.history.has_acted_only_as(self._version):
                why = f"the handler cancelled {call.name!r} on replay, and had let it complete the first time"
                self._attempt.halt(InvalidRequest(why))
        elif call.may_have_acted and not call.was_cancelled and not self._has_lost_to_an_effect(call):
            # The handler will not learn the outcome, so it must not act again.
            why = f"the effect {call.name!r} may or may not have happened: the handler stopped waiting for it"
            self._attempt.halt(InDoubt(why))
        elif not self._may_be_renamed(call):
            await self._note_failure(call)

    def _may_be_renamed(self, call: Call) -> bool:
        """Holds the run if so. Under its old name the effect would have won its race, so its loss is not recorded."""
        is_new_effect = call.kind == types.STEP_KIND_EFFECT and call.record is None and call.stage is Stage.QUEUED
        return is_new_effect and self._conductor.holds(call)

    def _has_lost_to_an_effect(self, call: Call) -> bool:
        """If two effects race and both are performed, one of them loses on every attempt."""
        winner = self._conductor.reacting_to
        return call.stage is Stage.ANSWERED and isinstance(winner, Call) and winner.may_have_acted

    async def _note_failure(self, call: Call) -> None:
        cause = groups.cause_of_closing() or self._conductor.reacting_to
        failure = self._conductor.fail(call, None)

        def find_cause() -> None:
            noted = self._conductor.callers.noted_timers(call) if cause is None else []
            failure.timeout_rank = _expired_rank(noted) or _expired_rank(self._timers_around(call))
            if failure.timeout_rank:
                self._conductor.reacting_to = failure
            elif isinstance(cause, Failure):
                failure.cause = cause
            self._conductor.defer_timeouts(call)

        await self._while_suspended(find_cause)

    def _timers_around(self, call: Call) -> list[Timer]:
        return self._branches.timers_around(self._conductor.callers[call].task)

    async def _while_suspended(self, look: Callable[[], None]) -> None:
        """A task's `with` blocks show only while it is suspended. `look` runs even if it is cancelled again."""
        asyncio.get_running_loop().call_soon(look)
        self._conductor.stir()
        await asyncio.sleep(0)


def _expired_rank(timers: list[Timer]) -> int:
    """Of the timeouts around a call that have run out, the outermost decides what happens. Zero if none has."""
    return max((rank for rank, timer in enumerate(timers, 1) if timer.has_expired()), default=0)
