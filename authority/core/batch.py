"""The decisions of one commit: what to write, and what to say once it is written."""

from collections import defaultdict
from collections.abc import Callable, Iterable, MutableSequence
from functools import lru_cache
from typing import TypeVar

from google.protobuf.message import DecodeError

from authority.clock.gate import Now
from authority.core import keys, records, values
from authority.core.catalog import EVERYTHING, term
from authority.core.keys import Kind
from authority.core.model import Run, Schedule, Session, Stowed, Task
from authority.core.state import State, label_terms, run_terms
from authority.store.wire import records_pb2 as stored
from worker_sdk.errors import ClockfenceError, Conflict, NotFound
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

T = TypeVar("T")

# The store takes 4,000 writes and 1.4 MB. The rest is room for the decision that crosses the line.
_FULL_WRITES = 3000
_FULL_BYTES = 900_000
_OVERHEAD_BYTES = 220  # Per write: the store's key prefix and framing.
_ROW_BYTES = 100  # What a stored record costs beyond its value.

UNREADABLE = (DecodeError, ClockfenceError, ValueError, OverflowError)


class NotRead(Exception):
    """Fetch these keys into `Batch.fetched`, and run the command again."""

    def __init__(self, keys: list[bytes]) -> None:
        self.keys = keys


class BatchFull(Exception):
    """The command has done a part of its work. Run it again in the next batch."""


