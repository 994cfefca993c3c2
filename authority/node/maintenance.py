"""Finds in the store what is soon due, and what need no longer be kept. The core decides what becomes of it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from itertools import groupby

from google.protobuf.message import DecodeError

from authority.clock.units import SECOND_US, Utc
from authority.core import commands
from authority.core.commands import Command
from authority.core.query.indexes import term
from authority.core.state import State
from authority.core.storage import cache, keys, large_values, pruning
from authority.core.storage.buffer import BatchFull, Buffer, NotRead
from authority.core.storage.transaction import Transaction
from authority.log import log
from authority.node import periodic
from authority.node.clock import Clock
from authority.node.inbox import Lane
from authority.node.leader import Leader
from authority.store.contract import Head, Page, Store, StoreError, pages
from authority.store.wire import records_pb2 as stored
from authority.timetable import zones
from worker_sdk.enums import ScheduleState, ScheduleType
from worker_sdk.errors import ClockfenceError

Perform = Callable[[Sequence[Command[None]]], Awaitable[object]]

_OFTEN_S = 1.0
_SELDOM_S = 5.0
_IDLE_US = 30 * SECOND_US  # A namespace that writes nothing is pruned and swept this often.
_CLEAN_PAGE_S = 0.25
_PAGE = 256
_ITEMS_AT_ONCE = 600  # This keeps pruning from holding up dispatch for long.
_END_OF_TIME_US = 2**62


async def maintain(leader: Leader) -> None:
    """Runs for as long as the term does."""
    maintenance = of_leader(leader)
    async with asyncio.TaskGroup() as group:
        group.create_task(_every(_OFTEN_S, maintenance.load_due))
        group.create_task(_every(_SELDOM_S, maintenance.reindex))
        group.create_task(_every(_OFTEN_S, _unless_idle(leader, maintenance.prune)))
        group.create_task(_every(_SELDOM_S, _unless_idle(leader, maintenance.sweep)))


def of_leader(leader: Leader) -> "Maintenance":
    """Its commands go in the workers' lane, so that no crowd of clients can make an evicted task late."""
    return Maintenance(leader.store, leader.state, leader.clock, partial(leader.ask_all, lane=Lane.WORKERS))


class Maintenance:
    def __init__(self, store: Store, state: State, clock: Clock, perform: Perform, *, puts: bool = True) -> None:
        self._store = store
        self._state = state
        self._clock = clock
        self._perform = perform
        self._puts = puts

    # Evicted tasks.

    async def load_due(self) -> None:
        """Load the tasks that are due within the horizon, soonest first."""
        if (first_wake := cache.first_wake(self._state)) is None:
            return
        now = self._clock.now()
        until = (now.trusted.latest if now.trusted else now.mark) + self._state.quota.horizon_us
        if first_wake > until:
            return
        next_wake: Utc | None = first_wake
        while next_wake is not None and next_wake <= until:
            await self._perform([commands.BeginWakeScan()])
            # Loading a task deletes its key, so each scan starts afresh. Only the keys of unreadable tasks stay.
            limit = _PAGE + len(self._state.set_aside)
            page = await self._scan(keys.WAKES, keys.wake(int(until) + 1), limit)
            await self._perform([commands.LoadTask(keys.wake_position(key)[1], key) for key, _ in page])
            if len(page) == limit:
                next_wake = Utc(keys.wake_position(page[-1][0])[0])
            else:
                next_wake = await self._first_wake_after(until)
            await self._perform([commands.EndWakeScan(next_wake)])

    async def _first_wake_after(self, after: Utc) -> Utc | None:
        """The range grows step by step, because etcd counts every key in a range whatever the limit."""
        width_us = SECOND_US
        while True:
            stop_us = min(int(after) + width_us, _END_OF_TIME_US)
            if page := await self._scan(keys.wake(int(after) + 1), keys.wake(stop_us), 1):
                return Utc(keys.wake_position(page[0][0])[0])
            if stop_us == _END_OF_TIME_US:
                return None
            width_us *= 64

    async def reindex(self) -> None:
        """With new zone rules, an evicted cron schedule may be due at another time than its index says."""
        head = self._state.head
        if head.evicted_tz_version == zones.TZ_VERSION:
            return
        groups = (term("type", ScheduleType.CRON), term("state", ScheduleState.PAUSED)) if self._state.evicted else ()
        for prefix in map(keys.index, groups):
            async for page in self._pages(prefix, keys.end_of(prefix)):
                await self._perform([commands.LoadTask(task_id.decode(), key) for key, task_id in page])
        head.evicted_tz_version = zones.TZ_VERSION

    # History.

    async def prune(self) -> None:
        if self._puts and self._state.head.undated_from and self._clock.now().trusted is not None:
            await self._date_filings()
        if (now := self._clock.now().trusted) is not None:
            async for page in self._pages(keys.TOMBSTONES, keys.tombstones(now.earliest)):
                groups = _filings(page)
                await self._in_parts([(commands.RemoveTombstones(key, one, self._puts), one) for key, one in groups])
            await self._prune_streams(now.earliest)
        await self._prune_history()

    async def _prune_streams(self, now: Utc) -> None:
        stop = keys.finished_stream(int(now) - self._state.quota.stream_retention_us)
        async for page in self._pages(keys.STREAMS, stop):
            await self._perform([commands.PruneStream(key, filed) for key, filed in page])

    async def _date_filings(self) -> None:
        since = self._state.head.undated_from
        self._state.head.undated_from = 0  # A filing that is made meanwhile sets it again.
        try:
            async for page in self._pages(keys.filing(since), keys.end_of(keys.HISTORY)):
                await self._perform([commands.DateFiling(filing) for _, filing in _filings(page) if not filing.at_us])
        except BaseException:
            self._state.head.undated_from = since
            raise

    async def _prune_history(self) -> None:
        head = self._state.head
        start = keys.HISTORY
        size = 1  # Most rounds find nothing, so the first look is at the oldest filing alone.
        while head.history_bytes and (page := await self._scan(start, keys.end_of(keys.HISTORY), size)):
            now = self._clock.now().trusted
            due: list[tuple[Command[None], stored.Filing]] = []
            freed_bytes = 0
            filings = _filings(page)
            for _, filing in filings:
                if not pruning.is_due(self._state, filing, now and now.earliest, freed_bytes):
                    if not filing.at_us:  # A leader died while it was dating these.
                        head.undated_from = min(filing.sequence, head.undated_from or filing.sequence)
                    break
                due.append((commands.Prune(filing, self._puts), filing))
                freed_bytes += filing.size_bytes
            await self._in_parts(due)
            if len(due) < len(filings):
                return
            start = page[-1][0] + b"\0"
            size = _PAGE

    async def _in_parts(self, jobs: Sequence[tuple[Command[None], stored.Filing]]) -> None:
        part: list[Command[None]] = []
        items = 0
        for number, (command, filing) in enumerate(jobs, 1):
            part.append(command)
            items += max(len(filing.runs), len(filing.schedules)) + len(filing.cursors)
            if items >= _ITEMS_AT_ONCE or number == len(jobs):
                await self._perform(part)
                part = []
                items = 0

    # Large values.

    async def sweep(self) -> None:
        """A value stays while any record that once named it still does, or if it was written just now."""
        state = self._state
        unused_since = self._clock.mono() - large_values.GRACE_US
        if state.values_used_at:
            await self._perform([commands.Commit()])  # The store then has every record that named a value earlier.
        last_in_use = b""
        async for page in self._pages(keys.USES, keys.end_of(keys.USES)):
            places = [place for key, _ in page for place in keys.places_of_user(key)]
            records = dict(zip(places, await self._store.get(state.namespace, places), strict=True))
            sweeps = []
            for reference, uses in groupby(page, key=lambda use: use[1]):
                stale = []
                for key, _ in uses:
                    if any(reference in (records[place] or b"") for place in keys.places_of_user(key)):
                        last_in_use = reference
                    elif last_in_use != reference or key != keys.use(reference.decode(), keys.ITSELF):
                        stale.append(key)
                if stale:
                    sweeps.append(commands.SweepValue(reference.decode(), stale, unused_since))
            if sweeps:
                await self._perform(sweeps)
            elif len(page) == _PAGE:
                await asyncio.sleep(_CLEAN_PAGE_S)
        state.values_used_at = {reference: at for reference, at in state.values_used_at.items() if at >= unused_since}

    def _pages(self, start: bytes, stop: bytes) -> AsyncIterator[Page]:
        return pages(self._store, self._state.namespace, start, stop, _PAGE)

    async def _scan(self, start: bytes, stop: bytes, limit: int) -> Page:
        return await self._store.scan(self._state.namespace, start, stop, limit)


