"""One lease on a run, as the worker lives it: its deadlines, and how its handler is stopped."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from worker_sdk import _clock, _fork, codes, tracing
from worker_sdk._clock import NEVER, Mono
from worker_sdk._connection import Connection
from worker_sdk._finish import Finish, Halt, failed, halted
from worker_sdk._jobs import Jobs, Purpose
from worker_sdk._replay.failures import drop_tracebacks
from worker_sdk._threads import OnThread
from worker_sdk.context import waiting_thread
from worker_sdk.errors import ClockfenceError, InDoubt, RunExpired, StaleToken
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

log = logging.getLogger("clockfence.worker")
T = TypeVar("T")

_ENDINGS_WITH_A_SEQUEL = (Finish.ENDING_SUSPENDED, Finish.ENDING_HANDED_BACK, Finish.ENDING_CONTINUED)


class Stop(NamedTuple):
    ending: Finish.Ending
    why: str
    waits: Sequence[work.BeginWait] = ()
    payload_json: str = ""  # For a run that continues as new.


class Link(Protocol):
    """The attempt's way to the authority: a worker's stream, or a guard's calls."""

    connection: Connection
    clock_trusted: bool

    async def ask(self, request: work.Request) -> tuple[work.Reply, Mono]:
        """Returns the reply, and a moment no later than the one at which the request was sent."""

    def beat(self) -> None:
        """Send a heartbeat now."""


class Calls(Protocol):
    """The durable calls of the attempt's handler, once it has made one."""

    def reconsider(self) -> None:
        """The attempt has been stopped, halted or told to drain."""

    def check_waits(self) -> None:
        """One of its waits may be over."""

    def annotate(self, finish: Finish, error: BaseException | None) -> None:
        """Add what only the calls know."""

    def release(self) -> None:
        """The attempt is over. Let go of its errors' frames, and of all that those hold."""


class Emitter(Protocol):
    """What the attempt's handler has emitted, once it has."""

    async def flush(self) -> None:
        """Wait until it is stored. If it was refused, the attempt has been halted and this raises."""

    def close(self) -> None:
        """Send no more."""


