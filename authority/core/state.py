"""One namespace's unfinished work. A leader holds it in memory, and throws it away when deposed.

A *task* is all the unfinished work that has one task id: its schedules, its cursor and its runs. A task is
either wholly in memory or wholly evicted, so a decision that has found one member can read the others here.
"""

from collections import Counter, deque
from dataclasses import dataclass

from authority.clock.units import Mono, Utc
from authority.core.dispatch.lease_table import LeaseTable
from authority.core.dispatch.priority_queue import PriorityQueue
from authority.core.dispatch.ready_queue import ReadyQueue, Work
from authority.core.metrics import Metrics
from authority.core.model.cursor import Cursor
from authority.core.model.quota import Quota
from authority.core.model.run import IN_DOUBT, Run
from authority.core.model.schedule import Schedule
from authority.core.model.starts import Starts
from authority.core.model.worker import NamedLease, Session
from authority.core.query.indexes import Bucket, Index, Listing, run_terms, schedule_terms
from authority.core.storage import census
from authority.store.wire import records_pb2 as stored


@dataclass(frozen=True)
class Pace:
    """How much of each kind of work one batch may do, so that none stalls the event loop. Tests make these tiny."""

    jobs: int = 2048
    timers: int = 2048
    cursors: int = 200  # Moving one costs several times as much as a claim, and many fall due on the minute.
    evictions: int = 200
    index_updates: int = 2000


