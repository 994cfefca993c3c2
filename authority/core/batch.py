"""The decisions of one commit: what to write, and what to say once it is written."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from google.protobuf.message import DecodeError

from authority.clock.gate import Now
from authority.core import keys, records
from authority.core.catalog import EVERYTHING, term
from authority.core.keys import Kind
from authority.core.model import Run, Schedule, Session, Task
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

UNREADABLE = (DecodeError, ClockfenceError, ValueError)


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
        self.fetched: dict[bytes, bytes | None] = {}
        self.frames: defaultdict[Session, work.AuthorityFrame] = defaultdict(work.AuthorityFrame)
        self.signals: list[tuple[Kind, str]] = []  # Runs that came to rest, and leases that were granted.
        self.events: list[tuple[str, dict[str, object]]] = []
        self._writes: dict[bytes, bytes | None] = {}
        self._postings: dict[tuple[Kind, str], dict[str, None]] = {}
        self._bytes = 0

    @property
    def fullness(self) -> float:
        """Begin no decision at 1 or above."""
        return max((len(self._writes) + len(self._postings)) / _FULL_WRITES, self._bytes / _FULL_BYTES)

    def log(self, event: str, **fields: object) -> None:
        self.state.counts[event] += 1
        self.events.append((event, fields))

    def count(self, event: str) -> None:
        self.state.counts[event] += 1

    def write(self, key: bytes, value: bytes | None) -> None:
        self._writes[key] = value
        self._bytes += _OVERHEAD_BYTES + len(key) + len(value or b"")

    def seal(self) -> dict[bytes, bytes | None]:
        for (kind, name), ids in self._postings.items():
            posting = stored.Posting(ids=ids, filed_at_us=int(self.now.mark))
            self._writes[keys.posting(kind, name, self.token)] = posting.SerializeToString()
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

    def find_run(self, id: str) -> Run | None:
        return self.state.runs.by_id.get(id) or self.recall(keys.done(Kind.RUN, id), records.decode_run)

    def find_schedule(self, id: str) -> Schedule | None:
        live = self.state.schedules.by_id.get(id)
        return live or self.recall(keys.done(Kind.SCHEDULE, id), records.decode_schedule)

    def find_task(self, id: str) -> Task | None:
        return self.state.tasks.get(id) or self.recall(keys.done(Kind.TASK, id), records.decode_task)

    def find_step(self, run: Run, slot: str) -> types.Step | None:
        if (step := self.state.open_steps.get(run.id, {}).get(slot)) is not None:
            return step
        record = self.done_step(run, slot)
        return None if record is None else record.step

    def done_step(self, run: Run, slot: str) -> stored.Step | None:
        key = keys.done(Kind.STEP, keys.step_id(run.id, slot))
        return self.recall(key, stored.Step.FromString) if run.steps else None

    def run(self, id: str) -> Run:
        if (run := self.find_run(id)) is None:
            raise NotFound(f"there is no run {id!r}")
        return run

    def schedule(self, id: str) -> Schedule:
        if (schedule := self.find_schedule(id)) is None:
            raise NotFound(f"there is no schedule {id!r}")
        return schedule

    # Saving keeps memory and store in step: what is over leaves the one, and moves within the other.

    def save_run(self, run: Run) -> None:
        was_filed, run.filed = run.filed, self.token if run.state.finished else 0
        if run.filed:
            was_open = self.state.runs.remove(run.id)
            self._file(Kind.RUN, run.id, run.definition.action, run.state, run_terms(run))
            self._move(Kind.RUN, run.id, records.encode_run(run), done=True, moved=was_open)
        else:
            self.state.list_run(run)
            self._move(Kind.RUN, run.id, records.encode_run(run), done=False, moved=bool(was_filed))

    def save_schedule(self, schedule: Schedule) -> None:
        was_filed, schedule.filed = schedule.filed, 0 if schedule.state.live else self.token
        record = records.encode_schedule(schedule)
        if schedule.filed:
            was_open = self.state.schedules.remove(schedule.id)
            definition = schedule.definition
            self._file(Kind.SCHEDULE, schedule.id, definition.action, schedule.state, label_terms(definition))
            self._move(Kind.SCHEDULE, schedule.id, record, done=True, moved=was_open)
        else:
            self.state.list_schedule(schedule)
            self._move(Kind.SCHEDULE, schedule.id, record, done=False, moved=bool(was_filed))

    def save_task(self, task: Task) -> None:
        was_open, done = task.id in self.state.tasks, not task.schedules
        if done:
            self.state.tasks.pop(task.id, None)
        else:
            self.state.tasks[task.id] = task
        self._move(Kind.TASK, task.id, records.encode_task(task), done=done, moved=was_open == done)

    def save_step(self, run: Run, step: types.Step, call_id: str = "") -> None:
        slot, done = slot_of(step.kind, step.name), step.state != types.STEP_STATE_OPEN
        moved = self._forget_step(run, slot) == done and step.sequence != 0
        if not step.sequence:
            step.sequence = self.token
            run.steps += 1
        if not done:
            self.state.open_steps.setdefault(run.id, {})[slot] = step
        record = stored.Step(run_id=run.id, step=step, call_id=call_id).SerializeToString()
        self._move(Kind.STEP, keys.step_id(run.id, slot), record, done=done, moved=moved)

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

    def _file(self, kind: Kind, id: str, action: str, state: str, terms: Iterable[str]) -> None:
        for name in (EVERYTHING, term("action", action), term("state", state), *terms):
            if (kind, name) not in self._postings:
                self._postings[kind, name] = {}
                self._bytes += _OVERHEAD_BYTES + 64
            self._postings[kind, name][id] = None
            self._bytes += len(id.encode()) + 3


def slot_of(kind: int, name: str) -> str:
    """A step's name, marked so that an event cannot take the place of a step."""
    return f"{'event' if kind == types.STEP_KIND_EVENT else 'step'}:{name}"
