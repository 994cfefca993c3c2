"""What it means when a handler cancels a call, by a timeout or by hand."""

import asyncio

from worker_sdk._attempt import Attempt
from worker_sdk._replay.branches import Branches
from worker_sdk._replay.conductor import Conductor
from worker_sdk._replay.turns import Call, Stage
from worker_sdk._replay.unpinned import Failure
from worker_sdk.errors import InDoubt, InvalidRequest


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
        is_known = call.stage is Stage.ANSWERED and (call.is_recorded_as_completed or call.may_have_acted)
        return is_known and bool(await self._expired_timeout(call))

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
        else:
            await self._note_failure(call)

    def _has_lost_to_an_effect(self, call: Call) -> bool:
        """If two effects race and both are performed, one of them loses on every attempt."""
        winner = self._conductor.reacting_to
        return call.stage is Stage.ANSWERED and isinstance(winner, Call) and winner.may_have_acted

    async def _note_failure(self, call: Call) -> None:
        cause = self._conductor.reacting_to
        failure = self._conductor.fail(call, None)
        failure.timeout_rank = await self._expired_timeout(call)
        if failure.timeout_rank:
            self._conductor.reacting_to = failure
        elif isinstance(cause, Failure):
            failure.cause = cause

    async def _expired_timeout(self, call: Call) -> int:
        """Its rank, or zero. A task's `with` blocks can be seen only while it is suspended."""
        task = self._conductor.callers[call].task
        rank: asyncio.Future[int] = task.get_loop().create_future()

        def look() -> None:
            timeouts = enumerate(self._branches.timeouts_around(task), 1)
            if not rank.done():
                rank.set_result(next((number for number, timeout in timeouts if timeout.has_expired), 0))

        task.get_loop().call_soon(look)
        self._conductor.stir()
        return await rank