class Batch:
    def __init__(self, state: State, now: Now, token: int) -> None:
        self.state = state
        self.now = now
        self.token = token
        """From the store's sequence, so higher than in any earlier batch. Every grant here carries it."""
        self.held = bool(state.head.held)
        """A resume counts from the next batch, whose token is the first from the raised base."""
        self.fetched: dict[bytes, bytes | None] = {}
        self.frames: defaultdict[Session, work.AuthorityFrame] = defaultdict(work.AuthorityFrame)
        self.signals: list[tuple[Kind, str]] = []  # Runs that came to rest, and leases that were granted.
        self.events: list[tuple[str, dict[str, object]]] = []
        self.admitted: dict[str, tuple[bytes, Stowed]] = {}  # Out of stowage, as far as memory knows.
        self.touched: dict[str, bool] = {}  # Schedules that might now be stowed, and whether each is new.
        self.reindexed: set[bytes] = set()
        self.owed_writes = 0
        self._writes: dict[bytes, bytes | None] = {}
        self._postings: dict[tuple[Kind, str], dict[str, None]] = {}
        self._filing = stored.Filing(sequence=token)
        self._bytes = self.put_bytes = 0

    @property
    def fullness(self) -> float:
        """Begin no decision at 1 or above."""
        by_count = (len(self._writes) + len(self._postings) + self.owed_writes) / _FULL_WRITES
        by_size = (self._bytes + self.put_bytes) / _FULL_BYTES
        return by_count if by_count > by_size else by_size

    def log(self, event: str, **fields: object) -> None:
        self.state.tally.counts[event] += 1
        self.events.append((event, fields))

    def count(self, event: str) -> None:
        self.state.tally.counts[event] += 1

    def write(self, key: bytes, value: bytes | None) -> None:
        self._writes[key] = value
        self._bytes += _OVERHEAD_BYTES + len(key)
        self.put_bytes += len(value or b"")

    def has_written(self, key: bytes) -> bool:
        return key in self._writes

    def unwrite(self, key: bytes) -> None:
        if key in self._writes:
            self._bytes -= _OVERHEAD_BYTES + len(key)
            self.put_bytes -= len(self._writes.pop(key) or b"")

    def stage(self, reference: str, key: bytes, chunk: bytes) -> None:
        self._use(keys.ITSELF, reference)
        self.write(key, chunk)

    def seal(self) -> dict[bytes, bytes | None]:
        filing, head = self._filing, self.state.head
        for (kind, name), ids in self._postings.items():
            posting = stored.Posting(ids=ids, filed_at_us=int(self.now.mark))
            filing.postings.append(key := keys.posting(kind, name, self.token))
            filing.size_bytes += _ROW_BYTES + posting.ByteSize()
            self._writes[key] = posting.SerializeToString()
        if filing.size_bytes:
            if self.now.trusted is None:
                head.undated_from = head.undated_from or self.token
            else:
                filing.at_us = int(self.now.trusted.latest)
            filing.size_bytes += _ROW_BYTES + filing.ByteSize()
            head.history_bytes += filing.size_bytes
            self._writes[keys.filing(self.token)] = filing.SerializeToString()
        return self._writes

    # Reading. Any of these may raise NotRead, so call them before changing anything.

    def need(self, *wanted: bytes) -> None:
        if missing := [key for key in wanted if key not in self.fetched and key not in self._writes]:
            raise NotRead(missing)

    def recall(self, key: bytes, decode: Callable[[bytes], T]) -> T | None:
        self.need(key)
        data = self._writes[key] if key in self._writes else self.fetched[key]
        try:
            return None if data is None else decode(data)
        except UNREADABLE as error:
            raise Conflict(f"the stored record {key.decode()!r} cannot be read: {error}") from None

    def admit(self, id: str, *also: bytes) -> None:
        """If a schedule with this id is stowed, bring it into memory. `stowing.settle` sees to the store."""
        state, key = self.state, keys.stowed(id)
        if not state.head.stowed or id in state.schedules.by_id or id in self.admitted:
            return
        self.need(key, *also)
        if (found := self.recall(key, lambda data: (data, records.decode_stowed(data)))) is None:
            return
        schedule, work, _ = found[1]
        self.admitted[id] = found
        self.owed_writes += 10 + 2 * len(schedule.definition.labels) + len(found[0]) // 200
        state.count_stowed(found[1], -1)
        if isinstance(work, Run):
            state.list_run(work)
        else:
            state.tasks[id] = work
        state.list_schedule(schedule)

    def find_run(self, id: str) -> Run | None:
        return self._find(Kind.RUN, id, self.state.runs.by_id, records.decode_run)

    def find_schedule(self, id: str) -> Schedule | None:
        return self._find(Kind.SCHEDULE, id, self.state.schedules.by_id, records.decode_schedule)

    def find_task(self, id: str) -> Task | None:
        return self._find(Kind.TASK, id, self.state.tasks, records.decode_task)

    def _find(self, kind: Kind, id: str, live: dict[str, T], decode: Callable[[bytes], T]) -> T | None:
        if id in live:
            return live[id]
        self.admit(id, key := keys.done(kind, id))
        return live.get(id) or self.recall(key, decode)

    def find_step(self, run: Run, slot: str) -> types.Step | None:
        if (step := self.state.open_steps.get(run.id, {}).get(slot)) is not None:
            return step
        record = self.done_step(run, slot)
        return None if record is None else record.step

    def done_step(self, run: Run, slot: str) -> stored.Step | None:
        if keys.end_of(keys.steps_of(run.id)) in self._writes:
            raise BatchFull  # The steps of an earlier run with this id are being pruned.
        key = keys.done(Kind.STEP, keys.step_id(run.id, slot))
        return self.recall(key, stored.Step.FromString) if run.steps else None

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

    # Saving keeps memory and store in step: what is over leaves the one, and moves within the other.

    def save_run(self, run: Run) -> None:
        was_filed, run.filed = run.filed, self.token if run.state.finished else 0
        record = records.encode_run(run)
        staged_bytes = self._use(f"{Kind.RUN}/{run.id}", run.definition.payload_reference, run.result_json)
        if run.filed:
            was_open = self.state.runs.remove(run.id)
            self._file(self._filing.runs, run.id, len(record) + staged_bytes + run.step_bytes)
            self._post(Kind.RUN, run.id, run.definition.action, run.state, run_terms(run))
            self._move(Kind.RUN, run.id, record, done=True, moved=was_open)
        else:
            self.state.list_run(run)
            self._move(Kind.RUN, run.id, record, done=False, moved=bool(was_filed))

    def save_schedule(self, schedule: Schedule) -> None:
        was_filed, schedule.filed = schedule.filed, 0 if schedule.state.live else self.token
        record, definition = records.encode_schedule(schedule), schedule.definition
        staged_bytes = self._use(f"{Kind.SCHEDULE}/{schedule.id}", definition.payload_reference)
        if schedule.filed:
            was_open = self.state.unlist_schedule(schedule.id)
            self._file(self._filing.schedules, schedule.id, len(record) + (0 if schedule.run_id else staged_bytes))
            self._post(Kind.SCHEDULE, schedule.id, definition.action, schedule.state, label_terms(definition))
            self._move(Kind.SCHEDULE, schedule.id, record, done=True, moved=was_open)
        else:
            self.state.list_schedule(schedule)
            self.touched.setdefault(schedule.id, False)
            self._move(Kind.SCHEDULE, schedule.id, record, done=False, moved=bool(was_filed))

    def save_task(self, task: Task) -> None:
        was_open, done = task.id in self.state.tasks, not task.schedules
        task.filed = self.token if done else 0
        record = records.encode_task(task)
        if done:
            self.state.tasks.pop(task.id, None)
            self._file(self._filing.tasks, task.id, len(record))
        else:
            self.state.tasks[task.id] = task
            self.touched.setdefault(task.id, False)
        self._move(Kind.TASK, task.id, record, done=done, moved=was_open == done)

    def save_step(self, run: Run, step: types.Step, call_id: str = "") -> None:
        slot, done = slot_of(step.kind, step.name), step.state != types.STEP_STATE_OPEN
        moved = self._forget_step(run, slot) == done and step.sequence != 0
        if not step.sequence:
            step.sequence = self.token
            run.steps += 1
        if not done:
            self.state.open_steps.setdefault(run.id, {})[slot] = step
        record = stored.Step(run_id=run.id, step=step, call_id=call_id).SerializeToString()
        id = keys.step_id(run.id, slot)
        staged_bytes = self._use(f"{Kind.STEP}/{id}", step.input_json, step.result_json)
        run.step_bytes += _ROW_BYTES + len(record) + staged_bytes if done else 0
        self._move(Kind.STEP, id, record, done=done, moved=moved)

    def drop_open_steps(self, run: Run) -> None:
        for slot in self.state.open_steps.pop(run.id, ()):
            self.write(keys.opened(Kind.STEP, keys.step_id(run.id, slot)), None)

    def _forget_step(self, run: Run, slot: str) -> bool:
        steps = self.state.open_steps.get(run.id, {})
        was_open = steps.pop(slot, None) is not None
        if was_open and not steps:
            del self.state.open_steps[run.id]
        return was_open

    def _move(self, kind: Kind, id: str, record: bytes, *, done: bool, moved: bool) -> None:
        here, there = (keys.done, keys.opened) if done else (keys.opened, keys.done)
        self.write(here(kind, id), record)
        if moved:
            self.write(there(kind, id), None)

    def _use(self, user: str, *texts: str) -> int:
        """Note the large values that a record names, for the sweep. Returns their size."""
        size_bytes = 0
        for reference in filter(values.is_reference, texts) if any(texts) else ():
            self.state.touched[reference] = self.now.mono
            self.write(keys.use(values.name(reference), user), reference.encode())
            size_bytes += values.staged_bytes(reference)
        return size_bytes

    def _file(self, ids: MutableSequence[str], id: str, size_bytes: int) -> None:
        ids.append(id)
        self._filing.size_bytes += _ROW_BYTES + size_bytes
        self._bytes += len(id.encode()) + 3

    def _post(self, kind: Kind, id: str, action: str, state: str, terms: Iterable[str]) -> None:
        id_bytes = len(id.encode()) + 3
        for name in (*_usual_terms(action, state), *terms):
            if (ids := self._postings.get((kind, name))) is None:
                ids = self._postings[kind, name] = {}
                self._bytes += _OVERHEAD_BYTES + 128
            ids[id] = None
            self._bytes += id_bytes


@lru_cache(maxsize=4096)
def _usual_terms(action: str, state: str) -> tuple[str, ...]:
    return EVERYTHING, term("action", action), term("state", state)


def slot_of(kind: int, name: str) -> str:
    """A step's name, marked so that an event cannot take the place of a step."""
    return f"{'event' if kind == types.STEP_KIND_EVENT else 'step'}:{name}"
