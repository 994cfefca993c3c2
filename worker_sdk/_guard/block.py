"""The time that a task spends inside a guard, as the handler of the guard's attempt."""

import asyncio
import contextlib

from worker_sdk import _fork, tracing
from worker_sdk._code import Code
from worker_sdk._finish import Finish
from worker_sdk._guard import entry
from worker_sdk._guard.attempt import GuardedAttempt
from worker_sdk._per_loop import spawn
from worker_sdk._replay import frames
from worker_sdk._replay.branches import Branches
from worker_sdk.client import Client
from worker_sdk.context import Scope, scope
from worker_sdk.errors import InvalidRequest, RunExpired, StaleToken
from worker_sdk.run import Run
from worker_sdk.wire import authority_pb2 as api


class Entrance:
    """What a guard has been asked to enter. It can be used once."""

    def __init__(self, client: Client, request: api.EnterGuardRequest, code: Code) -> None:
        self._client = client
        self._code = code
        self._unused = [request]

    def take(self) -> api.EnterGuardRequest:
        try:
            return self._unused.pop()  # Of two threads that race here, only one gets it.
        except IndexError:
            raise InvalidRequest("a guard can be entered only once. Call client.guard for each block") from None

    async def enter(self, request: api.EnterGuardRequest) -> "Block":
        """The current task is inside the guard when this returns."""
        calls = self._client.calls
        outer_timeouts = await _timeouts_around_caller()
        attempt = await entry.enter(calls, request)
        attempt.keep_lease()
        try:
            steps = await calls.steps(attempt.delivery.lease.run_id) if attempt.delivery.has_steps else []
            attempt.check()
            attempt.check_fresh(attempt.fresh_until)
        except BaseException:
            await asyncio.shield(spawn(attempt.give_back(Finish(ending=Finish.ENDING_DECLINED))))
            raise
        branches = Branches()
        branches.outer_timeouts = outer_timeouts
        branches.run = Run(attempt, self._client, self._code, branches, steps)
        return Block(attempt, branches.run, branches)


class Block:
    def __init__(self, attempt: GuardedAttempt, run: Run, branches: Branches) -> None:
        self.run = run
        self.attempt = attempt
        self.branches = branches
        self._task = attempt.handling = branches.root
        self._cancellations_before = self._task.cancelling()
        self._generation = _fork.generation
        self._outer_scope = scope.get()
        scope.set(Scope(run, branches))
        self._span = tracing.running(attempt.delivery)
        self._span.__enter__()

    async def leave(self, raised: BaseException | None) -> None:
        """Raises what the caller must be told in place of `raised`, if anything."""
        attempt = self.attempt
        if self._generation != _fork.generation:
            return  # A forked child must not end its parent's run.
        if isinstance(raised, GeneratorExit):
            attempt.handling = None
            attempt.stop_renewing()  # A coroutine that is being closed cannot wait, so the lease is left to lapse.
            return
        error = raised or await self._pin_failures()
        attempt.handling = None
        self.branches.close()
        scope.set(self._outer_scope)
        self._end_span(error)

        if attempt.stopped is not None:
            error = await self._take_back_cancellation(error)
        refusal = self._why_it_cannot_succeed()
        finish, reason = attempt.ending("", error)
        # The authority is told even if the caller is cancelled meanwhile.
        has_succeeded = await asyncio.shield(spawn(self._report(finish, reason)))
        if error is not None and error is not raised:
            raise error
        if error is None and not has_succeeded:
            raise attempt.halted.error if attempt.halted else refusal

    def _why_it_cannot_succeed(self) -> RunExpired | StaleToken:
        if self.attempt.expired:
            return RunExpired(f"the run {self.run.id!r} has expired")
        stop = self.attempt.stopped
        why = stop.why if stop else "the run was cancelled, or the lease had lapsed"
        return StaleToken(f"token {self.run.token} no longer holds the run {self.run.id!r}: {why}")

    def _end_span(self, error: BaseException | None) -> None:
        if error is None:
            self._span.__exit__(None, None, None)
            return
        traceback = error.__traceback__
        with contextlib.suppress(type(error)):
            self._span.__exit__(type(error), error, traceback)
        error.__traceback__ = traceback

    async def _pin_failures(self) -> BaseException | None:
        """The block has reached its end, so it went on from every failure that it got."""
        try:
            if self.attempt.calls is not None:
                await self.run._replayer.finish()
        except (Exception, asyncio.CancelledError) as error:
            return error
        return None

    async def _take_back_cancellation(self, error: BaseException | None) -> BaseException | None:
        """Stopping the attempt cancelled the task. Returns the error that is left once that is undone."""
        try:
            await asyncio.sleep(0)  # The block may have ended before the cancellation reached it.
        except asyncio.CancelledError as cancellation:
            error = error or cancellation
        is_only_ours = self._task.uncancel() <= self._cancellations_before
        return None if is_only_ours and isinstance(error, asyncio.CancelledError) else error

    async def _report(self, finish: Finish, reason: BaseException | None) -> bool:
        return await self.attempt.give_back(await self.attempt.wind_up(finish, reason))


async def _timeouts_around_caller() -> list[object]:
    """A task's `with` blocks show only while it is suspended."""
    task = asyncio.current_task()
    assert task is not None
    found: list[object] = []
    task.get_loop().call_soon(lambda: found.extend(timer.identity for timer in frames.timers(task)))
    await asyncio.sleep(0)
    return found
