"""Pages of runs, schedules and steps: live ones from the leader's memory, finished ones from the store."""

import contextlib
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any, Generic, NamedTuple, TypeVar

from google.protobuf.message import Message

from authority.api import staging
from authority.clock.gate import Now
from authority.core import keys, queries, records, views
from authority.core.batch import UNREADABLE, Batch
from authority.core.catalog import START, Position
from authority.core.keys import Kind
from authority.core.model import Run, Schedule, Stowed
from authority.core.queries import PAGE_ITEMS, Query
from authority.node.leader import Leader
from authority.store.wire import records_pb2 as stored
from worker_sdk import codes
from worker_sdk.enums import RunState, ScheduleState, ScheduleType
from worker_sdk.errors import InvalidRequest
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types

T = TypeVar("T", Run, Schedule)
M = TypeVar("M", bound=Message)

_POSTINGS_PER_PAGE = 256
_NEWEST = 2**63 - 1

# A page token says where to go on: after a live position, or at a posting and an offset into it.
_Token = tuple[str, int, Any]
_LIVE: _Token = ("live", *START)
_FILED: _Token = ("filed", _NEWEST, 0)
HISTORY_PAGE = json.dumps(_FILED).encode()


class Glance(NamedTuple):
    """Asks for only the first few of a page, without their large values."""

    items: int


class _Part(NamedTuple, Generic[M]):
    items: list[tuple[Position, M]]
    resume_after: Position | None  # None if there is no more.


class _Found(Generic[M]):
    """Items, each with the token that resumes after it; and the token for after them all."""

    def __init__(self, items: list[tuple[_Token, M]], then: _Token | None) -> None:
        self.items, self.then = items, then

    async def page(self, leader: Leader, glance: Glance | None = None) -> dict[str, Any]:
        """As many as fit into one answer."""
        messages = [message for _, message in self.items]
        del messages[glance.items if glance else staging.fitting(messages) :]
        then = self.then if len(messages) == len(self.items) else self.items[len(messages) - 1][0]
        if glance:
            staging.leave_out(*messages)
        await staging.unstage(leader, *messages)
        return {"items": messages, "next_page": json.dumps(then).encode() if then else b""}


def _decode(page: bytes, first: _Token, **forms: type) -> _Token:
    try:
        phase, number, rest = json.loads(page) if page else first
        if type(number) is int and abs(number) <= 2**63 and type(rest) is forms[phase]:
            return phase, number, rest
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise InvalidRequest("the page token is not one that this listing gave")


async def list_schedules(
    leader: Leader, request: api.ListSchedulesRequest, glance: Glance | None = None
) -> api.SchedulePage:
    state = codes.SCHEDULE_STATES.member(request.state) if request.state else None
    query = Query(
        action=request.action,
        state=state or "",
        type=codes.SCHEDULE_TYPES.member(request.type) if request.type else "",
        labels=dict(request.labels),
        most=glance.items if glance else PAGE_ITEMS,
        applied_from=request.applied_from,
        start_us=request.start_us if request.HasField("start_us") else None,
        end_us=request.end_us if request.HasField("end_us") else None,
    )
    token = _decode(request.page, _LIVE if state is None or state.live else _FILED, live=str, filed=int)

    def live(batch: Batch) -> _Part[types.Schedule]:
        page = queries.live_page(batch.state.schedules, query, token[1:])
        items = [(at, views.schedule_message(item, batch.state.next_at(item))) for at, item in page.items]
        return _Part(items, page.resume_after)

    def stowed(one: Stowed) -> types.Schedule | None:
        return views.schedule_message(one.schedule, one.at) if query.matches(one.schedule) else None

    if token[0] == "live":
        terms = query.stowed_terms(ScheduleType) if state in (None, ScheduleState.ACTIVE) else []
        found = await _pending(leader, query, token[1:], live, terms, stowed, then=None)
    elif query.start_us is None and query.end_us is None:
        await leader.ask(lambda batch: None)
        filed, then = await _history(leader, Kind.SCHEDULE, records.decode_schedule, query, token)
        found = _Found([(at, views.schedule_message(item, None)) for at, item in filed], then)
    else:
        found = _Found([], None)  # A finished schedule has no next time to be in range.
    return api.SchedulePage(**await found.page(leader, glance))


