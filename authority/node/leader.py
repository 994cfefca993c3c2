"""One term as a namespace's leader: decide a batch, commit it, reply, and again.

A batch is whatever gathered during the last commit. Nothing is decided while a commit is in flight,
so at the start of each batch memory and store agree.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from authority.clock.bound import drift_us
from authority.clock.units import MILLISECOND_US, SECOND_US, Mono
from authority.core.commands import Command, Commit, LinkFormerTask, MigrateRecord, Proof
from authority.core.dispatch import rewind
from authority.core.metrics import Metrics
from authority.core.model import limits
from authority.core.model.worker import Session
from authority.core.state import State
from authority.core.storage import keys, migration, recovery
from authority.core.storage.buffer import Buffer
from authority.core.storage.flush import flush
from authority.core.storage.transaction import Transaction
from authority.core.tick import waits_us
from authority.log import log
from authority.node.batch import Batch
from authority.node.committer import Committer
from authority.node.inbox import Inbox, Job, Lane, Waiter
from authority.node.resources import Resources
from authority.store.contract import Page, pages
from worker_sdk.errors import ClockfenceError, LimitExceeded, Unavailable
from worker_sdk.wire import worker_pb2 as work

T = TypeVar("T")

MAX_WAITING = 50_000
SLOW_PULSE_US = 10 * SECOND_US
"""An idle leader commits this often if another namespace's commits already show that its process is alive."""
_PULSE_US = SECOND_US // 2
_LARGE_FLEET = 100
_GATHER_HEARTBEATS_US = SECOND_US // 10
_LOAD_PAGE = 1000
_STALL_US = 300 * MILLISECOND_US
_ROUTINE = (
    "worker_",
    "effect_performed",
    "effect_not_",
    "effect_resolved",
    "run_skipped",
    "run_cancelled",
    "failure_run",
)


class Following(NamedTuple):
    """What a stream's reader listens for: more items, or the run's end."""

    run_id: str


class Outlet(Protocol):
    """Where a worker's frames go."""

    def send(self, frame: work.AuthorityFrame) -> None: ...

    def close(self, error: ClockfenceError) -> None: ...


