"""This node's part in one namespace: it leads, or stands by to.

A standby polls the head, and takes over by writing it. That needs no clock but its own monotonic one,
and a wrong guess costs only a change of leader.
"""

import asyncio
import contextlib
from dataclasses import dataclass

import structlog
from google.protobuf.message import DecodeError

from authority.clock.units import SECOND_US
from authority.core.quota import Quota
from authority.core.records import FORMAT
from authority.core.state import State
from authority.core.tally import Tally
from authority.node.clock import Clock
from authority.node.journal import LEAD_TIMEOUT_S, Deposed, Journal
from authority.node.keeper import Keeper, prune_full_store
from authority.node.leader import Leader
from authority.store.contract import Head, Store, StoreError, StoreFull
from authority.store.wire import records_pb2 as stored
from worker_sdk.errors import ClockfenceError, Unavailable

log = structlog.get_logger()

_POLL_S = 0.1
_UNCERTAIN_FOR_US = 2 * SECOND_US  # Nodes see the end of a shared outage a little apart.
_PATIENCE_S = 0.5
_LONGEST_FULL_PAUSE_S = 8.0
_UNUSED_FOR_US = 10 * SECOND_US


@dataclass(frozen=True)
class Identity:
    process: str
    host: str
    address: str
    prefers: tuple[str, ...] = ()  # The namespaces that it leads whenever it can.


class NotLeader(Unavailable):
    def __init__(self, message: str, leader: str = "") -> None:
        super().__init__(message)
        self.leader = leader


class UnusableStore(ClockfenceError):
    """Serving from it could damage it."""


class UnreadableHead(UnusableStore):
    pass


def decode_head(head: Head, store: str) -> stored.Head:
    try:
        record = stored.Head.FromString(head.value)
    except DecodeError:
        record = stored.Head()
    if record.format > FORMAT:
        raise UnusableStore(
            f"{store} has format {record.format}, and this version reads up to {FORMAT}. Upgrade clockfence"
        )
    if head.revision and not record.format:
        raise UnreadableHead(f"the head record of {store} cannot be read. Restore a backup, with --replace")
    return record