class Attempt:
    def __init__(self, link: Link, jobs: Jobs, delivery: work.Delivery, sent_at: Mono, ttl_us: int) -> None:
        self.link = link
        self.jobs = jobs
        self.ttl_us = ttl_us
        self.delivery = delivery
        self.lease_until = _clock.deadline(sent_at, ttl_us * _clock.GIVE_UP_AT)
        self.fresh_until = (
            _clock.deadline(sent_at, delivery.fresh_for_us) if delivery.HasField("fresh_for_us") else NEVER
        )
        self._start_by = _clock.deadline(sent_at, delivery.start_for_us) if delivery.HasField("start_for_us") else NEVER
        self.began_at = link.connection.now()
        self.stopped: Stop | None = None
        self.halted: Halt | None = None
        self.draining = False
        self.expired = False
        self.calls: Calls | None = None
        self.emitter: Emitter | None = None
        self.handling: asyncio.Task[Any] | None = None
        self._effects: set[asyncio.Task[Any]] = set()
        self._changed: asyncio.Event | None = None
        self._generation = _fork.generation

    # What the worker does to it.

    async def execute(self, handle: Callable[[], Awaitable[str]]) -> Finish:
        """`handle` runs the handler, and returns its result as JSON."""
        finish, error = await self._handle(handle) if self.may_start() else (self._decline(), None)
        finish = await self.wind_up(finish, error)
        if self.calls is not None:
            self.calls.release()
            self.calls = None
        if error is not None or self.halted is not None:
            drop_tracebacks([error, self.halted and self.halted.error])
        return finish

    async def wind_up(self, finish: Finish, error: BaseException | None) -> Finish:
        """Wait for the effects in flight, and complete what the authority is to be told."""
        self.stop(Stop(finish.ending, "the handler has returned"))
        if self._effects:
            await asyncio.wait(self._effects)
        if self.emitter is not None:
            await self._close_stream(self.emitter, finish)
        if self.halted is not None:
            finish = halted(self.halted, finish, error)
        if self.calls is not None:
            self.calls.annotate(finish, error)
        return finish

    async def _close_stream(self, emitter: Emitter, finish: Finish) -> None:
        try:
            if finish.ending != Finish.ENDING_LEASE_LOST:
                with contextlib.suppress(ClockfenceError):
                    await emitter.flush()
        finally:
            emitter.close()

    async def report(self, finish: Finish) -> None:
        reply, _ = await self.link.ask(work.Request(lease=self.delivery.lease, finish=finish))
        if reply.HasField("error"):
            log.debug("the end of run %r was not accepted: %s", self.delivery.lease.run_id, reply.error.message)

    def stop(self, stop: Stop) -> None:
        """Cancel the handler, but never an effect's function that has started."""
        if self.stopped is None:
            self.stopped = stop
            if self.handling is not None:
                self.handling.cancel()
            self.poke()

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
        if self.calls is not None:
            self.calls.reconsider()

    def check_waits(self) -> None:
        if self.calls is not None:
            self.calls.check_waits()

    def check_may_start(self) -> None:
        """Time has passed since the delivery was checked, and the handler has still not started."""
        if not self.may_start():
            self.stop(Stop(self._decline().ending, "it is too late to start"))
            raise asyncio.CancelledError

    def may_start(self) -> bool:
        deadline = min(self.lease_until, self.fresh_until, self._start_by)
        return self.stopped is None and not self.draining and self.link.connection.now() < deadline

    def _decline(self) -> Finish:
        self.link.beat()  # The next delivery then counts from a fresher heartbeat.
        return Finish(ending=Finish.ENDING_DECLINED)

    async def _handle(self, handle: Callable[[], Awaitable[str]]) -> tuple[Finish, BaseException | None]:
        self.handling = asyncio.current_task()
        result_json, error = "", None
        try:
            with tracing.running(self.delivery):
                result_json = await handle()
        except (KeyboardInterrupt, GeneratorExit) as raised:
            _fork.exit_if_forked(self._generation, raised)
            raise
        except BaseException as raised:
            error = raised
        _fork.exit_if_forked(self._generation, error)
        self.handling = None
        if self.stopped is not None or self.expired:
            drop_tracebacks([error])
        if self.stopped is not None:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0)  # Takes a cancellation that the handler did not wait long enough to get.
        return self.ending(result_json, error)

    def ending(self, result_json: str, error: BaseException | None) -> tuple[Finish, BaseException | None]:
        """How the attempt has ended, given how its handler did; and the handler's error, if that is the reason."""
        if (stop := self.stopped) is not None:
            ending = Finish.ENDING_EXPIRED if self.expired else stop.ending
            return Finish(ending=ending, error=stop.why, waits=stop.waits, result_json=stop.payload_json), None
        if self.expired:
            return Finish(ending=Finish.ENDING_EXPIRED), None
        if error is None:
            return Finish(ending=Finish.ENDING_SUCCEEDED, result_json=result_json), None
        return failed(self.delivery, error), error

    # What its calls do with it.

    @property
    def is_over(self) -> bool:
        return self.stopped is not None or self.halted is not None

    def hand_back(self) -> None:
        self.stop(Stop(Finish.ENDING_HANDED_BACK, "the worker is draining"))

    def halt(self, error: ClockfenceError, *, final: bool = False) -> None:
        """Rule 1. No further call begins or completes, and the attempt cannot succeed. Any thread may call it."""
        self._halt(Halt(error, final, None))

    def hold(self, hold: types.Hold) -> None:
        """Halt, and leave the run to an operator."""
        self._halt(Halt(InDoubt(hold.detail), False, hold))

    def _halt(self, halt: Halt) -> None:
        if self.halted is None:
            self.halted = halt
            if (handling := self.handling) is not None:
                handling.get_loop().call_soon_threadsafe(self.poke)

    def check_not_halted(self) -> None:
        if self.halted is not None:
            raise InDoubt(f"the attempt can go no further: {self.halted.error}")

    def check(self) -> None:
        """Raise unless the handler may go on. It only reads, so any thread may call it."""
        if (stop := self.stopped) is None:
            self.check_lease()
        elif self.halted is not None or stop.ending in _ENDINGS_WITH_A_SEQUEL:
            raise asyncio.CancelledError(stop.why)
        else:
            raise self._stale(stop.why)

    def check_own_process(self) -> None:
        if self._generation != _fork.generation:
            raise StaleToken(
                f"this process is a fork of the worker that holds the run {self.delivery.lease.run_id!r}. "
                "Return the child's result to the handler, and make the durable call there"
            )

    def check_lease(self) -> None:
        self.check_own_process()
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

    def on_thread(self, what: str, *, may_borrow: bool = True) -> OnThread:
        """How to run a plain function: if `may_borrow`, on the thread of a plain handler that waits for it."""
        return partial(self.jobs.start, Purpose(self, what), on=waiting_thread.get() if may_borrow else None)

    def shielded(self, effect: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """Run an effect to its report, whatever becomes of the handler."""
        task = asyncio.create_task(effect)
        self._effects.add(task)
        task.add_done_callback(self._effect_done)
        return asyncio.shield(task)

    def _effect_done(self, task: asyncio.Task[Any]) -> None:
        self._effects.discard(task)
        if not task.cancelled():
            task.exception()  # Its caller may be gone.

    async def wait_for_trust(self) -> None:
        await self.until(lambda: self.link.clock_trusted or self.draining)

    async def until(self, ready: Callable[[], object]) -> None:
        while True:
            self.check()
            self.check_not_halted()
            if ready():
                return
            self._changed = self._changed or asyncio.Event()
            await self._changed.wait()
