"""One batch of decisions: what they can look up, what they have changed, and what to say once that is durable.

A lookup may raise NotRead, so a decision makes all of its lookups before its first change. After a change it
calls `save_*`, which marks the object dirty and reserves room for it. `flush` does the rest.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from authority.clock.gate import Now
from authority.core.dispatch.ready_queue import Work
from authority.core.model.cursor import Cursor
from authority.core.model.definition import Definition
from authority.core.model.record import Location
from authority.core.model.run import FINISHED_STATES, Run
from authority.core.model.schedule import LIVE_STATES, Schedule
from authority.core.model.values import LargeValue
from authority.core.model.worker import NamedLease, Session
from authority.core.query.indexes import Index, work_term
from authority.core.state import State
from authority.core.storage import census, costs, keys, large_values, step_records
from authority.core.storage.annex import Annex
from authority.core.storage.buffer import BatchFull, Buffer, Unreadable
from authority.core.storage.cache import Cache
from authority.core.storage.finished import Finished
from authority.core.storage.keys import Kind
from authority.core.storage.receipts import Receipts
from authority.store.wire import records_pb2 as stored
from worker_sdk.enums import RunState
from worker_sdk.errors import LimitExceeded, NotFound
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

UNSTORED_STEP_BYTES = 16 * 1024  # A run is rewritten when its record undercounts its steps by this much.


class Failure(NamedTuple):
    """A run as it was when it failed or expired. A later command of the same batch may retry it."""

    run: Run
    state: RunState
    error: str
    enqueues: str
    payload_bytes: int  # The room that the batch has kept for the new run's payload.


class Transaction:
    def __init__(self, state: State, now: Now, token: int, buffer: Buffer) -> None:
        self.state = state
        self.now = now
        self.token = token
        """This comes from the store's sequence, so it is above that of any earlier batch. Every grant carries it."""
        self.dispatch_held = bool(state.head.held)
        """A resume counts only from the next batch, whose token is the first from the raised base."""

        # What to say once the batch is durable.
        self.frames: defaultdict[Session, work.AuthorityFrame] = defaultdict(work.AuthorityFrame)
        self.runs_at_rest: list[str] = []
        self.streams_grown: list[str] = []  # By run id.
        self.leases_granted: list[tuple[str, bytes]] = []  # Each is a name, and its holder's digest.
        self.events: list[tuple[str, dict[str, object]]] = []

        # What has changed.
        self.dirty_runs: dict[Run, None] = {}
        self.dirty_schedules: dict[str, Schedule] = {}
        self.dirty_cursors: dict[Cursor, None] = {}
        self.dirty_leases: dict[str, NamedLease] = {}
        self.dirty_starts: dict[str, None] = {}
        self.claimed: list[Run] = []
        self.failures: list[Failure] = []  # Each needs a run of its `on_failure` action before the flush.
        self.amended_runs: set[str] = set()  # The ids of finished runs, each with a step that a late report changed.
        self.unarmed: dict[Work, None] = {}  # Its timer, and its place in the ready queue, may be out of date.

        self.buffer = buffer
        self.cache = Cache(state, buffer)
        self.finished = Finished(buffer)
        self.receipts = Receipts(buffer, token, state.quota)
        self.annex = Annex(state, buffer, now.mono)
        self._filed_groups: set[tuple[Kind, str, str]] = set()

    def is_full(self, share: float = 1) -> bool:
        return self.buffer.fullness >= share

    def log(self, event: str, **fields: object) -> None:
        self.state.metrics.counts[event] += 1
        self.events.append((event, fields))

    def count(self, event: str) -> None:
        self.state.metrics.counts[event] += 1

    def refuse_if(self, refusal: str) -> None:
        """Raise if the namespace's quota has given a reason to take no new work."""
        if refusal:
            self.count("work_refused")
            raise LimitExceeded(f"no new work is taken, because {refusal}")

    # Lookups. Each one also brings the rest of the item's task into `state`.

    def prefetch(self, schedule_ids: Iterable[str] = (), run_ids: Iterable[str] = ()) -> None:
        """Ask at once for what the lookups of these ids will need."""
        wanted: list[bytes] = []
        for id in schedule_ids:
            if id not in self.state.schedules:
                wanted += (keys.done(Kind.SCHEDULE, id), keys.done(Kind.RUN, id))
                wanted += self.cache.keys_to_find(Kind.SCHEDULE, id)
        for id in run_ids:
            if id not in self.state.runs:
                wanted.append(keys.done(Kind.RUN, id))
                wanted += self.cache.keys_to_find(Kind.RUN, id)
        self.buffer.need(*wanted)

    def prefetch_creation(self, definition: Definition, is_idempotent: bool) -> None:
        """The same for a new schedule, so that one trip to the store serves a whole batch of them."""
        id = definition.schedule_id
        task_id = definition.task_id
        if id in self.state.schedules and self.state.schedules[id].definition.task_id == task_id:
            return
        wanted = [keys.done(Kind.SCHEDULE, id), keys.done(Kind.RUN, id)]
        if definition.recurs or task_id != id:
            wanted.append(keys.done(Kind.CURSOR if definition.recurs else Kind.RUN, task_id))
        if self.state.evicted:
            wanted += (*self.cache.keys_to_find(Kind.SCHEDULE, id), *self.cache.keys_to_find(Kind.RUN, task_id))
            if is_idempotent:
                wanted.append(keys.end_of(keys.index(work_term(definition))))
        self.buffer.need(*wanted)

    def find_run(self, id: str) -> Run | None:
        if self.state.evicted and id not in self.state.runs:
            self.prefetch(run_ids=[id])
            self.cache.load_member(Kind.RUN, id)
        run = self.state.runs.get(id) or self.finished.run(id)
        if run is not None and run.filed:
            self.cache.load(run.definition.task_id)
        return run

    def find_schedule(self, id: str) -> Schedule | None:
        if self.state.evicted and id not in self.state.schedules:
            self.prefetch(schedule_ids=[id])
            self.cache.load_member(Kind.SCHEDULE, id)
        schedule = self.state.schedules.get(id) or self.finished.schedule(id)
        if schedule is not None and schedule.filed:
            self.cache.load(schedule.definition.task_id)
        return schedule

    def find_cursor(self, task_id: str) -> Cursor | None:
        self.cache.load(task_id)
        return self.state.cursors.get(task_id) or self.finished.cursor(task_id)

    def find_task_runs(self, task_id: str) -> list[Run]:
        """The unfinished runs of a task."""
        self.cache.load(task_id)
        return self.state.runs_of(task_id)

    def find_schedules_that_left(self, run: Run) -> list[Schedule]:
        """The schedules that the run was made for, and that a replace has since moved to another task."""
        on_record = [one for one in map(self.find_schedule, run.schedule_ids) if one is not None and not one.pruned]
        return [schedule for schedule in on_record if schedule.definition.task_id != run.definition.task_id]

    def find_key_holder(self, fence_key: str) -> str | None:
        """The id of the run that holds a fence key."""
        if census.HOLDERS in self.state.evicted:
            self.cache.load_holders([fence_key])
        return self.state.ready.holders.get(fence_key)

    def find_same_work(self, definition: Definition) -> Schedule | None:
        """A live schedule that `idempotent` takes to be the same as this one."""
        index = self.state.recurring_index if definition.recurs else self.state.one_time_index
        self.catch_up(index)
        term = work_term(definition)
        for _, id in index.walk([term]):
            return self.state.schedules[id]
        if not self.state.evicted:
            return None
        task_id = self.buffer.read(keys.end_of(keys.index(term)), bytes.decode)
        if task_id in self.cache.kept:
            raise BatchFull  # This batch has changed that entry, and the store may have another behind it.
        if task_id is not None:
            self.cache.load(task_id)
            index.catch_up(len(index.stale))
        return next((self.state.schedules[id] for _, id in index.walk([term])), None)

    def catch_up(self, index: Index[Run] | Index[Schedule]) -> None:
        """Bring an index up to date before reading it. That may take several batches.

        Loading a record makes its entry stale, and so does dropping it again. Neither counts against the pace,
        or a command that loads its task on every try would never get there.
        """
        if not index.catch_up(self.state.pace.index_updates + 2 * self.cache.records_loaded):
            raise BatchFull

    def find_step(self, run: Run, slot: str) -> types.Step | None:
        if (step := run.open_steps.get(slot)) is not None:
            return step
        record = self.find_finished_step(run, slot)
        return None if record is None else record.step

    def find_finished_step(self, run: Run, slot: str) -> stored.Step | None:
        return step_records.read(self.buffer, run, slot)

    def find_performed_effects(self, run: Run) -> list[types.Step]:
        """Only for a run in `failures`, whose steps the node has fetched."""
        return step_records.performed_effects(self.buffer, run) if run.step_count else []

    def find_values(self, texts: Sequence[str]) -> list[str | None]:
        return large_values.read(self.buffer, texts)

    def run(self, id: str) -> Run:
        if (run := self.find_run(id)) is None:
            raise NotFound(f"there is no run {id!r}")
        if run.pruned:
            raise NotFound(f"the run {id!r} ended {run.state}, and its record has been pruned")
        return run

    def schedule(self, id: str) -> Schedule:
        if (schedule := self.find_schedule(id)) is None or schedule.pruned:
            raise NotFound(f"there is no schedule {id!r}")
        return schedule

    # Changes.

    def store_value(self, value: LargeValue | None, *, has_room: bool = False) -> None:
        """Call this after the last check and before the first change, since a value may take several batches."""
        if value is not None:
            large_values.write(self.state, self.buffer, value, self.now.mono, has_room=has_room)

    def save_run(self, run: Run) -> None:
        if self.cache.unchanged:
            self.keep_in_memory(run.definition.task_id)
        self.dirty_runs[run] = self.unarmed[run] = None
        run.pruned = False
        if run.state in FINISHED_STATES:
            run.filed = self.token
            self.finished.runs[run.id] = run
            self.state.remove_run(run)
            self._reserve_postings(Kind.RUN, run.definition.action, run.state)
        else:
            if run.filed:
                run.filed = 0
                self.finished.runs[run.id] = None
            self.state.add_run(run)
        costs.reserve_run(self.buffer, run)

    def save_claim(self, run: Run) -> None:
        """Like `save_run`, for a run whose only change is `Run.claim`. Its definition is not written again."""
        if run.location is not Location.OPEN or run.claim_record:
            self.save_run(run)
            return
        self.claimed.append(run)
        self.unarmed[run] = None
        self.state.add_run(run)
        costs.reserve_claim(self.buffer, run)

    def save_schedule(self, schedule: Schedule) -> None:
        if self.cache.unchanged:
            self.keep_in_memory(schedule.definition.task_id)
        self.dirty_schedules[schedule.id] = schedule
        schedule.pruned = False
        if schedule.state in LIVE_STATES:
            if schedule.filed:
                schedule.filed = 0
                self.finished.schedules[schedule.id] = None
            self.state.add_schedule(schedule)
        else:
            schedule.filed = self.token
            self.finished.schedules[schedule.id] = schedule
            self.state.remove_schedule(schedule)
            self._reserve_postings(Kind.SCHEDULE, schedule.definition.action, schedule.state)
        host = None
        if schedule.location is Location.IN_RUN:
            host = self.state.runs.get(schedule.id) or self.finished.runs[schedule.id]
            if host is not None and host not in self.dirty_runs:
                self.keep_in_memory(host.definition.task_id)
                self.dirty_runs[host] = None
                costs.reserve_run(self.buffer, host)
        elif schedule.location is Location.NOWHERE and not schedule.filed and schedule.run_id == schedule.id:
            host = self.state.runs[schedule.id]
        costs.reserve_schedule(self.buffer, schedule, host)

    def save_cursor(self, cursor: Cursor) -> None:
        self.keep_in_memory(cursor.id)
        self.dirty_cursors[cursor] = self.unarmed[cursor] = None
        if cursor.schedules:
            cursor.filed = 0
            self.finished.cursors[cursor.id] = None
            self.state.add_cursor(cursor)
        else:
            cursor.filed = self.token
            self.finished.cursors[cursor.id] = cursor
            self.state.cursors.pop(cursor.id, None)
        costs.reserve_cursor(self.buffer, cursor)

    def save_step(self, run: Run, step: types.Step, call_id: str = "") -> None:
        """A step is a message already, so it is written at once."""
        if self.cache.unchanged:
            self.keep_in_memory(run.definition.task_id)
        step_records.write(self, run, step, call_id)
        if run.state in FINISHED_STATES:
            self.amended_runs.add(run.id)
        else:
            self.save_growth(run)

    def save_growth(self, run: Run) -> None:
        """For an unfinished run whose steps or annex have changed. Its own record is rewritten only now and then."""
        if run.step_bytes - run.stored_step_bytes > UNSTORED_STEP_BYTES:
            self.save_run(run)
        else:
            self.unarmed[run] = None
            self.state.add_run(run)

    def drop_open_steps(self, run: Run) -> None:
        self.keep_in_memory(run.definition.task_id)
        step_records.drop_open(self.buffer, run)

    def delete_steps(self, run: Run) -> None:
        """Its children's outcomes go with them."""
        step_records.delete_all(self.buffer, run)
        self.annex.delete_outcomes(run)

    def rearm(self, work: Work) -> None:
        """For a run or cursor whose record stays as it is, but whose timer depends on something that has changed."""
        self.unarmed[work] = None

    def save_lease(self, lease: NamedLease) -> None:
        self.dirty_leases[lease.name] = lease
        self.buffer.reserve(1, costs.LEASE_BYTES)

    def save_starts(self, name: str) -> None:
        """Call this also when they have been removed from the state."""
        starts = self.state.starts.get(name)
        if starts is not None:
            self.state.starts_to_forget.put(name, starts.forgotten_at)
        if name not in self.dirty_starts:
            self.dirty_starts[name] = None
            costs.reserve_starts(self.buffer, name, starts)

    def save_on_failure(self, action: str) -> None:
        enqueues = self.state.on_failure.get(action)
        record = stored.OnFailure(action=action, enqueues=enqueues).SerializeToString() if enqueues else None
        self.buffer.write(keys.opened(Kind.ON_FAILURE, action), record)

    def save_failure(self, failure: Failure) -> None:
        self.failures.append(failure)
        costs.reserve_failure_run(self.buffer, failure.run, failure.payload_bytes)

    def load_to_keep(self, task_id: str, found_under: bytes) -> None:
        """Load an evicted task that no command has named. If it is still far off, the flush evicts it again."""
        try:
            self.cache.load(task_id)
        except Unreadable as error:
            if keys.evicted(task_id) not in self.state.set_aside:
                self.state.set_aside[keys.evicted(task_id)] = str(error)
                self.log("record_set_aside", key=keys.evicted(task_id).decode(), why=str(error))
            return
        self.keep_in_memory(task_id)
        self.buffer.write(found_under, None)  # The key outlives its task if that was unreadable, and was replaced.

    def keep_in_memory(self, task_id: str) -> None:
        """A loaded task is about to change, so the store's evicted form of it gives way to open records."""
        task = self.cache.keep(task_id)
        if task is None:
            return
        for run in task.runs:
            self.dirty_runs[run] = self.unarmed[run] = None
            costs.reserve_run(self.buffer, run)
            for step in run.open_steps.values():
                step_records.write_open(self, run, step)
        for schedule in task.schedules:
            self.dirty_schedules[schedule.id] = schedule
            costs.reserve_schedule(self.buffer, schedule, None)
        if task.cursor is not None:
            self.dirty_cursors[task.cursor] = self.unarmed[task.cursor] = None
            costs.reserve_cursor(self.buffer, task.cursor)

    def _reserve_postings(self, kind: Kind, action: str, state: str) -> None:
        """What finishes with the same action and state shares its usual postings."""
        if (kind, action, state) not in self._filed_groups:
            self._filed_groups.add((kind, action, state))
            costs.reserve_postings(self.buffer)
