"""One lease on a guarded run. Unary calls do for it what a stream does for a worker's attempts."""

import asyncio
import contextlib
import itertools

from worker_sdk import _clock
from worker_sdk._attempt import Attempt
from worker_sdk._calls import Calls
from worker_sdk._clock import NEVER, Mono
from worker_sdk._jobs import Jobs
from worker_sdk._per_loop import in_own_task, spawn
from worker_sdk.errors import ClockfenceError, ClockUncertain, StaleToken, Unavailable
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

_LONGEST_BEAT_S = 3.0
_TRUST_POLL_S = 0.1
_LAST_TRY_S = 2.0  # Once one request has gone unanswered, each later one gets only this long.


class GuardedAttempt(Attempt):
    def __init__(
        self,
        calls: Calls,
        holder: api.GuardHolder,
        delivery: work.Delivery,
        sent_at: Mono,
        entry: api.EnterGuardRequest,
    ) -> None:
        self._unary = _UnaryLink(self, calls, holder, patience_s=max(calls.timeout_s, entry.ttl_us / 1e6))
        super().__init__(self._unary, Jobs(lambda: None), delivery, sent_at, entry.ttl_us)
        self._sent_at = sent_at
        self._wait_s = entry.wait_us / 1e6
        self._renewing: asyncio.Task[None] | None = None

    def is_past(self, duration_us: int) -> bool:
        """Has a duration from the delivery run out?"""
        return self.link.connection.now() >= _clock.deadline(self._sent_at, duration_us)

    def declare_one_command(self) -> None:
        """The block's only call is an effect that runs another program, so our tracebacks would explain nothing."""
        self._unary.is_for_command = True

    def keep_lease(self) -> None:
        if self.link.connection.renews_guards:
            self._renewing = spawn(self._keep_renewing())
        else:
            self.lease_until = NEVER

    async def give_back(self, finish: work.Finish) -> bool:
        """End the lease. True if the run has succeeded under it. Without an answer, the lease lapses by itself."""
        try:
            answer = await self._unary.record(work.Request(lease=self.delivery.lease, finish=finish))
        except ClockfenceError:
            if finish.ending == work.Finish.ENDING_SUCCEEDED:
                raise
            return False
        finally:
            self.stop_renewing()
        return answer.succeeded

    def stop_renewing(self) -> None:
        if self._renewing is not None:
            self._renewing.cancel()

    async def wait_for_trust(self) -> None:
        """A worker would wait for ever. A guard's caller has a scheduler, which would pile more callers behind it."""
        connection = self.link.connection
        give_up_at = connection.now() + self._wait_s
        while connection.now() < give_up_at and await in_own_task(connection.let_time_pass(_TRUST_POLL_S)):
            self.check()
            with contextlib.suppress(ClockfenceError, TimeoutError):
                await self._renew()
            if self.link.clock_trusted:
                return
        refusal = ClockUncertain(f"the effect did not begin: the clock stayed uncertain for {self._wait_s:g} s")
        self.halt(refusal)
        raise refusal

    async def _keep_renewing(self) -> None:
        beat_s = min(_LONGEST_BEAT_S, self.ttl_us / 1e6 / _clock.BEATS_PER_TTL)
        try:
            while True:
                await asyncio.sleep(min(beat_s, self._lease_left_s() / 2))
                try:
                    await self._renew()
                except StaleToken:
                    raise
                except ClockfenceError:
                    await asyncio.sleep(min(beat_s, _TRUST_POLL_S))  # There may be time for another try.
        except (StaleToken, TimeoutError) as error:
            self.lease_until = min(self.lease_until, self.link.connection.now())
            self.lose(str(error) or "it was not renewed in time")

    async def _renew(self) -> None:
        """Raises TimeoutError if the lease runs out first."""
        sent_at = self.link.connection.now()
        if sent_at >= self.lease_until:
            raise TimeoutError
        async with asyncio.timeout(min(self._lease_left_s(), self.ttl_us / 1e6)):
            await self._unary.renew(self.delivery.lease)
        self.lease_until = max(self.lease_until, _clock.deadline(sent_at, self.ttl_us * _clock.GIVE_UP_AT))

    def _lease_left_s(self) -> float:
        return self.lease_until - self.link.connection.now()


class _UnaryLink:
    def __init__(self, attempt: Attempt, calls: Calls, holder: api.GuardHolder, patience_s: float) -> None:
        self.connection = calls.connection
        self.clock_trusted = True
        self.is_for_command = False
        self._attempt = attempt
        self._holder = holder
        self._patience_s = patience_s
        self._request_ids = itertools.count(1)

    def beat(self) -> None:
        """A guard takes no further run, so the authority has nothing to learn from an extra heartbeat."""

    async def renew(self, lease: work.Lease) -> None:
        request = api.RenewGuardRequest(holder=self._holder, lease=lease)
        self.clock_trusted = (await self.connection.call("RenewGuard", request, api.RenewGuardResponse)).clock_trusted

    async def ask(self, request: work.Request) -> tuple[work.Reply, Mono]:
        sent_at = self.connection.now()
        try:
            reply = (await self.record(request)).reply
        except ClockfenceError as error:
            self._attempt.halt(error)  # The request may have been stored, so the block must not go on from this.
            raise
        if reply.error.reason == types.REASON_CLOCK_UNCERTAIN:
            self.clock_trusted = False
        return reply, sent_at

    async def record(self, request: work.Request) -> api.RecordInGuardResponse:
        request.id = next(self._request_ids)
        if self.is_for_command:
            _adapt_to_command(request)
        # In a task of its own, its timeout cannot be taken for one of the block's.
        return await in_own_task(self._record(api.RecordInGuardRequest(holder=self._holder, request=request)))

    async def _record(self, request: api.RecordInGuardRequest) -> api.RecordInGuardResponse:
        patience_s = self._patience_s
        try:
            async with asyncio.timeout(patience_s):
                return await self.connection.call("RecordInGuard", request, api.RecordInGuardResponse)
        except TimeoutError:
            self._patience_s = min(patience_s, _LAST_TRY_S)
            cause = self.connection.cause(within_s=patience_s)
            raise Unavailable(f"no leader answered at {self.connection.address} ({cause})") from None


def _adapt_to_command(request: work.Request) -> None:
    if request.HasField("begin_effect"):
        request.begin_effect.is_whole_run = True
    elif request.HasField("report_effect"):
        request.report_effect.traceback = ""
    elif request.HasField("finish"):
        request.finish.traceback = ""
