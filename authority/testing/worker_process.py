"""One of the user's workers in the kit, and the faults that can befall it."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from google.protobuf.message import Message

from authority.core.model.run import Run
from authority.core.state import State
from authority.node.leader import Leader
from authority.testing.awake import AwakeRuns
from authority.testing.virtual import VirtualTime
from authority.testing.wiring import Answer, LocalConnection, LocalStream
from worker_sdk import Worker
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


@dataclass
class Faults:
    working: bool = False  # Workers take nothing between the kit's calls, so a test can set its scene.
    crash_after: list[str] = field(default_factory=list)
    twice: bool = False
    repeated: set[str] = field(default_factory=set)

    def take_crash(self, report: work.ReportEffect) -> bool:
        """True, once, if the process that is about to send this report is to die instead."""
        if report.outcome != types.OUTCOME_PERFORMED or report.reconciled or report.name not in self.crash_after:
            return False
        self.crash_after.remove(report.name)
        return True


class WorkerProcess:
    """One life of a worker's process."""

    def __init__(
        self,
        worker: Worker,
        name: str,
        time: VirtualTime,
        answer: Answer,
        leader: Callable[[], Awaitable[Leader]],
        faults: Faults,
    ) -> None:
        self.worker, self.name, self._faults = worker, name, faults
        self.dead = False
        self.dismissed = False  # A deploy has replaced it, so no other process takes its place.
        hello = worker.hello()
        hello.name, self.ttl_us = name, hello.lease_ttl_us
        self._answer, self._held_calls = answer, 0
        connection = LocalConnection(time, self._call, lambda: LocalStream(leader, self._outgoing, self._incoming))
        self.executor = worker._executor(connection, hello)
        self.awake = AwakeRuns(self.executor, time)
        self._serving = asyncio.create_task(self.executor.run())

    def kill(self) -> None:
        self.dead = True
        self._serving.cancel()
        self.executor.abandon()

    def is_settled(self, state: State, clock_trusted: bool) -> bool:
        """Has it heard all that the authority has said, and is each attempt waiting on the authority?"""
        if self.dead:
            return False
        if self._serving.done():
            self._serving.result()
        held = [run for worker, runs in state.leases.by_worker.items() if self.owns(worker) for run in runs.values()]
        jobs = self.executor.jobs
        return (
            self.executor.link.is_caught_up
            and jobs.abandoned <= jobs.hung  # A thread that is only unwinding is about to free its slot.
            and {(run.id, run.token) for run in held} == set(self.executor.attempts)
            and sum(not self._waits_for_time(run, clock_trusted) for run in held) <= self._held_calls
        )

    def _waits_for_time(self, run: Run, clock_trusted: bool) -> bool:
        is_held_by_clock = not clock_trusted and run.lease is not None and run.lease.awaits_clock
        return is_held_by_clock or self.awake.is_idle(self.executor.attempts[run.id, run.token])

    @property
    def is_waiting(self) -> bool:
        """For another run, or for a lease."""
        return self._held_calls > 0

    async def _call(self, method: str, request: Message) -> Message:
        holds = method in ("WaitRun", "ReadStream", "AcquireLease")
        self._held_calls += holds
        try:
            return await self._answer(method, request)
        finally:
            self._held_calls -= holds

    def owns(self, worker: str) -> bool:
        return worker.rpartition("/")[0] == self.name

    def _outgoing(self, frame: work.WorkerFrame) -> None:
        faults = self._faults
        if frame.HasField("heartbeat"):
            frame.heartbeat.prefetch = 0  # It follows from real time, and would make tests differ from run to run.
            if not faults.working:
                frame.heartbeat.slots = 0
        for request in frame.requests:
            run_id = request.lease.run_id
            if faults.take_crash(request.report_effect):
                self.kill()
            if faults.twice and request.finish.ending == work.Finish.ENDING_SUCCEEDED and run_id not in faults.repeated:
                faults.repeated.add(run_id)
                request.finish.ending = work.Finish.ENDING_HANDED_BACK
        if self.dead:
            frame.ClearField("requests")

    def _incoming(self, frame: work.AuthorityFrame) -> None:
        if self._faults.twice:
            frame.deliveries.extend(list(frame.deliveries))