class Leader:
    def __init__(self, committer: Committer, resources: Resources, metrics: Metrics) -> None:
        self.committer = committer
        self.store = resources.store
        self.clock = resources.clock
        self.state = State(committer.namespace, committer.head, resources.quota, metrics, resources.pace)
        self.inbox = Inbox()
        self.outlets: dict[Session, Outlet] = {}
        self.batches_written = 0  # Those that wrote more than the head.
        self._resources = resources
        self._log = log.bind(namespace=committer.namespace)
        self._listeners: dict[Hashable, dict[asyncio.Event, None]] = {}
        self._woken = asyncio.Event()
        self._batch: Batch | None = None
        self._committed_at = self._expected_at = self.clock.mono()
        self._lapse_at: Mono | None = None
        self._is_resigning = False
        self._is_resting = False
        self._ended: Unavailable | None = None

    # Asking.

    async def ask(self, command: Command[T], lane: Lane = Lane.CLIENTS) -> T:
        """Apply a command in the next batch, and return its result once that batch is durable."""
        return (await self.ask_all([command], lane))[0]

    async def ask_all(self, commands: Iterable[Command[T]], lane: Lane = Lane.CLIENTS) -> list[T]:
        """Like `ask_each`, but raises the first refusal."""
        results = []
        for outcome in await self.ask_each(commands, lane):
            if isinstance(outcome, ClockfenceError):
                raise outcome
            results.append(outcome)
        return results

    async def ask_each(self, commands: Iterable[Command[T]], lane: Lane = Lane.CLIENTS) -> list[T | ClockfenceError]:
        if self._ended:
            raise self._ended
        if len(self.inbox.lane(lane)) > MAX_WAITING:
            raise LimitExceeded(f"more than {MAX_WAITING:,} requests are waiting")
        outcomes = await self._submit(commands, lane)
        if self._ended and self._ended in outcomes:
            raise self._ended
        return outcomes

    def post(self, commands: Iterable[Command[None]]) -> None:
        """Apply a worker's commands. Their answers go to the worker's outlet."""
        if not self._ended:
            self.inbox.workers.extend(map(Job, commands))
            self.wake()

    def post_heartbeat(self, command: Command[None], may_wait_us: int = 0) -> None:
        """A heartbeat goes before all else. In a large fleet, those that can wait share a commit."""
        if self._ended:
            return
        self.inbox.heartbeats.append(Job(command))
        if len(self.outlets) < _LARGE_FLEET or may_wait_us < _GATHER_HEARTBEATS_US:
            self.wake()
        elif len(self.inbox.heartbeats) == 1:
            asyncio.get_running_loop().call_later(_GATHER_HEARTBEATS_US / SECOND_US, self.wake)

    async def posted(self) -> None:
        """Wait until what has been posted is decided."""
        if not self._ended:
            await self._submit([Commit()], Lane.WORKERS)

    async def _submit(self, commands: Iterable[Command[Any]], lane: Lane) -> list[Any]:
        waiter = Waiter()
        jobs = [Job(command, waiter) for command in commands]
        self.inbox.lane(lane).extend(jobs)
        self.wake()
        await waiter.wait_for(len(jobs))
        return [job.outcome for job in jobs]

    def attach(self, session: Session, outlet: Outlet) -> None:
        if self._ended:
            raise self._ended
        limits.check_count(len(self.outlets) + 1, limits.WORKERS, "workers in one namespace")
        self.outlets[session] = outlet

    @contextlib.contextmanager
    def listening(self, subject: str | tuple[str, bytes] | Following) -> Iterator[asyncio.Event]:
        """An event that is set when the term ends, or when a committed batch has news of the subject.

        That is a run's id, for when it comes to rest; a lease's name and a holder's digest, for when it is granted;
        or a `Following`.
        """
        event = asyncio.Event()
        self._listeners.setdefault(subject, {})[event] = None
        try:
            yield event
        finally:
            del self._listeners[subject][event]
            if not self._listeners[subject]:
                del self._listeners[subject]

    async def get(self, wanted: list[bytes]) -> list[bytes | None]:
        return await self.store.get(self.state.namespace, wanted) if wanted else []

    async def scan(self, start: bytes, stop: bytes, limit: int) -> Page:
        return await self.store.scan(self.state.namespace, start, stop, limit)

    def wake(self) -> None:
        self._woken.set()

    # Leading.

    async def load(self, highest_token: int) -> None:
        """Read the namespace's open records, and convert those of an earlier format."""
        loading = recovery.Recovery(self.state)
        for prefix in recovery.PREFIXES:
            async for page in self._pages(prefix):
                for key, data in page:
                    loading.load(prefix, key, data)
                if self.clock.mono() - self._committed_at >= _PULSE_US:
                    await self._commit({}, self._new_transaction())
        tx = self._new_transaction()
        loading.finish(tx)
        rewind.check_token(tx, highest_token, "this node")
        await self._commit_transaction(tx)
        if self.state.head.migrating:
            await self._migrate()

    async def _migrate(self) -> None:
        self._log.info("migrating", to_format=self.state.head.format)
        async for page in self._pages(migration.OLD_RECORDS):
            await self._carry_out([MigrateRecord(key, data) for key, data in page])
        apart = filter(self.state.is_apart_from_a_schedule, self.state.runs.values())
        await self._carry_out([LinkFormerTask(run.id) for run in apart])
        async for page in self._pages(migration.OLD_INDEX):
            await self._commit(dict.fromkeys(key for key, _ in page), self._new_transaction())
        self.state.head.migrating = False
        await self._commit_transaction(self._new_transaction())
        recovery.restart_leases(self.state, self.clock.mono())  # No heartbeat could be heard meanwhile.
        self._log.info("migrated", to_format=self.state.head.format)

    async def _carry_out(self, commands: Sequence[Command[None]]) -> None:
        self.inbox.clients.extend(map(Job, commands))
        while self.inbox:
            batch = Batch(self._new_transaction(), self.inbox, self.store, self.clock)
            await batch.decide()
            await self._commit_transaction(batch.tx)

    async def run(self) -> None:
        """Lead until asked to resign. Raises if deposed, or cut off from the store."""
        leaders = self._resources.leaders
        leaders.append(self)
        try:
            while not self._is_resigning:
                await self._turn()
                if not self.inbox:
                    await self._rest()
        finally:
            leaders.remove(self)
            for successor in leaders[:1]:
                successor.wake()
        self.committer.head.resigned = True
        await self._commit({}, self._new_transaction())

    def resign(self) -> None:
        self._is_resigning = True
        self.wake()

    def end(self, error: Unavailable) -> None:
        """Tell everyone who waits to try elsewhere. What they asked may or may not have happened."""
        self._ended = error
        if self._batch is not None:
            self.inbox.deferred += self._batch.jobs
        self.inbox.refuse_all(error)
        for outlet in self.outlets.values():
            outlet.close(error)
        for events in self._listeners.values():
            for event in events:
                event.set()

    async def _turn(self) -> None:
        self._woken.clear()
        tx = self._new_transaction()
        batch = self._batch = Batch(tx, self.inbox, self.store, self.clock)
        await batch.decide()
        await batch.tick(may_lapse=self._may_lapse(tx.now.mono))
        writes = flush(tx)
        proof = batch.proof
        if writes or tx.frames or proof is Proof.COMMIT or self._is_head_due(tx):
            await self._commit(writes, tx)
        elif proof is Proof.COMPARE:
            await self.committer.compare()
        else:
            await asyncio.sleep(0)
        self._batch = None
        self._report(tx)
        for job in batch.decided:
            if job.waiter is not None:
                job.reply()
        for session, frame in tx.frames.items():
            if outlet := self.outlets.get(session):
                outlet.send(frame)
        if self._listeners:
            followed = map(Following, (*tx.runs_at_rest, *tx.streams_grown))
            for subject in (*tx.runs_at_rest, *tx.leases_granted, *followed):
                for event in self._listeners.get(subject, ()):
                    event.set()

    def _is_head_due(self, tx: Transaction) -> bool:
        """Standbys read the head to learn that this node is alive, and whether its clock is trusted."""
        return tx.now.mono - self._committed_at >= self._pulse_us or self.clock.has_news_for(self.state.head, tx.now)

    @property
    def _pulse_us(self) -> int:
        return _PULSE_US if self._resources.leaders[0] is self else SLOW_PULSE_US

    def _may_lapse(self, now: Mono) -> bool:
        """After a stall of this process, heartbeats are still in the sockets. They go before lapses."""
        stall_us = now - self._expected_at
        self._expected_at = now
        if stall_us > _STALL_US and self._lapse_at is None:
            self._lapse_at = now + min(stall_us, 2 * SECOND_US)
            if stall_us > SECOND_US:
                self.state.leases.excuse_all()
        elif self._lapse_at is not None and now >= self._lapse_at:
            self._lapse_at = None
        return self._lapse_at is None

    def _new_transaction(self) -> Transaction:
        return Transaction(self.state, self.clock.now(), self.committer.token, Buffer(*self.store.limits))

    async def _commit_transaction(self, tx: Transaction) -> None:
        await self._commit(flush(tx), tx)
        self._report(tx)

    async def _commit(self, writes: dict[bytes, bytes | None], tx: Transaction) -> None:
        self.clock.store_in(self.committer.head, tx.now)
        began_at = self.clock.mono()
        await self.committer.commit(writes)
        self.state.metrics.commits.add(self.clock.mono() - began_at)
        self._committed_at = tx.now.mono
        if writes:
            self.batches_written += 1
            # A burst must not slip in between two measurements of the store.
            self.state.quota.used_bytes += sum(map(len, filter(None, writes.values())))

    def _report(self, tx: Transaction) -> None:
        for event, fields in tx.events:
            (self._log.info if event.startswith(_ROUTINE) else self._log.warning)(event, **fields)
        if self._resources.after_batch is not None:
            self._resources.after_batch(tx)

    def _pages(self, prefix: bytes) -> AsyncIterator[Page]:
        return pages(self.store, self.state.namespace, prefix, keys.end_of(prefix), _LOAD_PAGE)

    async def _rest(self) -> None:
        now = self.clock.now()
        wait_us = min([self._committed_at + self._pulse_us - now.mono, *waits_us(self.state, now)])
        if self._lapse_at is not None and not self.state.has_more:
            wait_us = max(wait_us, 5 * MILLISECOND_US)  # A lapse that is being put off is due all the while.
        if wait_us <= 0:
            return
        self.expect_pause(wait_us)
        alarm = asyncio.get_running_loop().call_later((wait_us + drift_us(wait_us)) / SECOND_US, self.wake)
        self._is_resting = True
        try:
            await self._woken.wait()
        finally:
            self._is_resting = False
            alarm.cancel()

    def expect_pause(self, us: int) -> None:
        """That much time without a turn is no stall."""
        self._expected_at += us

    @property
    def is_idle(self) -> bool:
        return self._is_resting and not self._woken.is_set()
