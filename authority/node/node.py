"""One authority process: a clock, a store, and a seat for each namespace that it serves."""

import asyncio
import contextlib
from collections.abc import Sequence

import structlog

from authority.core.quota import Quota
from authority.node import chores
from authority.node.clock import Clock
from authority.node.seat import Identity, NotLeader, Seat, decode_head
from authority.store.contract import Store, StoreError, Usage
from worker_sdk.codes import check_namespace
from worker_sdk.errors import LimitExceeded
from worker_sdk.wire import authority_pb2 as api

log = structlog.get_logger()

MAX_NAMESPACES = 64
_MEASURE_S = 1.0
_DISCOVER_S = 2.0


class Node:
    def __init__(
        self, store: Store, clock: Clock, identity: Identity, quota: Quota, namespaces: Sequence[str] = ()
    ) -> None:
        """With no `namespaces`, it serves whichever are asked for."""
        self.store = store
        self.clock = clock
        self.quota = quota
        self.alerts: list[api.Alert] = []  # Those that are firing.
        self.seats: dict[str, Seat] = {}
        self._identity = identity
        self._only = [check_namespace(name) for name in namespaces]
        self._group: asyncio.TaskGroup | None = None
        self._stopping = asyncio.Event()
        clock.watchers.append(self._wake_seats)

    async def find_seat(self, namespace: str) -> Seat:
        """Like `seat`; but for a namespace that is another node's, the refusal says whose."""
        if self._only and check_namespace(namespace) not in self._only:
            head = decode_head(await self.store.head(namespace), self.store.name)
            raise NotLeader(
                f"this node does not serve the namespace {namespace!r}", "" if head.resigned else head.address
            )
        return self.seat(namespace)

    def seat(self, namespace: str) -> Seat:
        if (seat := self.seats.get(namespace)) is not None:
            return seat
        check_namespace(namespace)
        if self._group is None or self._stopping.is_set():
            raise NotLeader("this node is starting or stopping")
        if len(self.seats) >= MAX_NAMESPACES:
            raise LimitExceeded(f"this node already serves {MAX_NAMESPACES} namespaces")
        seat = self.seats[namespace] = Seat(self.store, namespace, self.clock, self._identity, self.quota)
        self._group.create_task(seat.run())
        return seat

    @property
    def problem(self) -> str:
        """Why it can neither lead nor stand by; empty if it can."""
        if self._stopping.is_set():
            return "stopping"
        seats = self.seats.values()
        starting = not seats or not any(seat.head.format for seat in seats)
        return next((seat.store_problem for seat in seats if seat.store_problem), "starting" if starting else "")

    async def run(self) -> None:
        """Until `stop`; then it resigns wherever it leads, so that a standby need not wait."""
        async with asyncio.TaskGroup() as self._group:
            for namespace in self._only or ["default", *self._identity.prefers]:
                self.seat(namespace)
            helpers = [self._group.create_task(self.clock.run()), self._group.create_task(self._watch_store())]
            if not self._only:
                helpers.append(self._group.create_task(self._discover()))
            await self._stopping.wait()
            for seat in self.seats.values():
                seat.stop()
            for helper in helpers:
                helper.cancel()

    def in_memory(self) -> int:
        """Schedules and runs, those of a term that is still loading included."""
        return sum(
            len(seat.state.schedules.by_id) + len(seat.state.runs.by_id) for seat in self.seats.values() if seat.state
        )

    def stop(self) -> None:
        self._stopping.set()

    async def _discover(self) -> None:
        """Stand by for the namespaces that hold work, and give up the seats that nobody uses."""
        while True:
            # The seats report a store that is down, and callers a node that is full.
            with contextlib.suppress(StoreError, LimitExceeded, NotLeader):
                for namespace, head in (await self.store.heads()).items():
                    if namespace not in self.seats and decode_head(head, self.store.name).accepted:
                        self.seat(namespace)
            for seat in [seat for seat in self.seats.values() if seat.is_unused and seat.namespace != "default"]:
                self.seats.pop(seat.namespace).stop()
            await chores.rest(_DISCOVER_S)

    async def _watch_store(self) -> None:
        was_near = False
        while True:
            with contextlib.suppress(StoreError):
                self.quota.measured(*await self.store.usage())
                usage = Usage(self.quota.used_bytes, self.quota.store_bytes)
                if self.quota.store_is_near_full and not was_near:
                    log.warning("store_near_quota", used_bytes=usage.used_bytes, quota_bytes=usage.quota_bytes)
                was_near = self.quota.store_is_near_full
                if any(seat.leader for seat in self.seats.values()):
                    await self.store.tidy(usage)
            await chores.rest(_MEASURE_S)

    def _wake_seats(self) -> None:
        for seat in self.seats.values():
            seat.wake()
