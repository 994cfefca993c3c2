"""The real authority and the real worker, each in a simulated process."""

import asyncio
import contextlib

from authority.api.gateway import Caller, Gateway
from authority.clock.bound import Bound, Sample
from authority.clock.trust import ROUNDS_TO_TRUST, Budget
from authority.node.clock import Clock
from authority.node.elector import Elector
from authority.node.node import Node
from authority.node.resources import Identity, Resources
from authority.store.wire import records_pb2 as stored
from tests.simulator.links import SimulatedConnection, SimulatedStore, finished
from tests.simulator.witness import SAMPLE_AGE_US, SKEW_BUDGET_US
from worker_sdk import NotPerformed, Worker
from worker_sdk._prefetch import Prefetcher
from worker_sdk.wire import types_pb2 as types

_TTLS_S = (0.6, 1.5, 4)


class Authority:
    """It is its own source of time too: three servers, which the story can silence or make lie."""

    kind, names = "ntp", ("a", "b", "c")

    def __init__(self, story, place):
        self._story = story
        self.process = process = story.universe.process(f"node{place}.{next(story.lives)}", drift_ppm=190)
        self._clock = Clock(self, Budget(SKEW_BUDGET_US, SAMPLE_AGE_US), process.read)
        store = SimulatedStore(story.network, process, story.disk, story.records, story.witness)
        identity = Identity(process.name, f"host{place}", f"node{place}")
        resources = Resources(store, self._clock, identity, story.quota, story.pace, self._check_invariants)
        node = Node(resources)
        self.elector = node.electors["default"] = Elector(resources, "default")
        self._gateway = Gateway(node, audit_level="debug")
        self.spawn(self._sample())
        self.spawn(self.elector.run())

    def _check_invariants(self, tx):
        """The store can be compared with this node's memory only while no other node has written to it."""
        records = self._story.records
        head = stored.Head.FromString(finished(records.head("default")).value)
        if (head.process, head.term, head.batch) == (self.process.name, tx.state.head.term, tx.state.head.batch):
            self._story.check_invariants(tx)

    def spawn(self, coroutine):
        self._story.watch(self.process.create_task(coroutine))

    async def _sample(self):
        for _ in range(ROUNDS_TO_TRUST - 1):
            await self._clock.sample()
        while True:
            await self._clock.sample()
            await asyncio.sleep(0.7)

    async def ask(self):
        story, answers = self._story, {}
        for name, lie_us in zip(self.names, story.lies_us, strict=True):
            early_us, late_us = (story.random.randrange(story.ntp_error_us) for _ in range(2))
            at_us = story.universe.true_us + (lie_us or 0)
            sample = Sample(Bound(at_us - early_us, at_us + late_us), self.process.read())
            answers[name] = "no answer" if lie_us is None else sample
        if story.lies_us.count(None) < 3:
            story.witness.sampled_at_us[self.process] = story.universe.true_us
        return answers

    async def answer(self, method, request):
        witness, arrived_us = self._story.witness, self._story.universe.true_us
        witness.arriving(request)
        answer = await self._gateway.invoke(Caller(), method, request)
        if method == "GetRuns" and self._story.stepped_at_us.get(self.process, arrived_us) < arrived_us:
            verdicts = {item.run.verdict for item in answer.items if item.HasField("run")}
            witness.demand(verdicts <= {types.VERDICT_CLOCK_UNCERTAIN}, "P3", "an uncertain clock gave a verdict")
        return answer


class EagerPrefetcher(Prefetcher):
    """A history is too short for a real one to learn that its handlers are quick."""

    wanted = 3


class SimulatedWorker:
    """A worker. Without a handler of the story's own, it follows the story's scripts."""

    def __init__(self, story, handler=None, concurrency=3, others=(), per_action=None, **options):
        self._story, self._witness = story, story.witness
        self.process = story.universe.process(f"worker{next(story.lives)}", drift_ppm=700)
        self._worker = Worker(
            name=self.process.name, lease_ttl=story.random.choice(_TTLS_S), concurrency=concurrency, drain_timeout=0.5
        )
        self._worker.connection = SimulatedConnection(story.network, self.process)
        self._worker._watching = lambda executor: contextlib.nullcontext()  # The watchdog is a thread, on real time.
        self._worker.handler("job", concurrency=per_action, **options)(handler or self._handle)
        for action, other in others:
            self._worker.handler(action)(other)
        self.dismissed = asyncio.Event()
        story.watch(self.process.create_task(self._serve()))

    async def _serve(self):
        async with self._worker:
            if self._story.random.random() < 0.3:
                self._worker._running[0].prefetcher.__class__ = EagerPrefetcher
            await self.dismissed.wait()
        self.process.kill()

    async def _handle(self, run):
        story, attempt = self._story, run._attempt
        story.universe.say(self.process.name, "starts %s, token %d", run.id, run.token)
        self._witness.started(run)
        self._witness.is_held[run.id, run.token] = lambda: (
            self.process.alive and attempt.stopped is None and self.process.time() < attempt.lease_until
        )
        for name, kind in story.scripts[run.payload].items():
            await asyncio.sleep(story.random.choice((0, 0.01, 0.4)))
            if kind == "sleep":
                await run.sleep(name, 0.3)
            else:
                await self._effect(run, name, kind)

    async def _effect(self, run, name, kind):
        story, witness = self._story, self._witness

        async def call(permit):
            story.universe.say(self.process.name, "acts: %s of %s, token %d", name, run.id, run.token)
            witness.acting(run, name, kind == "idempotent")
            fate = story.random.choice(["done"] * 8 + ["refused", "lost", "timed out"]) if story.stormy else "done"
            if fate in ("done", "timed out"):
                witness.calls[run.id, name] += 1
            await asyncio.sleep(story.random.choice((0, 0.02, 0.3)))
            if fate == "refused":
                witness.known_not_performed(run.id, name)
                raise NotPerformed
            if fate != "done":
                raise TimeoutError

        async def reconcile(permit):
            if not witness.calls[run.id, name]:
                witness.known_not_performed(run.id, name)
                raise NotPerformed

        await run.effect(
            name, call, idempotent=kind == "idempotent", reconcile=reconcile if kind == "reconcile" else None
        )
