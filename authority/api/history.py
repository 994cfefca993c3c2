"""Pages of finished runs and schedules, from the store's postings. The one that finished last comes first."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import NamedTuple

from authority.api.paging import Found, Phase, Token
from authority.core import commands
from authority.core.model.run import CANCELLED
from authority.core.model.schedule import Schedule
from authority.core.query import views
from authority.core.query.filters import Filter
from authority.core.storage import codec, keys
from authority.core.storage.buffer import UNREADABLE
from authority.core.storage.history import CANCELLED_TERM
from authority.core.storage.keys import Kind
from authority.node.leader import Leader
from authority.store.wire import records_pb2 as stored
from worker_sdk.wire import types_pb2 as types

_LAST_TOKEN = 2**63 - 1
_POSTINGS_AT_ONCE = 256
_POSTINGS_PASSED_OVER = 2000  # By one page, so that a filter which matches little still gets an answer soon.

NEWEST = Token(Phase.HISTORY, _LAST_TOKEN, 0)


class _Entry(NamedTuple):
    at: Token
    id: str  # Empty for a posting that has nothing for the filter.

    @property
    def after(self) -> Token:
        return self.at._replace(rest=self.at.rest + 1)


async def runs(leader: Leader, wanted: Filter, token: Token) -> Found[types.Run]:
    now = await leader.ask(commands.ReadClock())
    entries, then = await _entries(_run_entries(leader, wanted, token), wanted.most)
    items = []
    for entry, data in zip(entries, await leader.get([keys.done(Kind.RUN, id) for _, id in entries]), strict=True):
        with contextlib.suppress(*UNREADABLE):  # Asking for it by its id gives the cause.
            run = codec.decode_run(data) if data else None
            # An entry is stale if its run has been reopened since.
            is_current = run is not None and run.filed == entry.at.number and not run.pruned
            if run is not None and is_current and wanted.matches(run) and wanted.covers(int(run.scheduled_at)):
                items.append((entry.after, views.run_message(run, now)))
    return Found(items, then)


async def schedules(leader: Leader, wanted: Filter, token: Token) -> Found[types.Schedule]:
    entries, then = await _entries(_posted(leader, Kind.SCHEDULE, wanted.history_terms()[0], token), wanted.most)
    records = await leader.get([keys.done(kind, id) for _, id in entries for kind in (Kind.SCHEDULE, Kind.RUN)])
    items = []
    for entry, own, of_run in zip(entries, records[::2], records[1::2], strict=True):
        with contextlib.suppress(*UNREADABLE):
            schedule = _schedule_in(own, of_run)
            if schedule and schedule.filed == entry.at.number and not schedule.pruned and wanted.matches(schedule):
                items.append((entry.after, views.schedule_message(schedule, None)))
    return Found(items, then)


def _schedule_in(own: bytes | None, of_run: bytes | None) -> Schedule | None:
    if own:
        return codec.decode_schedule(own)
    return codec.decode_run(of_run).embedded if of_run else None


async def _entries(source: AsyncGenerator[_Entry, None], most: int) -> tuple[list[_Entry], Token | None]:
    entries: list[_Entry] = []
    passed_over = 0
    async with contextlib.aclosing(source):
        async for entry in source:
            if len(entries) == most or passed_over == _POSTINGS_PASSED_OVER:
                return entries, entry.at
            if entry.id:
                entries.append(entry)
            else:
                passed_over += 1
    return entries, None


async def _run_entries(leader: Leader, wanted: Filter, token: Token) -> AsyncGenerator[_Entry, None]:
    """The run that has the id asked for is in no posting under it. It takes the offset -1 in its own batch."""
    namesake: _Entry | None = None
    if wanted.schedule_id:
        [data] = await leader.get([keys.done(Kind.RUN, wanted.schedule_id)])
        with contextlib.suppress(*UNREADABLE):
            filed = codec.decode_run(data).filed if data else 0
            if filed and (filed < token.number or (filed == token.number and token.rest < 0)):
                namesake = _Entry(Token(Phase.HISTORY, filed, -1), wanted.schedule_id)
    async with contextlib.aclosing(_runs_posted(leader, wanted, token)) as entries:
        async for entry in entries:
            if namesake and namesake.at.number >= entry.at.number:
                yield namesake
                namesake = None
            if not entry.id or entry.id != wanted.schedule_id:
                yield entry
    if namesake:
        yield namesake


async def _runs_posted(leader: Leader, wanted: Filter, token: Token) -> AsyncGenerator[_Entry, None]:
    """Of the runs that finished before a time, only cancelled ones can have been scheduled after it."""
    since_us = wanted.start_us
    if token.phase is Phase.HISTORY:
        async with contextlib.aclosing(_narrowed_postings(leader, wanted, token)) as postings:
            async for number, posting, candidates in postings:
                if since_us is not None and 0 < posting.filed_at_us < since_us:
                    token = Token(Phase.CANCELLED_EARLY, number, 0)
                    break
                if candidates is not None and not candidates:
                    yield _Entry(Token(token.phase, number, 0), "")
                    continue
                for entry in _entries_in(posting, number, token, candidates):
                    yield entry
    if token.phase is Phase.CANCELLED_EARLY and wanted.state in ("", CANCELLED):
        async with contextlib.aclosing(_postings(leader, Kind.RUN, CANCELLED_TERM, token)) as postings:
            async for number, posting in postings:
                if not posting.HasField("latest_us") or posting.latest_us >= (since_us or 0):
                    for entry in _entries_in(posting, number, token):
                        yield entry


async def _narrowed_postings(
    leader: Leader, wanted: Filter, token: Token
) -> AsyncGenerator[tuple[int, stored.Posting, set[str] | None], None]:
    """Each posting of the filter's first term, with those of its ids that the rest of the filter allows. None is all.

    Comparing postings costs far less than reading each run to see whether it matches.
    """
    first, *others = wanted.history_terms()
    async with contextlib.aclosing(_pages_of_postings(leader, Kind.RUN, first, token)) as pages:
        async for page in pages:
            candidates: dict[int, set[str] | None] = {
                number: set() if posting.HasField("earliest_us") and wanted.ends_before(posting.earliest_us) else None
                for number, posting in page
            }
            for term in others:
                remaining = [(number, posting) for number, posting in page if candidates[number] != set()]
                found = await leader.get([keys.posting(Kind.RUN, term, number) for number, _ in remaining])
                for (number, posting), data in zip(remaining, found, strict=True):
                    other = stored.Posting.FromString(data or b"")
                    candidates[number] = set(candidates[number] or posting.ids).intersection(other.ids)
            for number, posting in page:
                yield number, posting, candidates[number]


async def _posted(leader: Leader, kind: Kind, term: str, token: Token) -> AsyncGenerator[_Entry, None]:
    async with contextlib.aclosing(_postings(leader, kind, term, token)) as postings:
        async for number, posting in postings:
            for entry in _entries_in(posting, number, token):
                yield entry


def _entries_in(posting: stored.Posting, number: int, token: Token, only: set[str] | None = None) -> Iterator[_Entry]:
    first = token.rest if number == token.number else 0
    for offset, id in enumerate(reversed(posting.ids)):
        if offset >= first and (only is None or id in only):
            yield _Entry(Token(token.phase, number, offset), id)


async def _postings(
    leader: Leader, kind: Kind, term: str, token: Token
) -> AsyncGenerator[tuple[int, stored.Posting], None]:
    async with contextlib.aclosing(_pages_of_postings(leader, kind, term, token)) as pages:
        async for page in pages:
            for numbered in page:
                yield numbered


async def _pages_of_postings(
    leader: Leader, kind: Kind, term: str, token: Token
) -> AsyncGenerator[list[tuple[int, stored.Posting]], None]:
    start = keys.posting(kind, term, min(max(token.number, 0), _LAST_TOKEN))
    stop = keys.end_of(keys.postings(kind, term))
    limit = 4  # One posting may hold a thousand ids, or one.
    while page := await leader.scan(start, stop, limit):
        yield [(keys.posting_token(key), stored.Posting.FromString(data)) for key, data in page]
        if len(page) < limit:
            return
        start = page[-1][0] + b"\0"
        limit = min(4 * limit, _POSTINGS_AT_ONCE)
