"""The authority and the workers of a kit, on their event loop."""

import asyncio
import itertools
from collections.abc import Sequence

from google.protobuf.message import Message

from authority.api.service import AuthorityService
from authority.clock.trust import ROUNDS_TO_TRUST, Budget
from authority.clock.units import DAY_US, SECOND_US, Utc
from authority.core import attempts, tick
from authority.core.quota import Quota
from authority.node.clock import Clock
from authority.node.keeper import Keeper
from authority.node.leader import Leader
from authority.node.node import Node
from authority.node.seat import Identity, Seat
from authority.testing.hand import Faults, Hand
from authority.testing.memory import MemoryStore
from authority.testing.virtual import VirtualTime
from worker_sdk import Worker, _clock
from worker_sdk.errors import ClockfenceError

_BUDGET = Budget(skew_us=SECOND_US // 2, sample_age_us=100_000 * DAY_US)
_PRUNE_EVERY_US = 3600 * SECOND_US
_SPINS = 40  # After this many turns of the loop, what is awaited is a thread or real I/O.


class _SeatOnVirtualTime(Seat):
    async def keep(self, leader: Leader) -> None:
        """Pruning at moments of real time would make tests differ from run to run. `World.work` prunes instead."""


class World:
    def __init__(self, start: Utc) -> None:
        self.time = VirtualTime(start)
        self.store = MemoryStore()
        self.quota = Quota()
        self.faults = Faults()
        self.hands: list[Hand] = []
        self._numbers = itertools.count(1)
        self._up = asyncio.Event()

    async def start_authority(self) -> None:
        self._clock = Clock(self.time, _BUDGET, self.time.read)
        identity = Identity(f"life{next(self._numbers)}", "kit", "kit")
        self.node = node = Node(self.store, self._clock, identity, self.quota)
        self._seat = node.seats["default"] = _SeatOnVirtualTime(
            self.store, "default", self._clock, identity, self.quota
        )
        self._service = AuthorityService(node)
        for _ in range(ROUNDS_TO_TRUST):
            await self._clock.sample()
        self._serving = asyncio.create_task(self._seat.run())
        self.leader = await self._seat.lead()
        self.keeper = Keeper.of(self.leader)
        await self.keeper.reindex()
        self._up.set()

    async def kill_authority(self) -> None:
        self._up.clear()
        self._serving.cancel()
        await asyncio.wait([self._serving])

    async def _lead(self) -> Leader:
        await self._up.wait()
        return self.leader

    async def answer(self, method: str, request: Message) -> Message:
        await self._up.wait()
        answer: Message = await getattr(self._service, method)(self._seat, request)
        return answer

    async def prune(self) -> None:
        """A real authority has had many rounds meanwhile. A tombstone that one leaves may go in the next."""
        await self.keeper.prune()
        await self.keeper.prune()
        await self.keeper.sweep()

    def hire(self, worker: Worker) -> None:
        name = f"worker{next(self._numbers)}"
        self.hands.append(Hand(worker, name, self.time, self.answer, self._lead, self.faults))

    def kill_workers(self) -> None:
        for hand in self.hands:
            hand.kill()

    async def deploy(self, workers: Sequence[Worker]) -> None:
        """The old workers hand their runs back, as on SIGTERM."""
        old = list(self.hands)
        for hand in old:
            hand.dismissed = True
            await hand.crew.hand_back()
            hand.kill()
        for worker in workers:
            self.hire(worker)

    async def work(self, until: Utc) -> None:
        """Let time pass, and do each thing as it falls due."""
        self.faults.working = True
        try:
            await self._settle()
            pruned_at = self.time.true
            while self.time.true < until:
                self._extend_leases(until - self.time.true)
                await self.skip(min([until - self.time.true, *self._waits_us()]))
                for hand in self.hands:
                    hand.awake.expire_timeouts()
                await self._settle()
                if self.time.true >= min(until, pruned_at + _PRUNE_EVERY_US):
                    await self.prune()
                    pruned_at = self.time.true
        finally:
            self.faults.working = False
            for session in self.leader.state.sessions.values():
                session.slots = 0

    def _extend_leases(self, us: int) -> None:
        """This stands for the heartbeats of a long skip. The next real one brings each lease back to its TTL."""
        state = self.leader.state
        for run in (run for held in state.load.values() for run in held.values()):
            lease = run.lease
            if lease is not None and not run.revoked and any(hand.owns(lease.worker) for hand in self.hands):
                lease.until = self._clock.mono() + us + lease.ttl_us
                attempts.watch(state, run, lease)
        for attempt in (attempt for hand in self.hands for attempt in hand.crew.attempts.values()):
            attempt.lease_until = _clock.NEVER

    def _waits_us(self) -> list[int]:
        waits_us = tick.waits_us(self.leader.state, self._clock.now())
        waits_us += [wait_us for hand in self.hands for wait_us in hand.awake.timeouts_us()]
        leases = self.leader.state.named_leases.values()
        waits_us += [self.quota.horizon_us] if self.leader.state.head.stowed else []
        return waits_us + [lease.holder.ttl_us for lease in leases if lease.holder]

    async def skip(self, us: int) -> None:
        """Time passes, and nobody does anything."""
        self.time.true += us
        self.leader.expect_pause(us)
        await self._clock.sample()

    async def _settle(self) -> None:
        await self.keeper.bring_back()
        for hand in self.hands:
            hand.crew.link.beat()
        self.leader.wake()
        still = 0
        for spin in itertools.count():
            await asyncio.sleep(0 if spin % _SPINS < _SPINS - 1 else 0.0002)
            if self._seat.leader is not self.leader:
                raise ClockfenceError("the authority in the kit has failed; see its log")
            self._replace_the_dead()
            state, now = self.leader.state, self._clock.now()
            if self.leader.is_idle and min(tick.waits_us(state, now), default=1) <= 0:
                self.leader.wake()
            elif self.leader.is_idle and all(hand.is_settled(state, now.trusted is not None) for hand in self.hands):
                still += 1
                # A call that the authority held may have just been answered.
                if still == _SPINS or not any(hand.is_waiting for hand in self.hands):
                    return
                continue
            still = 0

    def _replace_the_dead(self) -> None:
        """A new process takes its place, and its leases lapse at once instead of after their TTL."""
        state = self.leader.state
        for hand in [hand for hand in self.hands if hand.dead]:
            if self.leader.is_idle and not any(map(hand.owns, state.sessions)):
                for run in [run for worker, runs in state.load.items() if hand.owns(worker) for run in runs.values()]:
                    assert run.lease is not None
                    run.lease.until = self._clock.mono()
                    state.lapses.put(run, run.lease.until)
                self.hands.remove(hand)
                if not hand.dismissed:
                    self.hire(hand.worker)

    async def close(self) -> None:
        self.kill_workers()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        if others:
            await asyncio.wait(others, timeout=1)
