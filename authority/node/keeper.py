"""Finds in the store what is soon due, and what need no longer be kept. The core decides what becomes of it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Self

import structlog
from google.protobuf.message import DecodeError

from authority.clock.units import SECOND_US
from authority.core import keys, pruning, stowing
from authority.core.batch import Batch, BatchFull, NotRead
from authority.core.catalog import term
from authority.core.state import State
from authority.node import chores
from authority.node.clock import Clock
from authority.node.inbox import Command
from authority.node.leader import Leader
from authority.store.contract import Head, Page, Store, StoreError, pages
from authority.store.wire import records_pb2 as stored
from authority.timetable import zones
from worker_sdk.enums import ScheduleType
from worker_sdk.errors import ClockfenceError

log = structlog.get_logger()

Perform = Callable[[Sequence[Command]], Awaitable[object]]

_PRUNE_EVERY_S = 1.0
_SWEEP_EVERY_S = 5.0
_CLEAN_PAGE_S = 0.25
_STAGING_GRACE_US = 5 * SECOND_US
_PAGE = 256
_ITEMS_AT_ONCE = 600  # So that pruning never holds up dispatch for long.


class Keeper:
    def __init__(self, store: Store, state: State, clock: Clock, perform: Perform, *, puts: bool = True) -> None:
        self._store, self._state, self._clock, self._perform, self._puts = store, state, clock, perform, puts
        self._catch_up: Callable[[], Awaitable[object]] = partial(perform, [])

    @classmethod
    def of(cls, leader: Leader) -> Self:
        """Its commands go in the workers' lane, so that no crowd of clients can make a stowed schedule late."""
        keeper = cls(
            leader.journal.store, leader.state, leader.clock, partial(leader.ask_all, lane=leader.inbox.workers)
        )
        keeper._catch_up = partial(leader.ask_all, [lambda batch: None])
        return keeper

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(_every(_PRUNE_EVERY_S, self.bring_back))
            group.create_task(_every(_SWEEP_EVERY_S, self.reindex))
            group.create_task(_every(_PRUNE_EVERY_S, self.prune))
            group.create_task(_every(_SWEEP_EVERY_S, self.sweep))

    async def bring_back(self) -> None:
        now = self._clock.now()
        soon_us = int(now.bound.latest if now.trusted and now.bound else now.mark) + self._state.quota.horizon_us
        if self._state.head.stowed:
            await asyncio.gather(*(self._admit_until(kind, soon_us) for kind in ScheduleType))

    async def reindex(self) -> None:
        """With new zone rules, a stowed cron schedule may be due sooner than its index says."""
        if self._state.head.stowed_tz_version != zones.TZ_VERSION:
            if self._state.head.stowed:
                await self._admit_until(ScheduleType.CRON, 2**63)
            self._state.head.stowed_tz_version = zones.TZ_VERSION

    async def _admit_until(self, kind: ScheduleType, until_us: int) -> None:
        of_kind = term("type", kind)
        async for page in pages(
            self._store, self._state.namespace, keys.index(of_kind), keys.indexed(of_kind, until_us, ""), _PAGE
        ):
            await self._perform([partial(stowing.bring_back_indexed, key=key) for key, _ in page])

    async def prune(self) -> None:
        if self._puts and self._state.head.undated_from and self._clock.now().trusted is not None:
            await self._date()
        if (now := self._clock.now().trusted) is not None:
            async for page in self._pages(keys.BURIED, keys.buried(now.earliest)):
                await self._in_groups(
                    [(partial(pruning.unbury, key=k, graves=f, puts=self._puts), f) for k, f in _filings(page)]
                )
        await self._prune_history()

    async def _date(self) -> None:
        since = self._state.head.undated_from
        self._state.head.undated_from = 0  # One that is made meanwhile sets it again.
        try:
            async for page in self._pages(keys.filing(since), keys.end_of(keys.HISTORY)):
                await self._perform([partial(pruning.date, filing=f) for _, f in _filings(page) if not f.at_us])
        except BaseException:
            self._state.head.undated_from = since
            raise

    async def _prune_history(self) -> None:
        state = self._state
        # Most rounds find nothing, so look at the oldest one first.
        start, size = keys.HISTORY, 1
        while state.head.history_bytes and (page := await self._scan(start, keys.end_of(keys.HISTORY), size)):
            now, due, freed_bytes = self._clock.now().trusted, [], 0
            for _, filing in (filings := _filings(page)):
                if not pruning.is_due(state, filing, now and now.earliest, freed_bytes):
                    if not filing.at_us:  # A leader died while it was dating these.
                        state.head.undated_from = min(filing.sequence, state.head.undated_from or filing.sequence)
                    break
                due.append((partial(pruning.prune, filing=filing, puts=self._puts), filing))
                freed_bytes += filing.size_bytes
            await self._in_groups(due)
            if len(due) < len(filings):
                return
            start, size = page[-1][0] + b"\0", _PAGE

    async def _in_groups(self, jobs: Sequence[tuple[Command, stored.Filing]]) -> None:
        group: list[Command] = []
        items = 0
        for number, (command, filing) in enumerate(jobs, 1):
            group.append(command)
            items += len(filing.runs) + len(filing.schedules) + len(filing.tasks)
            if items >= _ITEMS_AT_ONCE or number == len(jobs):
                await self._perform(group)
                group, items = [], 0

    async def sweep(self) -> None:
        """A value stays while any record that once named it still does, or if it was staged just now."""
        state, seen_since, in_use = self._state, self._clock.mono() - _STAGING_GRACE_US, b""
        if state.touched:
            await self._catch_up()  # Whatever staged a value before then has been decided.
        async for page in self._pages(keys.USES, keys.end_of(keys.USES)):
            users = [key.split(b"/", 2)[2] for key, _ in page]
            places = [(b"open/" + user, b"done/" + user, b"later/" + user.partition(b"/")[2]) for user in users]
            found = await self._store.get(state.namespace, [key for three in places for key in three])
            records = (found[at : at + 3] for at in range(0, len(found), 3))
            commands: list[Command] = []
            for reference, uses in groupby(page, key=lambda use: use[1]):
                stale = []
                for key, _ in uses:
                    if any(record and reference in record for record in next(records)):
                        in_use = reference
                    elif in_use != reference or not key.endswith(b"/" + keys.ITSELF.encode()):
                        stale.append(key)
                if stale:
                    commands.append(
                        partial(pruning.sweep, reference=reference.decode(), stale=stale, seen_since=seen_since)
                    )
            if commands:
                await self._perform(commands)
            elif len(page) == _PAGE:
                await asyncio.sleep(_CLEAN_PAGE_S)
        state.touched = {reference: at for reference, at in state.touched.items() if at >= seen_since}

    def _pages(self, start: bytes, stop: bytes) -> AsyncIterator[Page]:
        return pages(self._store, self._state.namespace, start, stop, _PAGE)

    async def _scan(self, start: bytes, stop: bytes, limit: int) -> Page:
        return await self._store.scan(self._state.namespace, start, stop, limit)