class State:
    def __init__(self, namespace: str, head: stored.Head, quota: Quota, metrics: Metrics, pace: Pace) -> None:
        self.namespace = namespace
        self.head = head  # It is written with every commit.
        self.quota = quota
        self.metrics = metrics
        self.pace = pace

        # The records.
        self.schedules: dict[str, Schedule] = {}
        self.cursors: dict[str, Cursor] = {}
        self.runs: dict[str, Run] = {}
        self.named_leases: dict[str, NamedLease] = {}
        self.starts: dict[str, Starts] = {}
        self.on_failure: dict[str, str] = {}  # By action: the action to enqueue when one of its runs fails.
        self.set_aside: dict[bytes, str] = {}  # The keys of records that cannot be read, and why.

        # Derived from the records whenever one is saved.
        self.census: Counter[str] = Counter()
        self.task_runs: dict[str, dict[Run, None]] = {}  # By task id: the runs whose id is not that task id.
        self.started_runs: dict[str, dict[Run, None]] = {}  # Those of `task_runs` that hold a fence key.
        self.doubtful: dict[Run, None] = {}
        self.children: dict[str, dict[Run, None]] = {}  # By their parent's id. Its record may be finished or gone.
        self.run_index = Index(self.runs, _run_listing)
        # Recurring schedules have an index of their own, so that registering one never waits for a large backlog.
        self.recurring_index = Index(self.schedules, lambda schedule: self._schedule_listing(schedule, recurs=True))
        self.one_time_index = Index(self.schedules, lambda schedule: self._schedule_listing(schedule, recurs=False))

        # What happens next.
        self.timers: PriorityQueue[Utc, Work] = PriorityQueue()
        self.ready = ReadyQueue()
        self.overlapping: dict[str, dict[Work, None]] = {}  # By task id: due work that waits for an earlier version.
        self.kept_apart: dict[Run, None] = {}  # Due runs that wait for a worker which holds fewer suspects.
        self.awaiting_room: dict[Cursor, None] = {}  # Due cursors that may add no run while the namespace is full.
        self.untriggered: dict[Work, Utc] = {}  # Due work that waits for a guard to claim it, and since when.
        self.undated: dict[Run, Mono] = {}  # The runs that need a trusted clock to be dated, and since when.
        self.trusted_since: tuple[Mono, Utc] | None = None  # The one reading that all of those are dated from.
        self.last_date = Utc(0)  # The date that was last given to one of them.
        self.ended_parents: dict[str, None] = {}  # The ids of runs whose children may have to be cancelled.
        self.starts_to_forget: PriorityQueue[Utc, str] = PriorityQueue()
        self.rate_opens_at: Utc | None = None
        self.has_more = False  # True if the last batch left work that it could have done.

        # Who does it.
        self.sessions: dict[str, Session] = {}  # By worker.
        self.sessions_by_action: dict[str, deque[Session]] = {}  # The one that was served last comes last.
        self.leases = LeaseTable()
        self.named_lease_checks: PriorityQueue[Mono, NamedLease] = PriorityQueue()
        self.vacant: dict[NamedLease, None] = {}
        self.told_trusted = False  # What the workers were last told about the clock.
        # The tokens between the head that this term found and the one that it wrote, which nobody was granted.
        self.skipped_tokens = range(0)

        # Only `storage/` changes these fields.
        self.evicted: Counter[str] = Counter(head.evicted)  # The census of what is not in memory.
        self.to_evict: dict[str, None] = {}  # The ids of tasks that a batch had no room to evict.
        self.first_wake_since_scan: Utc | None = None
        self.claim_records: dict[int, int] = {}  # By token: how many runs still depend on that claim record.
        self.values_used_at: dict[str, Mono] = {}  # When each large value was last written or named.

    def next_accepted(self) -> int:
        self.head.accepted += 1
        return self.head.accepted

    def is_apart_from_a_schedule(self, run: Run) -> bool:
        """True if a schedule that the run was made for is no longer among the live ones of its task."""
        schedules = map(self.schedules.get, run.schedule_ids)
        return any(one is None or one.definition.task_id != run.definition.task_id for one in schedules)

    def runs_of(self, task_id: str) -> list[Run]:
        namesake = self.runs.get(task_id)
        others = self.task_runs.get(task_id, ())
        return [namesake, *others] if namesake and namesake.definition.task_id == task_id else list(others)

    def started_runs_of(self, task_id: str) -> list[Run]:
        """The task's runs that hold a fence key."""
        namesake = self.runs.get(task_id)
        others = self.started_runs.get(task_id, ())
        if namesake and namesake.definition.task_id == task_id and namesake.key_held_since is not None:
            return [namesake, *others]
        return list(others)

    def parent_of(self, run: Run) -> Run | None:
        """None unless the parent is unfinished. It then stays in memory for as long as the child does."""
        if run.parent is None or (parent := self.runs.get(run.parent.id)) is None:
            return None
        return parent if parent.key_salt == run.parent.key_salt else None

    def children_of(self, run: Run) -> list[Run]:
        """The unfinished ones."""
        return [child for child in self.children.get(run.id, ()) if self.parent_of(child) is run]

    def next_at(self, schedule: Schedule) -> Utc | None:
        if self.schedules.get(schedule.id) is not schedule:
            return None
        if schedule.run_id:
            return self.runs[schedule.run_id].scheduled_at
        return self.cursors[schedule.definition.task_id].next

    # The namespace's size.

    @property
    def resident(self) -> int:
        return max(len(self.runs), len(self.schedules))

    @property
    def pending_runs(self) -> int:
        return len(self.runs) + census.run_count(self.evicted)

    @property
    def pending(self) -> int:
        if not self.evicted:
            return self.resident
        return max(self.pending_runs, len(self.schedules) + census.schedule_count(self.evicted))

    @property
    def step_bytes(self) -> int:
        return self.census.get(census.STEP_BYTES, 0) + self.evicted.get(census.STEP_BYTES, 0)

    @property
    def pending_bytes(self) -> int:
        return self.census.get(census.BYTES, 0) + self.evicted.get(census.BYTES, 0) + self.step_bytes

    @property
    def work_refusal(self) -> str:
        return self.quota.work_refusal(self.pending, self.pending_bytes)

    @property
    def has_room_for_a_run(self) -> bool:
        return not self.quota.work_refusal(self.pending_runs, self.pending_bytes)

    # Adding a record, or adding it again after a change, keeps what is derived from it right.

    def add_run(self, run: Run) -> None:
        definition = run.definition
        self.runs[run.id] = run
        self.run_index.stale[run.id] = None
        census.recount(self.census, run, census.share_of_run(run))
        for schedule in run.schedules:
            self.one_time_index.stale[schedule.id] = None
        if run.id != definition.task_id:
            _set_member(self.task_runs, definition.task_id, run, True)
            _set_member(self.started_runs, definition.task_id, run, run.key_held_since is not None)
        if run.parent is not None:
            _set_member(self.children, run.parent.id, run, True)
        if run.state is IN_DOUBT:
            self.doubtful[run] = None
        elif self.doubtful:
            self.doubtful.pop(run, None)

    def remove_run(self, run: Run) -> None:
        if self.runs.pop(run.id, None) is None:
            return
        self.run_index.note_removal(run.id)
        census.recount(self.census, run, None)
        if run.id != run.definition.task_id:
            _set_member(self.task_runs, run.definition.task_id, run, False)
            _set_member(self.started_runs, run.definition.task_id, run, False)
        if run.parent is not None:
            _set_member(self.children, run.parent.id, run, False)
        if self.doubtful:
            self.doubtful.pop(run, None)

    def add_schedule(self, schedule: Schedule) -> None:
        self.schedules[schedule.id] = schedule
        census.recount(self.census, schedule, census.share_of_schedule(schedule))
        if schedule.definition.recurs:
            self.recurring_index.stale[schedule.id] = None
            self.one_time_index.note_removal(schedule.id)
        else:
            self.one_time_index.stale[schedule.id] = None
            self.recurring_index.note_removal(schedule.id)

    def remove_schedule(self, schedule: Schedule) -> None:
        if self.schedules.pop(schedule.id, None) is not None:
            census.recount(self.census, schedule, None)
            self.recurring_index.note_removal(schedule.id)
            self.one_time_index.note_removal(schedule.id)

    def add_cursor(self, cursor: Cursor) -> None:
        self.cursors[cursor.id] = cursor
        for schedule in cursor.schedules:
            self.recurring_index.stale[schedule.id] = None

    def _schedule_listing(self, schedule: Schedule, recurs: bool) -> Listing | None:
        definition = schedule.definition
        if definition.recurs != recurs:
            return None
        bucket = Bucket(definition.action, schedule.state, definition.type)
        return Listing(int(self.next_at(schedule) or 0), bucket, schedule_terms(definition))


def _run_listing(run: Run) -> Listing:
    return Listing(int(run.scheduled_at), Bucket(run.definition.action, run.state, ""), run_terms(run))


def _set_member(groups: dict[str, dict[Run, None]], name: str, run: Run, is_member: bool) -> None:
    if is_member:
        groups.setdefault(name, {})[run] = None
    elif (group := groups.get(name)) is not None:
        group.pop(run, None)
        if not group:
            del groups[name]
