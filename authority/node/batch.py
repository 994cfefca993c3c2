"""Applies one batch's jobs to its transaction, and fetches the records that they turn out to need."""

import asyncio
import contextlib

from authority.core.commands import Proof
from authority.core.storage import keys
from authority.core.storage.buffer import BatchFull, NotRead
from authority.core.storage.transaction import Transaction
from authority.core.tick import tick
from authority.core.workflows import failures
from authority.log import log
from authority.node.clock import Clock
from authority.node.inbox import Inbox, Job
from authority.store.contract import Store, pages
from worker_sdk.errors import ClockfenceError

_COMMAND_SHARE = 0.6  # The rest of a batch is kept for timers and dispatch.
_LONG_SHARE = 0.3
_STEPS_PER_PAGE = 256


class Batch:
    def __init__(self, tx: Transaction, inbox: Inbox, store: Store, clock: Clock) -> None:
        self.tx = tx
        self.jobs = inbox.take(tx.state.pace.jobs)  # All that it has taken, whether decided yet or not.
        self.decided: list[Job] = []
        self._inbox = inbox
        self._store = store
        self._clock = clock
        self._deferred: set[Job] = set()

    @property
    def proof(self) -> Proof:
        """The strongest that any of its answers needs."""
        proof = Proof.NOTHING
        for job in self.decided:
            if job.command.proof is Proof.COMMIT:
                return Proof.COMMIT
            if job.command.proof is Proof.COMPARE:
                proof = Proof.COMPARE
        return proof

    async def decide(self) -> None:
        jobs = list(self.jobs)
        while True:
            heartbeats = self._inbox.take_heartbeats()
            self.jobs += heartbeats
            blocked, unread = self._apply([*heartbeats, *jobs], must_fit=len(heartbeats))
            if not blocked:
                break
            await self._fetch(unread)
            jobs = blocked
        if self._deferred:
            self._inbox.deferred = [job for job in self.jobs if job in self._deferred]
        if self.tx.is_full(_LONG_SHARE):
            await asyncio.sleep(0)  # Deciding it all in one go would stall the event loop.
            self.tx.now = self._clock.now()

    async def tick(self, may_lapse: bool) -> None:
        try:
            tick(self.tx, may_lapse=may_lapse, may_read=True)
        except NotRead as miss:
            await self._fetch(miss.keys)
            tick(self.tx, may_lapse=False, may_read=False)
        if self.tx.failures:
            await self._enqueue_failure_runs()

    async def _enqueue_failure_runs(self) -> None:
        """A run can fail where nothing can be read, so the effects that it performed are fetched only now."""
        await asyncio.gather(*(self._fetch_effects(one.run.id) for one in self.tx.failures if one.run.step_count))
        try:
            failures.enqueue_all(self.tx)
        except NotRead as miss:
            await self._fetch(miss.keys)
            failures.enqueue_all(self.tx)

    async def _fetch_effects(self, run_id: str) -> None:
        prefix = keys.effects_of(run_id)
        async for page in pages(self._store, self.tx.state.namespace, prefix, keys.end_of(prefix), _STEPS_PER_PAGE):
            self.tx.buffer.fetched.update(page)

    async def _fetch(self, wanted: list[bytes]) -> None:
        found = await self._store.get(self.tx.state.namespace, wanted)
        self.tx.buffer.fetched.update(zip(wanted, found, strict=True))
        self.tx.now = self._clock.now()

    def _apply(self, jobs: list[Job], must_fit: int) -> tuple[list[Job], list[bytes]]:
        """Returns the jobs that must wait for stored records, and the keys of those."""
        tx = self.tx
        buffer = tx.buffer
        blocked: list[Job] = []
        unread: list[bytes] = []
        is_order_blocked = is_order_deferred = False
        for number, job in enumerate(jobs):
            command = job.command
            try:
                if (is_order_deferred and command.keeps_order) or (
                    number >= must_fit and buffer.fullness >= _COMMAND_SHARE
                ):
                    raise BatchFull
                if is_order_blocked and command.keeps_order:
                    with contextlib.suppress(ClockfenceError, BatchFull):
                        command.look_ahead(tx)
                    blocked.append(job)
                    continue
                job.outcome = command.apply(tx)
            except NotRead as miss:
                blocked.append(job)
                unread += miss.keys
                is_order_blocked |= command.keeps_order
                continue
            except BatchFull:
                self._deferred.add(job)
                is_order_deferred |= command.keeps_order
                continue
            except ClockfenceError as error:
                job.outcome = error
            except Exception:
                job.outcome = ClockfenceError("the authority failed on this request; see its log")
                if command.proof is Proof.COMMIT:
                    # Memory may be half changed, so the term ends. This caller must not simply try again.
                    job.reply()
                    raise
                log.exception("request_failed")
            self.decided.append(job)
        return blocked, list(dict.fromkeys(unread))