async def list_runs(leader: Leader, request: api.ListRunsRequest, glance: Glance | None = None) -> api.RunPage:
    state = codes.RUN_STATES.member(request.state) if request.state else None
    query = Query(
        action=request.action,
        state=state or "",
        labels=dict(request.labels),
        most=glance.items if glance else PAGE_ITEMS,
        schedule_id=request.schedule_id,
        start_us=request.since_us if request.HasField("since_us") else None,
        end_us=request.until_us if request.HasField("until_us") else None,
    )
    token = _decode(request.page, _LIVE, live=str, filed=int)

    def wanted(run: Run) -> bool:
        return query.covers(queries.listed_at_us(run))

    def own(batch: Batch) -> list[tuple[_Token, types.Run]]:
        """The run that has its schedule's id is in no index under that id."""
        run = batch.find_run(query.schedule_id)
        fits = run and not run.pruned and query.matches(run) and wanted(run)
        return [(token, views.run_message(run, batch.now))] if run and fits else []

    def live(batch: Batch) -> _Part[types.Run]:
        page = queries.live_page(batch.state.runs, query, token[1:])
        return _Part([(at, views.run_message(run, batch.now)) for at, run in page.items], page.resume_after)

    def stowed(one: Stowed) -> types.Run | None:
        return views.run_message(one.work, asked) if isinstance(one.work, Run) and query.matches(one.work) else None

    if token[0] == "live":
        first = await leader.ask(own) if query.schedule_id and not request.page else []
        could_be_stowed, asked = state in (None, RunState.READY) and not query.schedule_id, leader.clock.now()
        terms = query.stowed_terms((ScheduleType.DELAYED, ScheduleType.SCHEDULED)) if could_be_stowed else []
        history = _FILED if state is None or state.finished else None
        found = await _pending(leader, query, token[1:], live, terms, stowed, then=history)
        found.items[:0] = first
    else:
        now: Now = await leader.ask(lambda batch: batch.now)
        filed, then = await _history(leader, Kind.RUN, records.decode_run, query, token)
        found = _Found([(at, views.run_message(run, now)) for at, run in filed if wanted(run)], then)
    return api.RunPage(**await found.page(leader, glance))


def _live(position: Position) -> _Token:
    return ("live", *position)


async def _pending(
    leader: Leader,
    query: Query,
    after: Position,
    live: Callable[[Batch], _Part[M]],
    terms: list[str],
    stowed: Callable[[Stowed], M | None],
    then: _Token | None,
) -> _Found[M]:
    """What is in memory and what is stowed, as one list in order of time."""
    parts = [await leader.ask(live)]
    if terms and leader.state.head.stowed:
        # Memory is read before and after the store, so that what moves between the two is in one of the three.
        parts += [await _stowed_part(leader, query, after, terms, stowed), await leader.ask(live)]
    end = min((part.resume_after for part in parts if part.resume_after), default=None)
    known = {at: item for part in parts for at, item in part.items if end is None or at <= end}
    if len(known) > query.most:
        end = sorted(known)[query.most - 1]
    return _Found([(_live(at), known[at]) for at in sorted(known)[: query.most]], _live(end) if end else then)


