"""Rebuilds a namespace's state from its open records. One that cannot be read is set aside, and the rest run."""

from authority.clock.units import Mono, Utc
from authority.core.dispatch import rewind
from authority.core.model.definition import Retry
from authority.core.model.record import Location
from authority.core.model.run import READY, RUNNING
from authority.core.model.starts import Starts
from authority.core.model.step import slot_of
from authority.core.model.worker import Claimant, NamedLease
from authority.core.state import State
from authority.core.storage import codec, keys
from authority.core.storage.buffer import UNREADABLE
from authority.core.storage.codec import expect
from authority.core.storage.keys import Kind
from authority.core.storage.transaction import Transaction
from authority.store.wire import records_pb2 as stored
from worker_sdk.wire import types_pb2 as types

# Each kind needs those before it.
_ORDER = (Kind.STEP, Kind.RUN, Kind.CLAIMS, Kind.CURSOR, Kind.SCHEDULE, Kind.LEASE, Kind.STARTS, Kind.ON_FAILURE)
PREFIXES = {keys.opened(kind, ""): kind for kind in _ORDER}
"""What a new leader must pass to `Recovery.load`, in this order."""


class Recovery:
    def __init__(self, state: State) -> None:
        self._state = state
        self.orphaned_steps: dict[str, dict[str, types.Step]] = {}  # By run id, until that run is loaded.
        self._damaged_runs: set[str] = set()
        self._written: dict[str, int] = {}  # By run id: the token of the batch that wrote its record.
        self._unused_claims: list[bytes] = []
        self._loaders = {
            Kind.STEP: self._load_step,
            Kind.RUN: self._load_run,
            Kind.CLAIMS: self._load_claims,
            Kind.CURSOR: self._load_cursor,
            Kind.SCHEDULE: self._load_schedule,
            Kind.LEASE: self._load_lease,
            Kind.STARTS: self._load_starts,
            Kind.ON_FAILURE: self._load_on_failure,
        }

    def load(self, prefix: bytes, key: bytes, data: bytes) -> None:
        kind = PREFIXES[prefix]
        id = key.removeprefix(prefix).decode(errors="replace")
        try:
            self._loaders[kind](id, data)
        except UNREADABLE as error:
            self._state.set_aside[key] = str(error)
            if kind is Kind.STEP:
                # The step may be an intent, and without it the run could repeat an effect.
                self._damaged_runs.add(id.partition("\0")[0])
            elif kind is Kind.CLAIMS:
                # Any run may have had an attempt that only this record knew of, so each must look for its steps.
                for run in self._state.runs.values():
                    run.step_count = run.step_count or 1

    def finish(self, tx: Transaction) -> None:
        """Derive what is not stored, and give each lease that is held one full TTL from now."""
        state = self._state
        for run_id, steps in self.orphaned_steps.items():
            for slot in steps:
                state.set_aside[keys.opened(Kind.STEP, keys.step_id(run_id, slot))] = "its run cannot be read"
        for key, why in state.set_aside.items():
            tx.log("record_set_aside", key=key.decode(errors="replace"), why=why)
        for key in self._unused_claims:
            if not tx.is_full():
                tx.buffer.write(key, None)
        for run in sorted(state.runs.values(), key=lambda run: run.accepted):
            state.add_run(run)
            tx.unarmed[run] = None
            if run.key_held_since is not None:
                state.ready.take_key(run.fence_key, run.id)
            if run.state is RUNNING:
                state.leases.add(run, tx.now.mono)
        # A parent that cannot be read has not ended, so its children go on.
        unreadable = (id for id in state.children if keys.opened(Kind.RUN, id) in state.set_aside)
        state.ended_parents = dict.fromkeys(sorted(state.children.keys() - set(unreadable)))
        for cursor in list(state.cursors.values()):
            cursor.find_next()
            tx.unarmed[cursor] = None
            if not cursor.schedules:
                tx.save_cursor(cursor)  # Its schedules were set aside. It is kept for their replacement.
        restart_leases(state, tx.now.mono)
        if state.resident > state.quota.resident:
            state.to_evict = dict.fromkeys([*state.cursors, *(run.definition.task_id for run in state.runs.values())])
        if state.head.held:
            rewind.hold_dispatch(tx, state.head.held)

    def _load_step(self, id: str, data: bytes) -> None:
        record = stored.Step.FromString(data)
        slot = slot_of(record.step.kind, record.step.name)
        expect(id == keys.step_id(record.run_id, slot), "it does not match its key")
        self.orphaned_steps.setdefault(record.run_id, {})[slot] = record.step

    def _load_run(self, id: str, data: bytes) -> None:
        record = stored.Run.FromString(data)
        run = codec.run_of(record)
        expect(run.id == id, "it does not match its key")
        expect(id not in self._damaged_runs, "one of its steps cannot be read")
        run.open_steps = self.orphaned_steps.get(id, run.open_steps)
        codec.check_unfinished(run)
        if run.embedded is not None:
            codec.link(run.embedded, run, None)
            self._state.add_schedule(run.embedded)
        self.orphaned_steps.pop(id, None)
        self._written[id] = record.written
        run.location = Location.OPEN
        self._state.runs[id] = run

    def _load_claims(self, id: str, data: bytes) -> None:
        token = int(id, 16)
        groups = stored.Claims.FromString(data).groups
        grants = [codec.decode_grant(group.grant) for group in groups]
        expect(grants and all(grant.token == token for grant in grants), "it does not match its key")
        for group, grant in zip(groups, grants, strict=True):
            for run_id in group.run_ids:
                run = self._state.runs.get(run_id)
                if run is not None and self._written[run_id] < token and run.state is READY:
                    run.claim(grant, Retry.of(group.retry) or Retry())
                    run.step_count = run.step_count or 1  # The attempt in flight may have recorded some.
                    run.claim_record = token
                    self._state.claim_records[token] = self._state.claim_records.get(token, 0) + 1
        if token not in self._state.claim_records:
            self._unused_claims.append(keys.claims(token))

    def _load_cursor(self, id: str, data: bytes) -> None:
        cursor = codec.decode_cursor(data)
        expect(cursor.id == id and not cursor.filed, "it does not match its key")
        cursor.location = Location.OPEN
        self._state.cursors[id] = cursor

    def _load_schedule(self, id: str, data: bytes) -> None:
        state = self._state
        schedule = codec.decode_schedule(data)
        expect(schedule.id == id and id not in state.schedules, "it does not match its key")
        codec.link(schedule, state.runs.get(schedule.run_id), state.cursors.get(schedule.definition.task_id))
        schedule.location = Location.OPEN
        state.add_schedule(schedule)

    def _load_lease(self, id: str, data: bytes) -> None:
        record = stored.NamedLease.FromString(data)
        expect(record.name == id, "it does not match its key")
        holder = Claimant(record.holder_digest, record.ttl_us, Mono(0))
        self._state.named_leases[id] = NamedLease(id, holder, record.token)

    def _load_starts(self, id: str, data: bytes) -> None:
        record = stored.Starts.FromString(data)
        starts = Starts(record.period_us, list(zip(map(Utc, record.at_us), record.counts, strict=True)))
        if starts.period_us and starts.buckets:
            self._state.starts_to_forget.put(id, starts.forgotten_at)
        self._state.starts[id] = starts

    def _load_on_failure(self, id: str, data: bytes) -> None:
        record = stored.OnFailure.FromString(data)
        expect(record.action == id and record.enqueues, "it does not match its key")
        self._state.on_failure[id] = record.enqueues