async def prune_full_store(store: Store, state: State, clock: Clock, head: Head) -> None:
    """Nobody can lead a store that takes no put. Deletions still work, under a compare of the head."""

    async def perform(commands: Sequence[Command]) -> None:
        for command in commands:
            batch, done = Batch(state, clock.now(), 0), False
            while not done:
                try:
                    command(batch)
                    done = True
                except NotRead as miss:
                    batch.fetched.update(zip(miss.keys, await store.get(state.namespace, miss.keys), strict=True))
                    continue
                except BatchFull:
                    pass
                if (writes := batch.seal()) and await store.commit(
                    state.namespace, head.revision, None, writes
                ) != head:
                    raise StoreError("the store takes writes again")
                batch = Batch(state, clock.now(), 0)

    await Keeper(store, state, clock, perform, puts=False).prune()


def _filings(page: Page) -> list[tuple[bytes, stored.Filing]]:
    readable = []
    for key, data in page:
        with contextlib.suppress(DecodeError):
            readable.append((key, stored.Filing.FromString(data)))
    return readable


async def _every(seconds: float, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await work()
        except (StoreError, ClockfenceError):
            pass  # The leader reports a store that is down.
        except Exception:
            log.exception("keeping_failed")  # The other chores must go on.
        await chores.rest(seconds)
