"""Callers with a scheduler of their own. Each is a process that enters one guard, and may be frozen or killed in it."""

import asyncio
import contextlib

from tests.simulator.links import SimulatedConnection
from worker_sdk import Client, ClockfenceError, DoNotRetry, NotPerformed

NAMES = ("g", "g", "g", "h", "a", "t")  # The last two may belong to schedules.
_SCRIPTS = ("effect", "effect", "effect", "idempotent", "refused", "doubt", "fail", "fail for good", "large")


class GuardCaller:
    def __init__(self, story, name, options):
        self._story = story
        self._demand = story.universe.demand
        self._name = name
        self._options = options
        self._script = story.random.choice(_SCRIPTS)
        self.process = story.universe.process(f"guard{next(story.lives)}", drift_ppm=700)
        self.process.wall_offset_us = story.random.choice((0, 3600, -3600)) * 10**6
        self.run = None
        self._task = self.process.create_task(self._trigger())
        story.watch(self._task)

    @property
    def is_over(self):
        return self._task.done() or not self.process.alive

    @property
    def counts_on_lease(self):
        if self.run is None or self.is_over:
            return False
        attempt = self.run._attempt
        return not attempt.is_over and self.process.time() < attempt.lease_until

    async def _trigger(self):
        story = self._story
        story.say(self.process.name, "triggers %s %s: %s", self._name, self._options, self._script)
        client = Client(SimulatedConnection(story.network, self.process), timeout=6)
        try:
            with contextlib.suppress(KeyError, NotPerformed, DoNotRetry):
                async with client.guard(self._name, version="1", **self._options) as run:
                    self._check_entry(run)
                    self.run = run
                    await self._act(run)
        except ClockfenceError as error:
            story.say(self.process.name, "gets %r", error)
            self._demand(type(error) is not ClockfenceError, "P8", "a guard failed: %s", error)

    def _check_entry(self, run):
        story = self._story
        story.say(self.process.name, "enters %s, token %d", run.id, run.token)
        story.count("guard_entered")
        for due in filter(None, (run.scheduled_at, self._options.get("due"))):
            early_us = int(due.timestamp() * 1e6) - story.universe.true_us
            self._demand(early_us <= 0, "P1", "the guard %s was entered %d us early", run.id, early_us)
        for other in story.guards:
            if other.counts_on_lease and other.run.fence_key == run.fence_key:
                # An operator's cancel, or a block's own end, takes the lease before its holder has heard of it.
                stored = story.witness.stored_runs.get(other.run.id)
                endings = (
                    [one.ending for one in stored.record.run.claims if one.token == other.run.token] if stored else []
                )
                has_lapsed = any("lapsed" in ending or not ending for ending in endings)
                is_cancelled = (stored and stored.record.cancelled) or other.run.id in story.witness.cancelled_by_hand
                self._demand(is_cancelled or not has_lapsed, "P5", "%s has two holders", run.fence_key)

    async def _act(self, run):
        random = self._story.random
        if self._script == "large":
            await run.step("think", self._think)
        await asyncio.sleep(random.choice((0, 0, 0.3, 1.5)))
        await run.effect("pay", self._pay, idempotent=self._script == "idempotent")
        if self._script == "fail":
            raise KeyError
        if self._script == "fail for good":
            raise DoNotRetry

    async def _think(self):
        return "y" * 3000

    async def _pay(self, permit):
        story = self._story
        run = self.run
        story.say(self.process.name, "acts in %s, token %d", run.id, run.token)
        late_us = story.universe.true_us - (run.expires_at.timestamp() * 1e6 if run.expires_at else float("inf"))
        self._demand(late_us < 0, "P2", "the guard %s acted %s us after its expiry", run.id, late_us)
        if self._script == "refused":
            raise NotPerformed
        story.note_payment(run, permit, may_repeat=self._script == "idempotent")
        await asyncio.sleep(story.random.choice((0, 0.02, 0.8)))
        if self._script == "doubt":
            raise TimeoutError