def restart_leases(state: State, now: Mono) -> None:
    """Give each lease that is held one full TTL from now, unless a rewind has ended it."""
    state.leases.excuse_all()
    for _, lease in state.leases:
        if not lease.void:
            lease.until = now + lease.ttl_us
    for named in state.named_leases.values():
        if named.holder is not None and named.holder.holder_digest:
            named.holder.until = now + named.holder.ttl_us
            state.named_lease_checks.put(named, named.holder.until)


def set_aside_keys(state: State, schedule_id: str, task_id: str) -> list[bytes]:
    """The records that were set aside, and that a new schedule with these ids would take the place of."""
    if not state.set_aside:
        return []
    wanted = [keys.opened(kind, id) for kind, id in ((Kind.SCHEDULE, schedule_id), (Kind.CURSOR, task_id))]
    for run_id in {schedule_id, task_id}:
        steps = keys.opened(Kind.STEP, keys.step_id(run_id, ""))
        wanted += [keys.opened(Kind.RUN, run_id), *(key for key in state.set_aside if key.startswith(steps))]
    return [key for key in wanted if key in state.set_aside]


def discard_set_aside(tx: Transaction, schedule_id: str, task_id: str) -> None:
    for key in set_aside_keys(tx.state, schedule_id, task_id):
        del tx.state.set_aside[key]
        tx.buffer.write(key, None)
