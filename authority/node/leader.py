"""One term as a namespace's leader: decide a batch, commit it, reply, and again.

A batch is whatever gathered during the last commit. Nothing is decided while a commit is in flight,
so at the start of each batch memory and store agree.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

import structlog

from authority.clock.bound import drift_us
from authority.clock.units import MILLISECOND_US, SECOND_US, Mono
from authority.core import attempts, keys, limits, recovery, rewind, stowing
from authority.core.batch import Batch, BatchFull, NotRead
from authority.core.keys import Kind
from authority.core.model import Session
from authority.core.quota import Quota
from authority.core.state import State
from authority.core.tally import Tally
from authority.core.tick import tick, waits_us
from authority.node.clock import Clock
from authority.node.inbox import Caller, Command, Inbox, Job
from authority.node.journal import Journal
from authority.store.contract import Page, pages
from worker_sdk.errors import ClockfenceError, LimitExceeded, Unavailable
from worker_sdk.wire import worker_pb2 as work

log = structlog.get_logger()
T = TypeVar("T")

MAX_WAITING = 50_000
_PULSE_US = SECOND_US // 2  # An idle leader still commits this often, to show that it is alive.
_JOBS_PER_BATCH = 1024
_COMMAND_SHARE = 0.6  # Of a batch; the rest is kept for timers and dispatch.
_LARGE_FLEET, _GATHER_BEATS_US = 100, SECOND_US // 10
_LONG_SHARE = 0.3
_LOAD_PAGE = 1000
_STALL_US = 300 * MILLISECOND_US
_ROUTINE = ("worker_", "effect_performed", "effect_not_", "effect_resolved", "run_skipped", "run_cancelled")


class Outlet(Protocol):
    """Where a worker's frames go."""

    def send(self, frame: work.AuthorityFrame) -> None: ...

    def close(self, error: ClockfenceError) -> None: ...


