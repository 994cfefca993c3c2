"""The authority and the workers of a kit, on their event loop."""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from google.protobuf.message import Message

from authority.api.gateway import Caller, Gateway
from authority.clock.trust import ROUNDS_TO_TRUST, Budget
from authority.clock.units import DAY_US, SECOND_US, Utc
from authority.core import tick
from authority.core.commands import Command
from authority.core.model.quota import Quota
from authority.core.state import Pace
from authority.core.storage import cache
from authority.core.storage.transaction import Transaction
from authority.node import maintenance
from authority.node.clock import Clock
from authority.node.elector import Elector
from authority.node.leader import Leader
from authority.node.node import Node
from authority.node.resources import Identity, Resources
from authority.testing.memory import MemoryStore
from authority.testing.virtual import VirtualTime
from authority.testing.worker_process import Faults, WorkerProcess
from worker_sdk import Worker, _clock
from worker_sdk.errors import ClockfenceError, InDoubt
from worker_sdk.wire import authority_pb2 as api

_BUDGET = Budget(skew_us=SECOND_US // 2, sample_age_us=100_000 * DAY_US)
_PRUNE_EVERY_US = 3600 * SECOND_US
_SPINS = 40  # After this many turns of the loop, what is awaited is a thread or real I/O.


class _ElectorOnVirtualTime(Elector):
    async def maintain(self, leader: Leader) -> None:
        """Pruning at moments of real time would make tests differ from run to run. `World.work` prunes instead."""


@dataclass
class _EndGuardLeases(Command[None]):
    run_id: str | None

    def apply(self, tx: Transaction) -> None:
        for run, lease in list(tx.state.leases):
            if run.definition.guarded and self.run_id in (None, run.id):
                tx.state.leases.end_at(lease, tx.now.mono)


class World:
    def __init__(self, start: Utc) -> None:
        self.time = VirtualTime(start)
        self.store = MemoryStore()
        self.quota = Quota()
        self.pace = Pace()
        self.after_batch: Callable[[Transaction], None] | None = None
        self.faults = Faults()
        self.processes: list[WorkerProcess] = []
        self._numbers = itertools.count(1)
        self._up = asyncio.Event()

    async def start_authority(self) -> None:
        self._clock = Clock(self.time, _BUDGET, self.time.read)
        identity = Identity(f"life{next(self._numbers)}", "kit", "kit")
        resources = Resources(self.store, self._clock, identity, self.quota, self.pace, self._after_batch)
        self.node = Node(resources)
        self._elector = self.node.electors["default"] = _ElectorOnVirtualTime(resources, "default")
        self._gateway = Gateway(self.node, audit_level="debug")
        for _ in range(ROUNDS_TO_TRUST):
            await self._clock.sample()
        self._serving = asyncio.create_task(self._elector.run())
        self.leader = await self._first_lead()
        self.maintenance = maintenance.of_leader(self.leader)
        await self.maintenance.reindex()
        self._up.set()

    async def _first_lead(self) -> Leader:
        """A large store takes a while to load, or to migrate."""
        while True:
            await self._elector.placed()
            if self._serving.done():
                self._serving.result()
            if self._elector.leader is not None or self._elector.state is None:
                return await self._elector.lead()

    def _after_batch(self, tx: Transaction) -> None:
        if self.after_batch is not None:
            self.after_batch(tx)

    async def kill_authority(self) -> None:
        self._up.clear()
        self._serving.cancel()
        await asyncio.wait([self._serving])

    async def _lead(self) -> Leader:
        await self._up.wait()
        return self.leader

    async def answer(self, method: str, request: Message) -> Message:
        await self._up.wait()
        if isinstance(request, api.RecordInGuardRequest) and self.faults.take_crash(request.request.report_effect):
            await self.kill_guards(request.request.lease.run_id)
            raise InDoubt(f"the kit has crashed the guard after the effect {request.request.report_effect.name!r}")
        answer: Message = await self._gateway.invoke(Caller(), method, request)
        return answer

    async def prune(self) -> None:
        """A real authority has had many rounds meanwhile. A tombstone that one leaves may go in the next."""
        await self.maintenance.prune()
        await self.maintenance.prune()
        await self.maintenance.sweep()

    def start_worker(self, worker: Worker) -> None:
        name = f"worker{next(self._numbers)}"
        self.processes.append(WorkerProcess(worker, name, self.time, self.answer, self._lead, self.faults))

    def kill_workers(self) -> None:
        for process in self.processes:
            process.kill()

    async def kill_guards(self, run_id: str | None = None) -> None:
        """Their leases lapse at once. Their blocks go on, and learn of it at the next durable call."""

        await self.leader.ask(_EndGuardLeases(run_id))

    async def deploy(self, workers: Sequence[Worker]) -> None:
        """The old workers hand their runs back, as on SIGTERM."""
        old = list(self.processes)
        for process in old:
            process.dismissed = True
            await process.executor.hand_back()
            process.kill()
        for worker in workers:
            self.start_worker(worker)

    async def work(self, until: Utc) -> None:
        """Let time pass, and do each thing as it falls due."""
        self.faults.working = True
        try:
            await self._settle()
            pruned_at = self.time.true
            while self.time.true < until:
                self._extend_leases(until - self.time.true)
                await self.skip(min([until - self.time.true, *self._waits_us()]))
                for process in self.processes:
                    process.awake.expire_timeouts()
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
        for run, lease in list(state.leases):
            is_alive = run.definition.guarded or any(process.owns(lease.worker) for process in self.processes)
            if is_alive and not run.revoked:
                lease.until = self._clock.mono() + us + lease.ttl_us
        for worker, runs in state.leases.by_worker.items():
            state.leases.checks.put(worker, min(run.lease.until for run in runs.values() if run.lease))
        for attempt in (attempt for process in self.processes for attempt in process.executor.attempts.values()):
            attempt.lease_until = _clock.NEVER

    def _waits_us(self) -> list[int]:
        waits_us = tick.waits_us(self.leader.state, self._clock.now())
        waits_us += [wait_us for process in self.processes for wait_us in process.awake.timeouts_us()]
        leases = self.leader.state.named_leases.values()
        if (first_wake := cache.first_wake(self.leader.state)) is not None and self._clock.now().trusted:
            waits_us.append(max(first_wake - self.time.true, 1))
        return waits_us + [lease.holder.ttl_us for lease in leases if lease.holder]

    async def skip(self, us: int) -> None:
        """Time passes, and nobody does anything."""
        self.time.true += us
        self.leader.expect_pause(us)
        await self._clock.sample()

    async def _settle(self) -> None:
        await self.maintenance.load_due()
        for process in self.processes:
            process.executor.link.beat()
        self.leader.wake()
        still = 0
        for spin in itertools.count():
            await asyncio.sleep(0 if spin % _SPINS < _SPINS - 1 else 0.0002)
            if self._elector.leader is not self.leader:
                raise ClockfenceError("the authority in the kit has failed; see its log")
            self._replace_the_dead()
            state, now = self.leader.state, self._clock.now()
            if self.leader.is_idle and min(tick.waits_us(state, now), default=1) <= 0:
                self.leader.wake()
            elif self.leader.is_idle and all(
                process.is_settled(state, now.trusted is not None) for process in self.processes
            ):
                still += 1
                # A call that the authority held may have just been answered.
                if still == _SPINS or not any(process.is_waiting for process in self.processes):
                    return
                continue
            still = 0

    def _replace_the_dead(self) -> None:
        """A new process takes its place, and its leases lapse at once instead of after their TTL."""
        state = self.leader.state
        for process in [process for process in self.processes if process.dead]:
            if self.leader.is_idle and not any(map(process.owns, state.sessions)):
                for _, lease in list(state.leases):
                    if process.owns(lease.worker):
                        state.leases.end_at(lease, self._clock.mono())
                self.processes.remove(process)
                if not process.dismissed:
                    self.start_worker(process.worker)

    async def close(self) -> None:
        self.kill_workers()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        if others:
            await asyncio.wait(others, timeout=1)
