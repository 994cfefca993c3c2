"""One history: work is asked for through a storm of faults; then the faults stop, and all of it must finish."""

import asyncio
import contextlib
import itertools
from collections import Counter
from unittest import mock

from authority.clock.units import stamp
from authority.core import invariants
from authority.core.model.quota import Quota
from authority.core.state import Pace
from authority.testing.memory import MemoryStore
from tests.simulator.cast import Authority, SimulatedWorker
from tests.simulator.faults import FAULTS
from tests.simulator.links import Network, SimulatedConnection
from tests.simulator.universe import START_US, Universe
from tests.simulator.witness import Witness
from worker_sdk import Client, ClockUncertain, Conflict, NotFound, Retry, StaleToken
from worker_sdk.values import instant
from worker_sdk.wire import types_pb2 as types

_STORM_S = 3.0
_RECOVERY_S = 40
_TICK_US = 900_000
_RETRY = Retry(max_attempts=1000, max_delay=0.2)


class Story:
    def __init__(self, seed, transcript=None):
        self.universe = universe = Universe(seed, transcript)
        self.random, self.say = universe.random, universe.say
        self.network, self.witness, self.records = Network(universe), Witness(universe), MemoryStore()
        self.disk = universe.process("store")
        self.lives = itertools.count(1)
        self.stormy = True
        self.lies_us = [0, 0, 0]  # None is silence.
        self.ntp_error_us = self.random.choice((100, 5000, 150_000))
        self.stepped_at_us = {}
        self.quota = Quota(
            history_bytes=self.random.choice((0, 10**9)), resident=self.random.choice((0, 9, 9)), horizon_us=100_000
        )
        self.pace = Pace()
        self.scripts = {"tick": {"send": "plain"}}
        self.faults = Counter()
        self._expected = {}  # Run ids, each with its job.
        self._holder = None

    def play(self):
        """Returns the violation, if there is one."""

        def random_hex(size=12):
            return self.random.randbytes(size).hex()

        with (
            mock.patch("secrets.token_hex", random_hex),
            mock.patch("os.urandom", self.random.randbytes),
            mock.patch("os.getpid", return_value=1),  # A guard is named after its process.
            mock.patch("worker_sdk._calls._calls_made", itertools.count()),
        ):
            self.network.nodes += [Authority(self, place) for place in range(self.random.choice((1, 1, 2)))]
            self.workers = [self.start_worker() for _ in range(2)]
            self._director = self.universe.process("director")
            self.universe.run(self._director.create_task(self._direct()))
        return self.universe.violation

    def start_worker(self):
        return SimulatedWorker(self)

    @property
    def counts(self):
        """What the history held."""
        return self.faults + Counter(histories=1, runs=len(self.witness.runs), effects=self.witness.calls.total())

    def check_invariants(self, tx):
        if not (tx.buffer.writes or tx.buffer.fetched or tx.state.ready.places):
            return
        try:
            invariants.check(tx, self.records.records["default"])
        except AssertionError as error:
            self.universe.demand(False, "invariant", "%s", error)

    def watch(self, task):
        def check(task):
            if not task.cancelled() and task.exception():
                self.universe.demand(False, "P8", "%s crashed: %r", task.get_loop().name, task.exception())

        task.add_done_callback(check)

    def _client(self):
        return Client(SimulatedConnection(self.network, asyncio.get_running_loop()), timeout=100)

    async def _direct(self):
        random, client = self.random, self._client()
        parts = [self._ask(client, f"job{number}") for number in range(random.randint(2, 5))]
        parts += [self._tick(client)] if random.random() < 0.4 else []
        parts += [self._contend(), self._contend()] if random.random() < 0.2 else []
        asking = asyncio.gather(*parts)
        await asyncio.gather(*(self._fault() for _ in range(random.randint(1, 5))))
        self.stormy = False
        self.say("director", "the faults have stopped")
        try:
            async with asyncio.timeout(_RECOVERY_S):
                await asking
                while pending := [id for id in self._expected if not self.witness.is_over(id)]:
                    await asyncio.gather(asyncio.sleep(0.25), *(self._operate(client, id) for id in pending))
        except TimeoutError:
            stuck = [id for id in self._expected if not self.witness.is_over(id)]
            self.universe.demand(False, "P8", "not over %d s after the last fault: %s", _RECOVERY_S, stuck)
        self._count_calls()

    def _count_calls(self):
        for run_id, job in self._expected.items():
            state = self.witness.runs[run_id].state if run_id in self.witness.runs else None
            self.universe.demand(state != types.RUN_STATE_FAILED, "P8", "%s failed", run_id)
            for name, kind in self.scripts[job].items():
                calls = self.witness.calls[run_id, name]
                self.universe.demand(calls <= 1 or kind == "idempotent", "P6", "%s of %s came twice", name, run_id)
                lost = state == types.RUN_STATE_SUCCEEDED and kind != "sleep" and not calls
                self.universe.demand(not lost, "P7", "%s succeeded without %s", run_id, name)

    # What users do.

    async def _ask(self, client, job):
        random, witness = self.random, self.witness
        await asyncio.sleep(random.uniform(0, _STORM_S * 0.7))
        kinds = random.choices(("plain", "plain", "idempotent", "reconcile", "sleep"), k=random.randint(1, 2))
        self.scripts[job] = {f"step{number}": kind for number, kind in enumerate(kinds)}
        options = {"id": random.choice((job, None)), "key": random.choice((None, None, "key")), "retry": _RETRY}
        options |= {"timeout": random.choice((None, None, 1)), "on_uncertain": random.choice(("hold", "finish"))}
        witness.fence_keys[job], delay_us = options["key"], random.randrange(1_000_000)
        witness.earliest_us[job] = due_us = self.universe.true_us + delay_us
        relative = random.random() < 0.25
        when = delay_us / 1e6 if relative else instant(due_us)
        if not relative and random.random() < 0.5:
            options["expires_in"] = (fresh_us := random.randrange(50_000, 1_500_000)) / 1e6
            witness.expires_us[job] = due_us + fresh_us
        # After ClockUncertain a copy of the call may still land, so only a chosen id makes a new call safe.
        options["id"] = job if relative else options["id"]
        schedule = await self._insist(lambda: client.schedule(when, "job", job, **options))
        witness.acknowledged(schedule.id)
        self._expected[schedule.run_id] = job
        await asyncio.sleep(random.uniform(0, 1))
        if random.random() < 0.15:
            self.say("director", "cancels %s", schedule.run_id)
            with contextlib.suppress(NotFound):
                await client.cancel_run(schedule.run_id)
        else:
            await client.get_run(schedule.run_id)

    async def _tick(self, client):
        first_us, policy = START_US + 1_000_000, self.random.choice(("catch_up", "skip", "coalesce"))
        times = {"start_at": instant(first_us), "end_at": instant(first_us + 3600 * _TICK_US)}
        overlap = self.random.choice(("allow", "queue"))
        self.witness.fence_keys["tick"] = "tick" if overlap == "queue" else None
        options = {"id": "tick", "missed": policy, "overlap": overlap, "retry": _RETRY, **times}
        await self._insist(lambda: client.schedule_every(_TICK_US / 1e6, "job", "tick", **options))
        made_us = self.universe.true_us + self.ntp_error_us + 10_000
        await asyncio.sleep(_STORM_S)
        owed = [at_us for at_us in range(first_us, self.universe.true_us, _TICK_US) if at_us > made_us]
        while not all(map(self._runs_for, owed)):
            await asyncio.gather(asyncio.sleep(0.25), *(self._operate(client, id) for id in list(self.witness.runs)))
        await client.pause_schedule("tick")
        for at_us in owed:
            first, *others = self._runs_for(at_us)
            self.universe.demand(not others, "P4", "the boundary %s has two runs", stamp(at_us))
            self._expected[first] = "tick"

    def _runs_for(self, at_us):
        ticks = (run for id, run in self.witness.runs.items() if id.startswith("tick:"))
        return [run.id for run in ticks if (run.span.first_us or run.scheduled_at_us) <= at_us <= run.scheduled_at_us]

    async def _insist(self, call):
        while True:
            with contextlib.suppress(ClockUncertain):
                return await call()

    async def _contend(self):
        client = self._client()
        for _ in range(2):
            with contextlib.suppress(StaleToken):
                async with client.lease("profile", ttl=1) as lease:
                    self.say("director", "holds the lease, token %d", lease.token)
                    if last := self._holder:
                        self.universe.demand(
                            not last.held and last.token < lease.token, "P5", "the lease has two holders"
                        )
                    self._holder = lease
                    await asyncio.sleep(self.random.uniform(0, 1))

    async def _operate(self, client, run_id):
        if self.witness.runs.get(run_id, types.Run()).state != types.RUN_STATE_IN_DOUBT or self.stormy:
            return
        with contextlib.suppress(Conflict, NotFound):
            for step in await client.get_steps(run_id):
                if step.kind == "effect" and step.state == "OPEN":
                    if not (performed := self.witness.calls[run_id, step.name] > 0):
                        self.witness.known_not_performed(run_id, step.name)
                    self.say("director", "resolves %s of %s: performed is %s", step.name, run_id, performed)
                    await client.resolve(run_id, step.name, performed=performed, by="director")

    # What goes wrong.

    async def _fault(self, faults=FAULTS):
        random = self.random
        await asyncio.sleep(random.uniform(0, _STORM_S * 0.8))
        fault = random.choice(faults)
        self.faults[fault.__name__] += 1
        with fault(self, random) as what:
            self.say("FAULT", "%s", what)
            await asyncio.sleep(random.choice((0.05, 0.7, 0.7, 2, 4)) * random.uniform(0.5, 1))
        self.say("FAULT", "over: %s", what)

    def anyone(self):
        return self.random.choice([*self.network.nodes, *self.workers]).process