class Seat:
    def __init__(self, store: Store, namespace: str, clock: Clock, identity: Identity, quota: Quota) -> None:
        self.namespace = namespace
        self.leader: Leader | None = None
        self.head = stored.Head()  # As last seen.
        self.store_problem = ""
        self.tally = Tally()
        self.state: State | None = None  # From the start of a term, before there is a `leader`.
        self._store = store
        self._clock = clock
        self._identity = identity
        self._quota = quota
        self._highest_token = 0
        self._full_pause_s = 0.0
        self._log = log.bind(namespace=namespace)
        self._placed = asyncio.Event()  # It leads, or knows why not.
        self._stopping = False
        self._asked_at = clock.mono()

    async def lead(self) -> Leader:
        """The leader here, or NotLeader with where to go instead."""
        await self.placed()
        if self.leader is None:
            raise self._not_leader()
        return self.leader

    async def placed(self) -> None:
        self._asked_at = self._clock.mono()
        if not self._placed.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_S):
                    await self._placed.wait()

    @property
    def leader_address(self) -> str:
        return "" if self.head.resigned or self.store_problem else self.head.address

    def _not_leader(self) -> NotLeader:
        if self.store_problem:
            return NotLeader(f"the store is unavailable: {self.store_problem}")
        if self.leader_address in ("", self._identity.address):
            return NotLeader(f"the namespace {self.namespace!r} is changing leader")
        return NotLeader(f"this node stands by; {self.leader_address} leads", self.leader_address)

    async def run(self) -> None:
        while not self._stopping:
            try:
                if head := await self._await_vacancy():
                    await self._serve_term(head)
            except Deposed:
                self._log.info("standing_by", why="another node has written the head")
            except StoreError as error:
                if not self.store_problem:
                    self._log.error("store_unavailable", why=str(error))
                self.store_problem = str(error)
                self._placed.set()
                await (self._make_room() if isinstance(error, StoreFull) else asyncio.sleep(_POLL_S))
            except UnusableStore:
                raise
            except Exception:
                self._log.exception("term_failed")
                await asyncio.sleep(_POLL_S)

    async def _make_room(self) -> None:
        quota = self._quota
        try:
            await self._store.reclaim()
            quota.measured(*await self._store.usage())
            if quota.store_is_near_full:
                head = await self._store.head(self.namespace)
                state = State(self.namespace, decode_head(head, self._store.name), quota)
                await prune_full_store(self._store, state, self._clock, head)
        except StoreError as error:
            self._log.debug("no_room_made", why=str(error))
        # Defragmenting blocks each member in turn, so it is tried less and less often.
        self._full_pause_s = min(2 * self._full_pause_s or _POLL_S, _LONGEST_FULL_PAUSE_S)
        await asyncio.sleep(self._full_pause_s)

    @property
    def is_unused(self) -> bool:
        """It never held a schedule, and nobody is using it: a mistyped name, most likely."""
        state = self.leader.state if self.leader else None
        in_use = self.head.accepted or (state and (state.sessions or state.named_leases))
        return not in_use and self._clock.mono() - self._asked_at > _UNUSED_FOR_US

    def stop(self) -> None:
        self._stopping = True
        if self.leader is not None:
            self.leader.resign()

    def wake(self) -> None:
        if self.leader is not None:
            self.leader.wake()

    async def _await_vacancy(self) -> Head | None:
        first_look = not self.head.format
        seen, moved_at, rivalled_at = None, self._clock.mono(), self._clock.mono()
        while not self._stopping:
            head = await self._store.head(self.namespace)
            self.head = decode_head(head, self._store.name)
            if self.head.restoring:
                raise StoreError("a restore is under way. If it was interrupted, run it again")
            self._clock.restore_from(self.head)
            now = self._clock.now()
            if head.revision != seen:
                seen, moved_at = head.revision, now.mono
            self._highest_token = max(self._highest_token, self.head.token_base + head.revision - 1)
            if not (now.trusted and (self.head.uncertain or self._prefers > self.head.preferred)):
                rivalled_at = now.mono
            # This process holds the port, so a leader that had the same one is dead.
            was_here = first_look and (self.head.host, self.head.address) == self._place
            if (
                not head.revision
                or self.head.resigned
                or was_here
                or self.head.process == self._identity.process
                or now.mono - moved_at >= LEAD_TIMEOUT_S * SECOND_US
                or now.mono - rivalled_at >= _UNCERTAIN_FOR_US
            ):
                return head
            first_look, self.store_problem = False, ""
            self._placed.set()
            await asyncio.sleep(_POLL_S)
        return None

    @property
    def _prefers(self) -> bool:
        return self.namespace in self._identity.prefers

    @property
    def _place(self) -> tuple[str, str]:
        return self._identity.host, self._identity.address

    async def _serve_term(self, head: Head) -> None:
        record = stored.Head.FromString(head.value)
        record.format, record.term, record.batch, record.resigned = FORMAT, record.term + 1, 0, False
        record.process, (record.host, record.address) = self._identity.process, self._place
        record.preferred = self._prefers
        if not head.revision:
            # After a restore, this may be a namespace that the backup lacked. Its tokens must rise too.
            others = (await self._store.heads()).values()
            record.token_base = max((decode_head(other, self._store.name).token_base for other in others), default=0)
        self._clock.store_in(record, self._clock.now())
        if not self.store_problem:
            self._placed.clear()
        journal = Journal(self._store, self.namespace, record, head.revision)
        await journal.commit({})
        self.head, self.store_problem = record, ""
        leader = Leader(journal, self._clock, self._quota, self.tally)
        leader.state.skipped_tokens = range(record.token_base + head.revision, journal.token)
        self.state, keeper = leader.state, None
        try:
            await leader.load(self._highest_token)
            keeper = asyncio.create_task(self.keep(leader))
            self.leader, self._full_pause_s = leader, 0.0
            self._placed.set()
            self._log.info("leading", term=record.term, schedules=len(leader.state.schedules.by_id))
            if self._stopping:
                leader.resign()
            await leader.run()
        finally:
            if keeper is not None:
                keeper.cancel()
            self.leader = self.state = None
            self._highest_token = max(self._highest_token, journal.token - 1)
            self._placed.clear()
            leader.end(NotLeader(f"the namespace {self.namespace!r} is changing leader"))

    async def keep(self, leader: Leader) -> None:
        await Keeper.of(leader).run()