class Leader:
    def __init__(self, journal: Journal, clock: Clock, quota: Quota, tally: Tally) -> None:
        self.journal = journal
        self.clock = clock
        self.state = State(journal.namespace, journal.head, quota, tally=tally)
        self.inbox = Inbox()
        self.outlets: dict[Session, Outlet] = {}
        self._log = log.bind(namespace=journal.namespace)
        self._listeners: dict[tuple[Kind, str], set[asyncio.Event]] = {}
        self._woken = asyncio.Event()
        self._deciding: list[Job] = []
        self._committed_at = self._expected_at = clock.mono()
        self._lapse_at: Mono | None = None
        self._resigning = self._resting = False
        self._ended: Unavailable | None = None

    # Asking.

    async def ask(self, command: Callable[[Batch], T]) -> T:
        """Run a command in the next batch, and return its result once that batch is durable."""
        return (await self.ask_all([command]))[0]

    async def ask_each(
        self, commands: Iterable[Callable[[Batch], T]], lane: deque[Job] | None = None
    ) -> list[T | ClockfenceError]:
        if self._ended:
            raise self._ended
        lane = self.inbox.clients if lane is None else lane
        if len(lane) > MAX_WAITING:
            raise LimitExceeded(f"more than {MAX_WAITING:,} requests are waiting")
        outcomes = await self._submit(lane, commands)
        if self._ended and self._ended in outcomes:
            raise self._ended
        return outcomes

    async def ask_all(self, commands: Iterable[Callable[[Batch], T]], lane: deque[Job] | None = None) -> list[T]:
        """Like `ask_each`, but raises the first refusal."""
        results = []
        for outcome in await self.ask_each(commands, lane):
            if isinstance(outcome, ClockfenceError):
                raise outcome
            results.append(outcome)
        return results

    def post(self, command: Command) -> None:
        """Run a command for a worker. Its answer goes to the worker's outlet."""
        if not self._ended:
            self.inbox.workers.append(Job(command, None))
            self.wake()

    def post_heartbeat(self, command: Command, may_wait_us: int = 0) -> None:
        """It goes before all else. In a large fleet, those that can wait share a commit."""
        if self._ended:
            return
        self.inbox.heartbeats.append(Job(command, None))
        if len(self.outlets) < _LARGE_FLEET or may_wait_us < _GATHER_BEATS_US:
            self.wake()
        elif len(self.inbox.heartbeats) == 1:
            asyncio.get_running_loop().call_later(_GATHER_BEATS_US / SECOND_US, self.wake)

    def attach(self, session: Session, outlet: Outlet) -> None:
        if self._ended:
            raise self._ended
        limits.check_count(len(self.outlets) + 1, limits.WORKERS, "workers in one namespace")
        self.outlets[session] = outlet

    async def posted(self) -> None:
        """Wait until what has been posted is decided."""
        if not self._ended:
            await self._submit(self.inbox.workers, [lambda batch: None])

    async def _submit(self, lane: deque[Job], commands: Iterable[Command]) -> list[Any]:
        caller = Caller()
        lane.extend(jobs := [Job(command, caller) for command in commands])
        self.wake()
        await caller.wait_for(len(jobs))
        return [job.outcome for job in jobs]

    @contextlib.contextmanager
    def listening(self, kind: Kind, id: str) -> Iterator[asyncio.Event]:
        """An event that is set when a committed batch signals this run or lease, or the term ends."""
        event = asyncio.Event()
        self._listeners.setdefault((kind, id), set()).add(event)
        try:
            yield event
        finally:
            self._listeners[kind, id].discard(event)
            if not self._listeners[kind, id]:
                del self._listeners[kind, id]

    async def get(self, wanted: list[bytes]) -> list[bytes | None]:
        return await self.journal.store.get(self.state.namespace, wanted)

    async def scan(self, start: bytes, stop: bytes, limit: int) -> Page:
        return await self.journal.store.scan(self.state.namespace, start, stop, limit)

    def wake(self) -> None:
        self._woken.set()

    # Leading.

    async def load(self, highest_token: int) -> None:
        batch = self._new_batch()
        for kind in recovery.ORDER:
            prefix = keys.opened(kind, "")
            async for page in pages(self.journal.store, self.state.namespace, prefix, keys.end_of(prefix), _LOAD_PAGE):
                for key, data in page:
                    recovery.load(batch, kind, key, data)
                if self.clock.mono() - self._committed_at >= _PULSE_US:
                    await self._commit(self._new_batch())
        self._report(batch)
        batch = self._new_batch()
        recovery.start(batch)
        rewind.check_token(batch, highest_token, "this node")
        await self._commit(batch)

    async def run(self) -> None:
        """Lead until asked to resign. Raises if deposed, or cut off from the store."""
        while not self._resigning:
            await self.turn()
            if not self.inbox:
                await self._idle()
        self.journal.head.resigned = True
        await self._commit(self._new_batch())

    def resign(self) -> None:
        self._resigning = True
        self.wake()

    def end(self, error: Unavailable) -> None:
        """Tell everyone who waits to try elsewhere. What they asked may or may not have happened."""
        self._ended = error
        self.inbox.again += self._deciding
        self.inbox.refuse_all(error)
        for outlet in self.outlets.values():
            outlet.close(error)
        for events in self._listeners.values():
            for event in events:
                event.set()

    async def turn(self) -> None:
        self._woken.clear()
        jobs = self._deciding = self.inbox.take(_JOBS_PER_BATCH)
        batch, decided = self._new_batch(), list[Job]()
        while True:
            beats = list(self.inbox.take_heartbeats())
            self._deciding = self._deciding + beats
            jobs, unread = self._decide(batch, [*beats, *jobs], decided, always=len(beats))
            if not jobs and batch.fullness < _LONG_SHARE:
                break
            if not jobs:
                await asyncio.sleep(0)  # Deciding it all in one go would stall the event loop.
                batch.now = self.clock.now()
                break
            batch.fetched.update(zip(unread, await self.get(unread), strict=True))
            batch.now = self.clock.now()
        tick(batch, lapse=self._may_lapse(batch.now.mono))
        if decided or batch.frames or batch.fullness or batch.now.mono - self._committed_at >= _PULSE_US:
            await self._commit(batch)
        else:
            await asyncio.sleep(0)
        self._deciding = []
        for job in decided:
            job.reply()
        for session, frame in batch.frames.items():
            if outlet := self.outlets.get(session):
                outlet.send(frame)
        for signal in batch.signals if self._listeners else ():
            for event in self._listeners.get(signal, ()):
                event.set()

    def _decide(self, batch: Batch, jobs: list[Job], decided: list[Job], always: int) -> tuple[list[Job], list[bytes]]:
        """Returns the jobs that need stored records, and the keys of those."""
        blocked: list[Job] = []
        unread: dict[bytes, None] = {}
        for number, job in enumerate(jobs):
            try:
                if number >= always and batch.fullness >= _COMMAND_SHARE:
                    raise BatchFull
                job.outcome = job.command(batch)
            except NotRead as miss:
                blocked.append(job)
                unread.update(dict.fromkeys(miss.keys))
                continue
            except BatchFull:
                self.inbox.again.append(job)
                continue
            except ClockfenceError as error:
                job.outcome = error
            except Exception:
                # Memory can no longer be trusted, so the term ends. This caller must not simply retry.
                job.outcome = ClockfenceError("the authority failed on this request; see its log")
                job.reply()
                raise
            finally:
                if batch.touched or batch.admitted:
                    stowing.settle(batch)
            decided.append(job)
        return blocked, list(unread)

    def _may_lapse(self, now: Mono) -> bool:
        """After a stall of this process, heartbeats are still in the sockets. They go before lapses."""
        stall_us, self._expected_at = now - self._expected_at, now
        if stall_us > _STALL_US and self._lapse_at is None:
            self._lapse_at = now + min(stall_us, 2 * SECOND_US)
            if stall_us > SECOND_US:
                attempts.excuse_all(self.state)
        elif self._lapse_at is not None and now >= self._lapse_at:
            self._lapse_at = None
        return self._lapse_at is None

    def _new_batch(self) -> Batch:
        return Batch(self.state, self.clock.now(), self.journal.token)

    async def _commit(self, batch: Batch) -> None:
        self.clock.store_in(self.journal.head, batch.now)
        writes, began_at = batch.seal(), self.clock.mono()
        await self.journal.commit(writes)
        self.state.tally.commits.add(self.clock.mono() - began_at)
        self.state.quota.used_bytes += batch.put_bytes  # A burst must not slip in between two measurements.
        self._committed_at = batch.now.mono
        self._report(batch)

    def _report(self, batch: Batch) -> None:
        for event, fields in batch.events:
            (self._log.info if event.startswith(_ROUTINE) else self._log.warning)(event, **fields)

    async def _idle(self) -> None:
        now = self.clock.now()
        wait_us = min([self._committed_at + _PULSE_US - now.mono, *waits_us(self.state, now)])
        if self._lapse_at is not None:
            wait_us = max(wait_us, 5 * MILLISECOND_US)  # A lapse that is being put off is due all the while.
        if wait_us > 0:
            self.expect_pause(wait_us)
            alarm = asyncio.get_running_loop().call_later((wait_us + drift_us(wait_us)) / SECOND_US, self.wake)
            self._resting = True
            try:
                await self._woken.wait()
            finally:
                self._resting = False
                alarm.cancel()

    def expect_pause(self, us: int) -> None:
        """That much time without a turn is no stall."""
        self._expected_at += us

    @property
    def is_idle(self) -> bool:
        return self._resting and not self._woken.is_set()