async def prune_full_store(store: Store, state: State, clock: Clock, head: Head) -> None:
    """Nobody can lead a store that takes no put. Deletions still work, under a compare of the head."""

    async def perform_part(command: Command[None]) -> bool:
        tx = Transaction(state, clock.now(), 0, Buffer(*store.limits))
        is_done = False
        with contextlib.suppress(BatchFull):
            while not is_done:
                try:
                    command.apply(tx)
                    is_done = True
                except NotRead as miss:
                    tx.buffer.fetched.update(zip(miss.keys, await store.get(state.namespace, miss.keys), strict=True))
        if tx.buffer.writes and await store.commit(state.namespace, head.revision, None, tx.buffer.writes) != head:
            raise StoreError("the store takes writes again")
        return is_done

    async def perform(some: Sequence[Command[None]]) -> None:
        for command in some:
            while not await perform_part(command):
                pass

    await Maintenance(store, state, clock, perform, puts=False).prune()


def _filings(page: Page) -> list[tuple[bytes, stored.Filing]]:
    readable = []
    for key, data in page:
        with contextlib.suppress(DecodeError):
            readable.append((key, stored.Filing.FromString(data)))
    return readable


def _unless_idle(leader: Leader, work: Callable[[], Awaitable[None]]) -> Callable[[], Awaitable[None]]:
    """While a namespace writes nothing, only the passing of time can give this work to do."""
    done_after = -1
    done_at = leader.clock.mono()

    async def work_if_needed() -> None:
        nonlocal done_after, done_at
        state = leader.state
        idle_us = min(_IDLE_US, state.quota.retention_us, state.quota.dedupe_us, state.quota.stream_retention_us)
        is_pressing = state.values_used_at or state.head.history_bytes > state.quota.history_limit_bytes
        if leader.batches_written != done_after or is_pressing or leader.clock.mono() - done_at >= idle_us:
            began = (leader.batches_written, leader.clock.mono())
            await work()
            done_after, done_at = began

    return work_if_needed


async def _every(seconds: float, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await work()
        except (StoreError, ClockfenceError):
            pass  # The leader reports a store that is down.
        except Exception:
            log.exception("maintenance_failed")  # The other kinds of maintenance must go on.
        await periodic.rest(seconds)
