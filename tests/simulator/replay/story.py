"""One history of one generated program: faults and deploys, and then an operator who settles what is left."""

import asyncio
import contextlib
import re
from collections import Counter

from tests.simulator import faults
from tests.simulator.cast import SimulatedWorker
from tests.simulator.replay.interpreter import EDITED, FIRST, MENDED, Branch
from tests.simulator.replay.oracle import Oracle
from tests.simulator.replay.programs import Generator
from tests.simulator.replay.provider import Provider
from tests.simulator.replay.workflows import Mail, Reader, be_a_child
from tests.simulator.story import Story
from worker_sdk import Conflict, NotFound, Retry
from worker_sdk.wire import types_pb2 as types

_RUN_ID = "run"
_RECOVERY_S = 120
_RETRY = Retry(max_attempts=60, max_delay=0.2)


@contextlib.contextmanager
def authority_stall(story, random):
    process = random.choice(story.network.nodes).process
    process.pause()
    yield f"{process.name} stalls"
    process.resume()


@contextlib.contextmanager
def workers_crash(story, random):
    story.replace_workers(drain=False)
    yield "every worker is killed and replaced"


@contextlib.contextmanager
def deploy(story, random):
    story.revision = EDITED
    story.replace_workers(drain=random.random() < 0.5)
    yield "an edited program is deployed"


_FAULTS = (*faults.FAULTS, *[authority_stall, workers_crash, deploy] * 3)


class ReplayStory(Story):
    def __init__(self, seed, transcript=None):
        super().__init__(seed, transcript)
        self.quota.history_bytes = 10**9
        self.ntp_error_us = 100
        self.oracle = Oracle(self.universe.demand)
        self.provider = Provider(self)
        self.program = Generator(self.random).program()
        self.revision = FIRST
        self.retry = _RETRY
        self.mail = Mail(self, _RUN_ID)
        self.reader = Reader(self, _RUN_ID)
        self._passes = 0
        self._events = set()

    @property
    def counts(self):
        return self.faults + Counter(histories=1, passes=self._passes, effects=self.oracle.effects)

    def start_worker(self):
        revision = self.revision

        async def handle(run):
            if run.parent_id:
                return await be_a_child(self, run)
            self._passes += 1
            self.say(run.id, "token %d starts revision %d", run.token, revision)
            await self.mail.converse(run)
            return await Branch(self, run, revision).block(self.program)

        return SimulatedWorker(self, handle, version=str(revision))

    def replace_workers(self, drain):
        for worker in self.workers:
            if drain:
                worker.dismissed.set()
            else:
                worker.process.kill()
        self.workers = [self.start_worker() for _ in self.workers]

    def send_event_sometime(self, run_id, name):
        async def send():
            await asyncio.sleep(self.random.choice((0, 0.1, 0.6, 1.5)))
            with contextlib.suppress(Conflict):
                self.say("director", "sent %s: %s", name, await self.operator.send_event(run_id, name, "yes"))

        if name not in self._events:
            self._events.add(name)
            self.in_background(send())

    def in_background(self, coroutine):
        self._director.after(0, lambda: self.watch(self._director.create_task(coroutine)))

    async def _direct(self):
        self.say("director", "%s", self.program)
        self.operator = self._client()
        await self.operator.enqueue("job", {"heard": []}, id=_RUN_ID, retry=_RETRY)
        self.in_background(self.mail.talk())
        following = asyncio.create_task(self.reader.follow())
        await asyncio.gather(*(self._fault(_FAULTS) for _ in range(self.random.randint(1, 4))))
        self.stormy = False
        self.say("director", "the faults have stopped")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RECOVERY_S):
                while not self.witness.is_over(_RUN_ID):
                    await asyncio.sleep(0.25)
                    if self._needs_an_operator(self.witness.runs[_RUN_ID]):
                        with contextlib.suppress(Conflict, NotFound):
                            await self._settle()
        run = self.witness.runs[_RUN_ID]
        state = types.RunState.Name(run.state)
        if run.state == types.RUN_STATE_FAILED and self._is_pinned_behind_a_queue(run):
            self.faults["pins_behind_a_queue"] += 1
            return
        self.universe.demand(run.state == types.RUN_STATE_SUCCEEDED, "P8", "the run is left %s: %s", state, run.error)
        if run.state == types.RUN_STATE_SUCCEEDED:
            await following
            self.mail.check(self.witness.record_of(_RUN_ID))
            await self.reader.check(self.witness.record_of(_RUN_ID))

    def _is_pinned_behind_a_queue(self, run):
        """The SDK cannot tell what a task does with a failure that it takes from a queue, so rule 2 pins it."""
        queued = re.findall(r"style='queue', seconds=[\d.]+, call=\w+\(name='(\w+)'", repr(self.program))
        return any(f"The failure of {name!r} is pinned" in run.error for name in queued)

    @property
    def _has_a_lock(self):
        return "one_at_a_time=True" in repr(self.program)

    def _needs_an_operator(self, run):
        """A doubt behind a lock comes to an operator once the attempts are used up, and this run has many."""
        is_out_of_reach = run.state == types.RUN_STATE_READY and "and the handler went on to" in run.error
        return run.state == types.RUN_STATE_IN_DOUBT or (is_out_of_reach and self._has_a_lock)

    async def _settle(self):
        """Do what the run's explanation asks of an operator."""
        explanation = await self.operator.explain(_RUN_ID)
        self.say("director", "reads: %s", explanation.why)
        for step in explanation.steps:
            is_needed = step.lost and f"{step.name!r}" in explanation.why
            if step.kind == "effect" and (step.state == "OPEN" or is_needed):
                receipt = self.provider.receipts.get(step.idempotency_key)
                await self.operator.resolve(_RUN_ID, step.name, performed=bool(receipt), result=receipt)
        if "was=" in explanation.why:
            await self._lift_hold(explanation.run)

    async def _lift_hold(self, run):
        self.universe.demand(self.revision != FIRST, "P8", "the run is held, though its code never changed")
        if f"to {MENDED}," in run.error:
            # Every rename is declared. So a branch with a lock asks for a new effect, and the replay needs that lock.
            self.universe.demand(self._has_a_lock, "P8", "the run is held, though every rename is declared")
            self.faults["holds_behind_a_lock"] += 1
            await self.operator.resolve(_RUN_ID, run.held_at, performed=False)
            return
        if self.revision != MENDED:
            self.revision = MENDED
            self.replace_workers(drain=True)
        self.faults["holds"] += 1
        await self.operator.retry_run(_RUN_ID)
