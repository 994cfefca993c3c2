"""A history in which one run kills or freezes every worker that starts it. It alone may use up its attempts."""

import asyncio

from tests.simulator.cast import SimulatedWorker
from tests.simulator.faults import authority_crash
from tests.simulator.story import Story
from worker_sdk import Retry, RunState

_PATIENCE_S = 600


class PoisonStory(Story):
    def __init__(self, seed, transcript=None):
        super().__init__(seed, transcript)
        self.quota.history_bytes = 10**9  # Each run's ending is looked up afterwards.

    def start_worker(self):
        async def handle(run):
            self.universe.say(worker.process.name, "starts %s, token %d", run.id, run.token)
            await asyncio.sleep(self.random.uniform(0.05, 0.3) if run.id == "poison" else run.payload)
            if run.id == "poison":
                self._strike(worker)
                await asyncio.Future()

        worker = SimulatedWorker(self, handle, concurrency=self.random.choice((3, 20)))
        return worker

    def _strike(self, worker):
        self.faults["poison"] += 1
        self.say("FAULT", "the poison run stops %s", worker.process.name)
        self.random.choice((worker.process.kill, worker.process.pause))()
        self._director.after(self.random.randrange(10**6), self._replace, worker)

    def _replace(self, worker):
        self.workers[self.workers.index(worker)] = self.start_worker()

    async def _direct(self):
        random, client = self.random, self._client()
        self.stormy = False
        has_outage = random.random() < 0.3  # That can cost an attempt to a run which is alone on its worker.
        attempts = {f"healthy{number}": 1 + has_outage for number in range(random.randint(1, 12))} | {"poison": 2}
        for id in random.sample(list(attempts), len(attempts)):
            self.witness.fence_keys[id] = None
            retry = Retry(max_attempts=attempts[id], max_delay=0.2)
            await client.enqueue("job", random.uniform(0, 2), id=id, retry=retry)
        if has_outage:
            await self._fault([authority_crash])
        for id in attempts:
            try:
                run = await client.wait(id, timeout=_PATIENCE_S)
            except TimeoutError:
                self.universe.demand(False, "P8", "%s is not over: %s", id, (await client.explain(id)).why)
                return
            expected = RunState.FAILED if id == "poison" else RunState.SUCCEEDED
            self.universe.demand(run.state is expected, "P8", "%s ended %s: %s", id, run.state, run.error)
