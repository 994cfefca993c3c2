"""Runs the attempts that one worker holds."""

import asyncio
import contextvars
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from worker_sdk import _clock
from worker_sdk._attempt import Attempt, Stop
from worker_sdk._clock import Mono
from worker_sdk._exits import Contained
from worker_sdk._handler import Handler
from worker_sdk._jobs import Jobs
from worker_sdk._link import Link
from worker_sdk._prefetch import Prefetcher
from worker_sdk._replay.branches import Branches
from worker_sdk._step_cache import StepCache
from worker_sdk.client import Client
from worker_sdk.context import Scope, scope
from worker_sdk.errors import DoNotRetry, InvalidRequest, LimitExceeded
from worker_sdk.run import Run
from worker_sdk.sync_run import SyncRun
from worker_sdk.values import MAX_REJOINED
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

log = logging.getLogger("clockfence.worker")

_REMEMBERED = 4096
_FAREWELL_S = 2.0

_Key = tuple[str, int]
"""A run id and a token."""


class Executor:
    def __init__(self, client: Client, hello: work.Hello, handlers: Mapping[str, Handler], slots: int) -> None:
        self.link = Link(client.calls.connection, hello, self)
        self.attempts: dict[_Key, Attempt] = {}
        self.draining = False
        self.prefetcher = Prefetcher(slots, self._start)
        self.jobs = Jobs(self._offer_again)
        self._client = client
        self._step_cache = StepCache(client.calls)
        self._handlers = handlers
        self._slots = slots
        self._ttl_us = hello.lease_ttl_us
        self._tasks: set[asyncio.Task[None]] = set()
        self._over: dict[_Key, None] = {}  # The latest, to know a repeated delivery by.
        self._offered = slots
        self._offered_prefetch = 0
        self._reported_hung = 0
        # A queued attempt starts when another ends, and must not inherit that handler's context variables.
        self._context = contextvars.copy_context()

    @property
    def is_stuck(self) -> bool:
        """Every slot is taken by a hung thread."""
        return self.jobs.count_slots(self.jobs.hung) >= self._slots

    async def run(self) -> None:
        watching = asyncio.create_task(self._watch_leases())
        try:
            await self.link.run()
        finally:
            watching.cancel()
            self.abandon()

    async def drain(self, timeout_s: float) -> None:
        """Take no more work, and hand each run back at its next step."""
        self.draining = True
        self.link.beat()
        for attempt in self.attempts.values():
            attempt.drain()
        self.prefetcher.decline_all()
        await self._wait(timeout_s)

    async def hand_back(self) -> None:
        """Stop the handlers that have not reached a step."""
        for attempt in self.attempts.values():
            attempt.stop(Stop(work.Finish.ENDING_HANDED_BACK, "the worker is shutting down"))
        self.prefetcher.decline_all()
        await self._wait(_FAREWELL_S)

    def abandon(self) -> None:
        """What is still in hand lapses. An effect in flight is left to end, and will be in doubt."""
        for attempt in self.attempts.values():
            attempt.lose("the worker has stopped")
        self.prefetcher.decline_all()
        for task in self._tasks:
            task.cancel()
        self.link.close()

    async def _wait(self, timeout_s: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout_s)

    async def _watch_leases(self) -> None:
        while True:
            now = self.link.connection.now()
            pause_s = self._ttl_us / 1e6 / _clock.BEATS_PER_TTL
            for attempt in self.attempts.values():
                if attempt.lease_until <= now:
                    attempt.lose("it was not renewed in time")
                else:
                    pause_s = min(pause_s, attempt.lease_until - now)
            await asyncio.sleep(pause_s)

    # The link's listener.

    def heartbeat(self) -> work.Heartbeat:
        self._offered = self._usable_slots()
        self._reported_hung = self.jobs.count_hung_threads()
        self._offered_prefetch = self.prefetcher.wanted if self._offered == self._slots else 0
        leases = [attempt.delivery.lease for attempt in self.attempts.values()]
        return work.Heartbeat(
            slots=self._offered,
            prefetch=self._offered_prefetch,
            leases=leases,
            hung_threads=self._reported_hung,
            wall_us=self.link.connection.wall_us(),
        )

    def _usable_slots(self) -> int:
        return 0 if self.draining else max(0, self._slots - self.jobs.count_slots(self.jobs.abandoned))

    def _offer_again(self) -> None:
        if self._offered != self._usable_slots() or self._reported_hung != self.jobs.count_hung_threads():
            self.link.beat()

    def renewed(self, listed: list[work.Lease], renewal: work.Renewal, sent_at: Mono) -> None:
        kept = set(map(_key, renewal.leases))
        for key in map(_key, listed):
            if attempt := self.attempts.get(key):
                if key in kept:
                    attempt.lease_until = _clock.deadline(sent_at, attempt.ttl_us * _clock.GIVE_UP_AT)
                else:
                    attempt.lose("the authority did not renew it")

    def delivered(self, delivery: work.Delivery, sent_at: Mono | None) -> None:
        key = _key(delivery.lease)
        if key in self.attempts or key in self._over:
            log.debug("run %r, token %d, was delivered twice", *key)
            return
        # Without its heartbeat there is nothing to count from, so it is declined.
        counted_from = Mono(-_clock.NEVER) if sent_at is None else sent_at
        attempt = Attempt(self.link, self.jobs, delivery, counted_from, delivery.lease_ttl_us or self._ttl_us)
        attempt.draining = self.draining
        self.attempts[key] = attempt
        self.prefetcher.add(attempt)

    def revoked(self, revocation: work.Revocation) -> None:
        if attempt := self.attempts.get(_key(revocation.lease)):
            attempt.lose(revocation.why)

    def trust_returned(self) -> None:
        for attempt in self.attempts.values():
            attempt.poke()
            attempt.check_waits()  # One that began without a clock can now be dated.

    def woken(self, lease: work.Lease) -> None:
        if attempt := self.attempts.get(_key(lease)):
            attempt.check_waits()

    def reconnected(self) -> None:
        for attempt in self.attempts.values():
            attempt.check_waits()

    # One attempt.

    def _start(self, attempt: Attempt) -> None:
        task = asyncio.create_task(Contained(self._execute(attempt)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _execute(self, attempt: Attempt) -> None:
        key = _key(attempt.delivery.lease)
        loop = asyncio.get_running_loop()
        began_at = loop.time()
        try:
            finish = await attempt.execute(lambda: self._handle(attempt))
            busy_for_s = None if finish.ending == work.Finish.ENDING_DECLINED else loop.time() - began_at
            loop.call_soon(self._free_slot, busy_for_s, context=self._context)
            if self.jobs.abandoned:
                # This goes out with the attempt's end, so that no run is sent into a slot that is still taken.
                self._offer_again()
            await attempt.report(finish)
        finally:
            del self.attempts[key]
            self._over[key] = None
            if len(self._over) > 2 * _REMEMBERED:
                self._over = dict.fromkeys(list(self._over)[-_REMEMBERED:])

    def _free_slot(self, busy_for_s: float | None) -> None:
        self.prefetcher.free_slot(busy_for_s)
        wanted = self.prefetcher.wanted
        # The authority is told at once of a large change, and of any other with the next heartbeat.
        has_grown = wanted > 2 * self._offered_prefetch + self._slots and self._offered == self._slots
        if has_grown or wanted < self._offered_prefetch // 2:
            self.link.beat()

    async def _handle(self, attempt: Attempt) -> str:
        handler = self._handlers[attempt.delivery.definition.action]
        steps = []
        if attempt.delivery.has_steps:
            # Read before the handler starts, so that no timeout of the handler's can run out on this.
            steps = await self._step_cache.steps(attempt.delivery.lease)
            if attempt.delivery.must_rejoin:
                await _rejoin_children(attempt, steps)
            attempt.check_may_start()
        branches = Branches()
        run = Run(attempt, self._client, handler, branches, steps)
        branches.run = given = run if handler.is_async else SyncRun(run, branches)
        scope.set(Scope(given, branches))
        try:
            takes_payload = handler.takes_payload
            try:
                result = await self._call(attempt, handler, branches, given)
            except TypeError as error:
                if takes_payload or not handler.lacked_its_payload(error):
                    raise
                result = await self._call(attempt, handler, branches, given)
            if attempt.calls is not None:
                await run._replayer.finish()
            if steps:
                self._step_cache.forget(attempt.delivery.lease.run_id)
            return _result_json(handler, result)
        finally:
            branches.close()
            scope.set(None)

    def _call(self, attempt: Attempt, handler: Handler, branches: Branches, run: Run | SyncRun) -> Awaitable[Any]:
        arguments = (run, _payload(handler, attempt)) if handler.takes_payload else (run,)
        if handler.is_async:
            called: Awaitable[Any] = handler.fn(*arguments)
            return called
        return self._on_thread(attempt, branches, partial(handler.fn, *arguments))

    async def _on_thread(self, attempt: Attempt, branches: Branches, handle: Callable[[], Any]) -> Any:
        def handle_here() -> Any:
            assert branches.threads is not None
            branches.threads.own = threading.get_ident()
            return handle()

        result = await attempt.on_thread("the handler", may_borrow=False)(handle_here)
        if inspect.iscoroutine(result):
            result.close()
            raise DoNotRetry("the handler returned a coroutine. Make it, and any decorator on it, `async def`")
        return result


async def _rejoin_children(attempt: Attempt, steps: list[types.Step]) -> None:
    ids = [step.child_id for step in steps if step.child_id and step.kind == types.STEP_KIND_EFFECT]
    for start in range(0, len(ids) or 1, MAX_REJOINED):
        rejoin = work.Rejoin(child_ids=ids[start : start + MAX_REJOINED], is_last=start + MAX_REJOINED >= len(ids))
        await attempt.ask(work.Request(rejoin=rejoin))


def _payload(handler: Handler, attempt: Attempt) -> Any:
    try:
        return handler.payload_codec.decode(attempt.delivery.definition.payload_json, "the payload")
    except InvalidRequest as misfit:
        raise DoNotRetry(str(misfit)) from None


def _result_json(handler: Handler, result: object) -> str:
    try:
        return "" if result is None else handler.result_codec.encode(result, "the handler's result")
    except (InvalidRequest, LimitExceeded) as unstorable:
        raise DoNotRetry(str(unstorable)) from None  # Another attempt would only do the work again.


def _key(lease: work.Lease) -> _Key:
    return lease.run_id, lease.token
