"""One wide history: a user makes call after call through a storm of faults, and then all work must come to an end."""

import asyncio
import contextlib
import gzip
import io
import itertools
from collections import Counter

from authority.core.model.quota import Quota
from authority.core.state import Pace
from authority.node import backup
from authority.store.contract import ETCD_LIMITS, CommitLimits
from tests.simulator.cast import Authority, SimulatedWorker
from tests.simulator.story import Story
from tests.simulator.wide import operations, outbox, workflows
from tests.simulator.wide.ledger import LIVE, UNFINISHED, Ledger
from worker_sdk import ClockfenceError, DoNotRetry
from worker_sdk.wire import types_pb2 as types

_RECOVERY_S = 60
_BEFORE_A_MINUTE_US = 58_000_000  # The history starts here, so that a cron boundary falls within it.


class WideStory(Story):
    def __init__(self, seed, transcript=None):
        super().__init__(seed, transcript)
        random = self.random
        self.universe.true_us += _BEFORE_A_MINUTE_US
        self.witness = Ledger(self.universe, self.records)
        self.witness.slack_us = 2 * self.ntp_error_us + 250_000
        self.records.limits = random.choice((CommitLimits(8, 10**6), CommitLimits(40, 10**6), ETCD_LIMITS))
        self.pace = random.choice(
            (Pace(jobs=2, timers=1, cursors=1, evictions=1, index_updates=1), Pace(timers=3), Pace())
        )
        self.quota = Quota(
            history_bytes=random.choice((0, 3000, 10**9)),
            dedupe_us=random.choice((1, 10**12)),
            pending=random.choice((3, 8, 25, 25)),
            resident=random.choice((0, 0, 2, 100)),
            horizon_us=100_000,
        )
        self.witness.most_pending = self.quota.pending
        self.witness.forgets_at_once = self.quota.dedupe_us == 1
        self.quota.stream_retention_us = random.choice((1, 10**12))
        self.serials = itertools.count()
        self.workflows = workflows.Workflows(self)
        self.outbox = outbox.Outbox(self)
        self.created = []
        self.producers = []  # The serial numbers of each burst of enqueues, in order.
        self.guards = []
        self.guard_calls = []  # The name and options of each guard that has been triggered.
        self.is_still = True
        self._started = {}  # Serial numbers, in the order of their first starts.
        self._performed = Counter()  # By idempotency key.
        self._backup = None
        self._done = Counter()

    @property
    def counts(self):
        return self.faults + self._done + Counter(histories=1, effects=self._performed.total())

    def start_worker(self):
        return SimulatedWorker(self, self._handle, **self.workflows.worker_options)

    async def _handle(self, run):
        script, serial, _ = run.payload
        early_us = int(run.scheduled_at.timestamp() * 1e6) - self.universe.true_us
        self.universe.demand(early_us <= 0, "P1", "%s started %d us early", run.id, early_us)
        self._started.setdefault(serial)

        async def perform(permit):
            self.note_payment(run, permit)
            if script == "doubt":
                raise TimeoutError

        async def think():
            return "y" * 3000

        if script in workflows.SCRIPTS:
            await self.workflows.perform(run, script, perform)
        if script == "large":
            await run.step("think", think)
        if script in ("sleep", "large"):
            await run.sleep("nap", 0.6)
        if script == "event":
            await run.wait_for_event("go", timeout=3)
        if script in ("effect", "doubt", "sleep"):
            await run.effect("pay", perform)
        if script == "fail" and run.attempt == 1:
            raise DoNotRetry

    def note_payment(self, run, permit, may_repeat=False):
        """Once the name of a retired guard has been forgotten, its latest boundary is new work again."""
        payment = (permit.idempotency_key, self.witness.retired_guards[run.schedule_id])
        self.universe.demand(not self._performed[payment], "P6", "%s acted twice", run.id)
        self._performed[payment] += not may_repeat

    def count(self, what):
        self._done[what] += 1

    def anyone(self):
        callers = [caller for caller in self.guards if not caller.is_over]
        return self.random.choice([*self.network.nodes, *self.workers, *callers]).process

    def mistreat(self, process):
        """Kill or freeze the process a little later."""
        start_us = self.random.randrange(self.random.choice((20_000, 2_000_000)))
        if self.random.random() < 0.5:
            self._director.after(start_us, process.kill)
        else:
            self._director.after(start_us, process.pause)
            self._director.after(start_us + self.random.choice((500_000, 6_000_000)), process.resume)

    async def _direct(self):
        random = self.random
        self.client = self._client()
        faults = asyncio.gather(*(self._fault() for _ in range(random.randint(0, 3))))
        for operation in random.choices(list(operations.WEIGHTS), operations.WEIGHTS.values(), k=random.randint(8, 22)):
            self.count(operation.__name__)
            await operations.perform(self, operation)
            await asyncio.sleep(random.choice((0, 0, 0.05, 0.6)))
        await faults
        self.stormy = False
        self.say("director", "the faults have stopped")
        try:
            async with asyncio.timeout(_RECOVERY_S):
                await self._wind_up()
        except TimeoutError:
            self.universe.demand(False, "P8", "not over %d s after the last fault: %s", _RECOVERY_S, self._unfinished())
        for serials in self.producers:
            starts = [serial for serial in self._started if serial in serials]
            self.universe.demand(starts == sorted(starts), "order", "enqueues on one key started as %s", starts)

    async def _wind_up(self):
        """Nothing that is left may need more than an operator's ordinary help."""
        while live := self._live_schedules() or self._unfinished() or self._callers_at_work():
            self.say("director", "still to end: %s", live)
            for id in self._live_schedules():
                with contextlib.suppress(ClockfenceError):
                    await self._end_schedule(id)
            for id in self._unfinished():
                with contextlib.suppress(ClockfenceError):
                    await self.help_on(id)
            if self._is_held():
                with contextlib.suppress(ClockfenceError):
                    await self.client.resume_dispatch()
            await asyncio.sleep(0.3)

    async def _end_schedule(self, id):
        schedule = self.witness.stored_schedules[id]
        if not schedule.run_id:
            await self.client.cancel_schedule(id)
        elif schedule.state == types.SCHEDULE_STATE_PAUSED:
            await self.client.resume_schedule(id)

    async def help_on(self, id):
        run = self.witness.stored_runs.get(id)
        state = run and run.record.run.state
        if state == types.RUN_STATE_IN_DOUBT:
            await self.client.resolve(id, "pay", performed=True, by="director")
        elif state == types.RUN_STATE_WAITING and "event" in run.definition.payload_json:
            await self.client.send_event(id, "go", "z" * self.random.choice((1, 3000)))
        elif state == types.RUN_STATE_READY and (
            run.definition.guarded or run.record.run.not_before_us > self.universe.true_us + 3e6
        ):
            self.witness.cancelled_by_hand.add(id)
            await self.client.cancel_run(id)

    def _live_schedules(self):
        return [id for id, schedule in self.witness.stored_schedules.items() if schedule.state in LIVE]

    def _unfinished(self):
        return [id for id, run in self.witness.stored_runs.items() if run.record.run.state in UNFINISHED]

    def _callers_at_work(self):
        return [caller.process.name for caller in self.guards if not caller.is_over]

    def _is_held(self):
        return bool(self.witness.head().held)

    # What the operations use.

    async def create(self, call, when, options, payload):
        self.say("director", "%s %s %s %s", call, when, payload[:2], options)
        await getattr(self.client, call)(when, "job", payload, **options)
        self.created.append((call, when, options, payload))

    def any_schedule_id(self):
        chosen = [id for id, one in self.witness.stored_schedules.items() if one.definition.key != "line"]
        return self.random.choice((*chosen, *chosen, "a"))

    def any_run_id(self):
        chosen = [id for id, one in self.witness.stored_runs.items() if one.definition.key != "line"]
        return self.random.choice((*chosen, *chosen, "a"))

    async def back_up(self):
        pages = [page.SerializeToString() async for page in backup.read_store(self.records)]
        self._backup = gzip.compress(
            b"clockfence backup\n" + b"".join(len(page).to_bytes(4) + page for page in pages), 1
        )

    async def restore(self):
        if self._backup is None:
            await self.back_up()
        self.say("director", "restores a backup")
        file = io.BytesIO(self._backup)
        for one in (*self.workers, *self.guards):
            one.process.kill()
        await backup.restore(self.records, file, backup.check_file(file, "it"), replace=True, progress=int)
        self.witness.reread()
        self._performed.clear()  # A restore forgets effects, which is why it holds dispatch.
        self.workflows.forget()
        self.outbox.forget()
        self.producers.clear()
        self.witness.enqueued.clear()
        self.workers = [self.start_worker() for _ in self.workers]
        if self.random.random() < 0.5:
            with contextlib.suppress(ClockfenceError):
                await self.client.resume_schedule(self.any_schedule_id(), skip_missed=True)
        await self.client.resume_dispatch()

    async def switch_off_for(self, seconds):
        self.say("director", "everything is off for %d s", seconds)
        nodes = self.network.nodes
        for one in (*nodes, *self.workers):
            one.process.kill()
        dead = (*nodes, *self.workers)
        await asyncio.sleep(seconds)
        nodes[:] = [Authority(self, place) if node in dead else node for place, node in enumerate(nodes)]
        self.workers = [self.start_worker() if worker in dead else worker for worker in self.workers]