async def _stowed_part(
    leader: Leader, query: Query, after: Position, terms: list[str], view: Callable[[Stowed], M | None]
) -> _Part[M]:
    after, end_us = max(after, (query.start_us or 0, "")), _NEWEST if query.end_us is None else query.end_us + 1
    ranges = [(keys.indexed(term, *after) + b"\0", keys.indexed(term, end_us, "")) for term in terms]
    pages = [await leader.scan(start, stop, query.most) for start, stop in ranges if start < stop]
    positions = sorted(keys.index_position(key) for page in pages for key, _ in page)[: query.most]
    items = []
    for at, data in zip(positions, await leader.get([keys.stowed(id) for _, id in positions]), strict=True):
        with contextlib.suppress(*UNREADABLE):
            if data and int((one := records.decode_stowed(data)).at) == at[0] and (item := view(one)) is not None:
                items.append((at, item))
    return _Part(items, positions[-1] if len(positions) == query.most else None)


async def _history(
    leader: Leader, kind: Kind, decode: Callable[[bytes], T], query: Query, token: _Token
) -> tuple[list[tuple[_Token, T]], _Token | None]:
    entries: list[tuple[int, int, str]] = []
    then: _Token | None = None
    async with contextlib.aclosing(_filed_ids(leader, kind, query, token)) as ids:
        async for sequence, offset, id in ids:
            if len(entries) == query.most:
                then = ("filed", sequence, offset)
                break
            entries.append((sequence, offset, id))
    found = []
    records = await leader.get([keys.done(kind, id) for _, _, id in entries])
    for (sequence, offset, _), data in zip(entries, records, strict=True):
        try:
            item = decode(data) if data else None
        except UNREADABLE:
            continue  # Asking for it by id gives the cause.
        # A posting is stale if its item has been reopened since.
        if item is not None and item.filed == sequence and not item.pruned and query.matches(item):
            found.append((("filed", sequence, offset + 1), item))
    return found, then


async def _filed_ids(
    leader: Leader, kind: Kind, query: Query, token: _Token
) -> AsyncGenerator[tuple[int, int, str], None]:
    term = query.history_term()
    start, stop = (keys.posting(kind, term, min(max(token[1], 0), _NEWEST)), keys.end_of(keys.postings(kind, term)))
    limit = 4  # One posting may hold a thousand ids, or one.
    while postings := await leader.scan(start, stop, limit):
        for key, data in postings:
            posting, sequence = stored.Posting.FromString(data), keys.posting_sequence(key)
            if query.start_us is not None and 0 < posting.filed_at_us < query.start_us:
                return
            for offset, id in enumerate(reversed(posting.ids)):
                if sequence != token[1] or offset >= token[2]:
                    yield sequence, offset, id
        if len(postings) < limit:
            return
        start, limit = postings[-1][0] + b"\0", _POSTINGS_PER_PAGE


async def all_runs(leader: Leader, request: api.ListRunsRequest) -> AsyncIterator[types.Run]:
    while True:
        page = await list_runs(leader, request)
        for run in page.items:
            yield run
        if not page.next_page:
            return
        request.page = page.next_page


async def list_steps(leader: Leader, request: api.ListStepsRequest) -> api.StepPage:
    """Open steps come first, so one that is settled meanwhile comes twice rather than not at all."""
    phase, _, after = _decode(request.page, ("open", 0, ""), open=str, done=str)

    def open_steps(batch: Batch) -> list[tuple[_Token, types.Step]]:
        steps = batch.state.open_steps.get(batch.run(request.run_id).id, {}) if phase == "open" else {}
        copies = ((slot, steps[slot].SerializeToString()) for slot in sorted(steps) if slot > after)
        return [(("open", 0, slot), types.Step.FromString(data)) for slot, data in copies]

    items = await leader.ask(open_steps)
    prefix = keys.steps_of(request.run_id)
    start = prefix + (after.encode(errors="replace") + b"\0" if phase == "done" else b"")
    done = await leader.scan(start, keys.end_of(prefix), 2 * PAGE_ITEMS)
    items += [(("done", 0, key[len(prefix) :].decode()), stored.Step.FromString(data).step) for key, data in done]
    return api.StepPage(**await _Found(items, items[-1][0] if len(done) == 2 * PAGE_ITEMS else None).page(leader))
