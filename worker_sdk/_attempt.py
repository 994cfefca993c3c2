"""One lease on a run, as the worker lives it: its deadlines, and how its handler is stopped."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, NamedTuple, TypeVar

from worker_sdk import _clock, codes, tracing
from worker_sdk._clock import NEVER, Mono
from worker_sdk._link import Link
from worker_sdk.errors import ClockfenceError, DoNotRetry, NotPerformed, RunExpired, StaleToken
from worker_sdk.values import encode_json, optional_us
from worker_sdk.wire import worker_pb2 as work

log = logging.getLogger("clockfence.worker")
T = TypeVar("T")
Finish = work.Finish

# How long a parked handler must be still. Its other branches get to their next step within it.
_SETTLE_S = 0.005


class Stop(NamedTuple):
    ending: Finish.Ending
    why: str


class Attempt:
    def __init__(self, link: Link, delivery: work.Delivery, sent_at: Mono, ttl_us: int) -> None:
        self.link = link
        self.delivery = delivery
        self.lease_until = _clock.deadline(sent_at, ttl_us * _clock.GIVE_UP_AT)
        self.fresh_until = (
            _clock.deadline(sent_at, delivery.fresh_for_us) if delivery.HasField("fresh_for_us") else NEVER
        )
        self._start_by = _clock.deadline(sent_at, delivery.start_for_us) if delivery.HasField("start_for_us") else NEVER
        self.stopped: Stop | None = None
        self.draining = False
        self.doubt: ClockfenceError | None = None
        """Once set, the attempt gets no further effect and cannot succeed."""
        self.expired = False
        self._handling: asyncio.Task[Any] | None = None
        self._effects: set[asyncio.Task[Any]] = set()
        self._busy = 0
        self._parked: list[work.BeginWait | Stop] = []
        self._changed: asyncio.Event | None = None
        self._settling: asyncio.TimerHandle | None = None

    # What the worker does to it.

    async def execute(self, handle: Callable[[], Awaitable[Any]]) -> None:
        finish = await self._handle(handle) if self._may_start() else self._decline()
        self.stop(Stop(finish.ending, "the handler has returned"))
        if self._effects:
            await asyncio.wait(self._effects)
        if self.doubt is not None:
            finish = Finish(ending=Finish.ENDING_FAILED, error=str(self.doubt), final=finish.final)
        reply, _ = await self.link.ask(work.Request(lease=self.delivery.lease, finish=finish))
        if reply.HasField("error"):
            log.debug("the end of run %r was not accepted: %s", self.delivery.lease.run_id, reply.error.message)

    def stop(self, stop: Stop) -> None:
        """Cancel the handler, but never an effect's function that has started."""
        if self.stopped is None:
            self.stopped = stop
            self.poke()
            if self._handling is not None:
                self._handling.cancel()

    def lose(self, why: str) -> None:
        if self.stopped is None:
            log.warning(
                "run %r, token %d, lost its lease: %s", self.delivery.lease.run_id, self.delivery.lease.token, why
            )
        self.stop(Stop(Finish.ENDING_LEASE_LOST, why))

    def drain(self) -> None:
        self.draining = True
        self.poke()

    def poke(self) -> None:
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    def _may_start(self) -> bool:
        deadline = min(self.lease_until, self.fresh_until, self._start_by)
        return self.stopped is None and not self.draining and self.link.connection.now() < deadline

    def _decline(self) -> Finish:
        self.link.beat()  # The next delivery then counts from a fresher heartbeat.
        return Finish(ending=Finish.ENDING_DECLINED)

    async def _handle(self, handle: Callable[[], Awaitable[Any]]) -> Finish:
        self._handling = asyncio.current_task()
        result, error = None, None
        try:
            with tracing.running(self.delivery):
                result = await handle()
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as raised:
            error = raised
        self._handling = None
        if self.stopped is not None:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0)  # Takes a cancellation that the handler did not wait long enough to get.
            return self._stopped_finish(self.stopped)
        return self._own_finish(result, error)

    def _stopped_finish(self, stop: Stop) -> Finish:
        waits = [wait for wait in self._parked if isinstance(wait, work.BeginWait)]
        return Finish(ending=Finish.ENDING_EXPIRED if self.expired else stop.ending, error=stop.why, waits=waits)

    def _own_finish(self, result: object, error: BaseException | None) -> Finish:
        if self.expired:
            return Finish(ending=Finish.ENDING_EXPIRED)
        if error is None:
            try:
                return Finish(ending=Finish.ENDING_SUCCEEDED, result_json=encode_json(result, "the handler's result"))
            except ClockfenceError as unstorable:
                error = DoNotRetry(str(unstorable))  # Another attempt would only do the work again.
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        expected = isinstance(error, ClockfenceError | NotPerformed | DoNotRetry)
        run_id, attempt = self.delivery.lease.run_id, self.delivery.attempt
        log.warning("run %r, attempt %d, failed: %r", run_id, attempt, error, exc_info=None if expected else error)
        finish = Finish(ending=Finish.ENDING_FAILED, error=describe(error), final=isinstance(error, DoNotRetry))
        if isinstance(error, NotPerformed):
            finish.final = bool(error.final)
            with contextlib.suppress(ClockfenceError):
                finish.retry_after_us = optional_us(error.retry_after, "retry_after") or 0
        return finish

    # What its steps do with it.

    def check(self) -> None:
        """Raise unless the handler may go on. It only reads, so any thread may call it."""
        if (stop := self.stopped) is None:
            self.check_lease()
        elif stop.ending in (Finish.ENDING_SUSPENDED, Finish.ENDING_HANDED_BACK):
            raise asyncio.CancelledError(stop.why)
        else:
            raise self._stale(stop.why)

    def check_lease(self) -> None:
        if self.link.connection.now() >= self.lease_until:
            raise self._stale("it was not renewed in time")

    def _stale(self, why: str) -> StaleToken:
        lease = self.delivery.lease
        return StaleToken(f"token {lease.token} no longer holds the run {lease.run_id!r}: {why}")

    def check_fresh(self, until: Mono) -> None:
        if self.link.connection.now() >= until:
            self.expired = True
            raise RunExpired(f"the run {self.delivery.lease.run_id!r} has expired")

    async def ask(self, request: work.Request) -> tuple[work.Reply, Mono]:
        request.lease.CopyFrom(self.delivery.lease)
        reply, sent_at = await self.link.ask(request)
        if reply.HasField("error"):
            raise codes.decode_error(reply.error)
        return reply, sent_at

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """While any step works, a parked handler is left running."""
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            self._watch()

    async def shielded(self, effect: Coroutine[Any, Any, T]) -> T:
        """Run an effect to its report, whatever becomes of the handler."""
        task = asyncio.create_task(effect)
        self._effects.add(task)
        task.add_done_callback(self._effect_done)
        self._busy += 1
        return await asyncio.shield(task)

    def _effect_done(self, task: asyncio.Task[Any]) -> None:
        self._effects.discard(task)
        self._busy -= 1
        self._watch()
        if not task.cancelled():
            task.exception()  # Its caller may be gone.

    async def until(self, ready: Callable[[], object]) -> None:
        while True:
            self.check()
            if ready():
                return
            self._changed = self._changed or asyncio.Event()
            await self._changed.wait()

    async def park(self, reason: work.BeginWait | Stop, ready: Callable[[], object] = lambda: False) -> None:
        """This branch of the handler can go no further. Once no other is working, the attempt ends."""
        self._parked.append(reason)
        self._watch()
        try:
            await self.until(ready)
        finally:
            if self.stopped is None:
                self._parked.remove(reason)

    def _watch(self) -> None:
        if self._settling is not None:
            self._settling.cancel()
        if self._parked and not self._busy:
            self._settling = asyncio.get_running_loop().call_later(_SETTLE_S, self._settle)

    def _settle(self) -> None:
        if self._parked and not self._busy:
            stops = (reason for reason in self._parked if isinstance(reason, Stop))
            self.stop(next(stops, Stop(Finish.ENDING_SUSPENDED, "the run is suspended")))


def describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}{text and ': '}{text}"[:2000].encode(errors="replace").decode()
