"""Pydantic AI's own conformance suite for durable engines, from its installed package."""

import asyncio
import itertools

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from worker_sdk import Run, Worker
from worker_sdk.integrations.pydantic_ai import ClockfenceDurability


class KitEngine:
    """Each run goes through the real authority and SDK. To recover it is to wake it, which replays it."""

    name = "Clockfence"

    def __init__(self, kit, monkeypatch):
        self.kit = kit
        self.monkeypatch = monkeypatch
        self.numbers = itertools.count()
        self.agents = {}
        self.outputs = {}
        worker = Worker()
        worker.handler("agent")(self.handle)
        kit.add_worker(worker)

    def durability(self):
        return ClockfenceDurability()

    async def handle(self, run):
        agent, prompt = self.agents[run.id]
        try:
            self.outputs[run.id] = (await agent.run(prompt)).output
        except Exception as error:
            self.outputs[run.id] = error
        await run.wait_for_event("recover")

    async def run(self, agent, prompt):
        run_id = f"run-{next(self.numbers)}"
        self.agents[run_id] = (agent, prompt)
        self.kit.client.enqueue("agent", id=run_id)
        return await self.finish(run_id)

    async def recover(self, run, *, after=None):
        if after is not None:
            return await self.fork(run, after)
        self.kit.client.send_event(run.id, "recover", True)
        return await self.finish(run.id)

    async def fork(self, run, after):
        """The authority cannot cut a record short. So a new run is given the first results, and then killed."""
        kept = {step.name: step.result for step in [one for one in self.steps(run.id) if not one.pinned][:after]}

        def copying(durable_call):
            async def call(self, name, fn, **options):
                async def copy(*permit):
                    return kept.pop(name)

                if not kept:
                    await self.wait_for_event("crash")
                return await durable_call(self, name, copy if name in kept else fn, **options)

            return call

        with self.monkeypatch.context() as patch:
            patch.setattr(Run, "step", copying(Run.step))
            patch.setattr(Run, "effect", copying(Run.effect))
            fork_id = f"{run.id}-fork"
            self.agents[fork_id] = self.agents[run.id]
            self.kit.client.enqueue("agent", id=fork_id)
            await asyncio.to_thread(self.kit.run_until_idle)
        assert kept == {}
        self.kit.crash()
        self.kit.client.send_event(fork_id, "crash", True)
        return await self.finish(fork_id)

    async def finish(self, run_id):
        await asyncio.to_thread(self.kit.advance, 600)
        steps = self.steps(run_id)
        units = [step.name for step in steps if not step.pinned]
        return EngineRun(run_id, self.outputs.pop(run_id), units, failed=[step.name for step in steps if step.pinned])

    def steps(self, run_id):
        return [step for step in self.kit.client.get_steps(run_id) if step.kind.name in ("STEP", "EFFECT")]


class TestConformance(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, kit, monkeypatch):
        return KitEngine(kit, monkeypatch)
