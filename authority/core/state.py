"""One namespace's pending work. A leader holds it in memory, and throws it away when deposed."""

from collections import Counter, deque
from dataclasses import dataclass, field

from authority.clock.units import Mono, Utc
from authority.core.agenda import Agenda
from authority.core.catalog import Catalog, term
from authority.core.definition import Definition
from authority.core.model import NamedLease, Run, Schedule, Session, Stowed, Task
from authority.core.queues import Queues, Work
from authority.core.quota import Quota
from authority.core.tally import Tally
from authority.store.wire import records_pb2 as stored
from worker_sdk.errors import LimitExceeded
from worker_sdk.wire import types_pb2 as types


@dataclass
class State:
    namespace: str
    head: stored.Head  # Written with every commit.
    quota: Quota

    # As stored.
    schedules: Catalog[Schedule] = field(default_factory=Catalog)
    tasks: dict[str, Task] = field(default_factory=dict)
    runs: Catalog[Run] = field(default_factory=Catalog)
    open_steps: dict[str, dict[str, types.Step]] = field(default_factory=dict)  # By run id, then slot.
    named_leases: dict[str, NamedLease] = field(default_factory=dict)
    starts: dict[str, deque[tuple[Utc, int]]] = field(default_factory=dict)  # By action.
    set_aside: dict[bytes, str] = field(default_factory=dict)  # Unreadable records, and why.
    # From the head that this term found to the one that it wrote. Others move etcd's revision too, so this can be long.
    skipped_tokens: range = range(0)
    pending_bytes: int = 0
    touched: dict[str, Mono] = field(default_factory=dict)  # Large values, and when each was last staged or named.

    # What happens next.
    timers: Agenda[Utc, Work] = field(default_factory=Agenda)
    undated: dict[Run, Mono] = field(default_factory=dict)  # Waiting for the clock, and since when.
    queues: Queues = field(default_factory=Queues)
    lapses: Agenda[Mono, Run | NamedLease] = field(default_factory=Agenda)
    vacant: dict[NamedLease, None] = field(default_factory=dict)
    rate_opens_at: Utc | None = None
    stowable: dict[str, None] = field(default_factory=dict)  # Schedules that a batch had no room to stow.
    more: bool = False  # The last batch did not dispatch all that it could have.

    # Who does it.
    sessions: dict[str, Session] = field(default_factory=dict)  # By worker.
    staff: dict[str, deque[Session]] = field(default_factory=dict)  # By action, the last one served last.
    load: dict[str, dict[str, Run]] = field(default_factory=dict)  # By worker, then run id.
    running: Counter[str] = field(default_factory=Counter)  # By action.
    told_trusted: bool = False

    tally: Tally = field(default_factory=Tally)

    def set_timer(self, work: Work, at: Utc) -> None:
        """Those of one instant fire in order of acceptance, as a batch may end between two that share a key."""
        owner = work if isinstance(work, Run) else work.speaker
        self.timers.put(work, at, owner.accepted if owner else 0)

    def next_accepted(self) -> int:
        self.head.accepted += 1
        return self.head.accepted

    @property
    def no_room(self) -> str:
        in_memory = max(len(self.schedules.by_id), len(self.runs.by_id))
        return self.quota.refusal(in_memory + self.head.stowed, self.pending_bytes + self.head.stowed_bytes)

    def check_room(self, refusal: str = "") -> None:
        if refusal := refusal or self.no_room:
            self.tally.counts["work_refused"] += 1
            raise LimitExceeded(f"no new work is taken, because {refusal}")

    def next_at(self, schedule: Schedule) -> Utc | None:
        if not schedule.state.live:
            return None
        if schedule.run_id:
            run = self.runs.by_id.get(schedule.run_id)
            return run.scheduled_at if run else None
        task = self.tasks.get(schedule.definition.task_id)
        return task.next if task else None

    def list_schedule(self, schedule: Schedule) -> None:
        definition = schedule.definition
        shelf = (definition.action, schedule.state, definition.type)
        terms = [work_term(definition), *label_terms(definition)]
        if definition.applied_from:
            terms.append(term("applied", definition.applied_from))
        if (listed := self.schedules.by_id.get(schedule.id)) is not schedule:
            self.pending_bytes += definition.size_bytes - (listed.definition.size_bytes if listed else 0)
        self.schedules.put(schedule.id, schedule, int(self.next_at(schedule) or 0), shelf, terms)

    def unlist_schedule(self, id: str) -> bool:
        if listed := self.schedules.by_id.get(id):
            self.pending_bytes -= listed.definition.size_bytes
        return self.schedules.remove(id)

    def count_stowed(self, stowed: Stowed, change: int) -> None:
        self.head.stowed += change
        self.head.stowed_runs += change * isinstance(stowed.work, Run)
        self.head.stowed_bytes += change * stowed.schedule.definition.size_bytes

    def list_run(self, run: Run) -> None:
        shelf = (run.definition.action, run.state, "")
        self.runs.put(run.id, run, int(run.scheduled_at), shelf, run_terms(run))

    def runs_of(self, schedule_id: str) -> list[Run]:
        own = self.runs.by_id.get(schedule_id)
        runs = [*([own] if own else []), *self.runs.under(term("of", schedule_id))]
        return [run for run in runs if run.definition.schedule_id == schedule_id]

    def owners(self, run: Run) -> list[Schedule]:
        """The live one-time schedules that this is the run of."""
        own = self.schedules.by_id.get(run.definition.schedule_id)
        owners = [own] if own and own.run_id == run.id else []
        for id in run.shared_with:
            if (sharer := self.schedules.by_id.get(id)) and sharer.run_id == run.id:
                owners.append(sharer)
        return owners

    def doubts(self, run: Run) -> list[types.Step]:
        """Its effects with an intent whose result nobody is about to report."""
        if run.id not in self.open_steps:
            return []
        live = run.token if run.lease else None
        return [
            step
            for step in self.open_steps.get(run.id, {}).values()
            if any(is_open(intent) and (intent.outcome or intent.token != live) for intent in step.intents)
        ]

    def is_acting(self, run: Run) -> bool:
        """Does its holder have a permit that it has not reported on?"""
        if run.id not in self.open_steps:
            return False
        steps = self.open_steps[run.id].values()
        return any(intent.token == run.token and not intent.outcome for step in steps for intent in step.intents)


def is_open(intent: types.Intent) -> bool:
    return intent.outcome in (types.OUTCOME_UNSPECIFIED, types.OUTCOME_UNKNOWN)


def work_term(definition: Definition) -> str:
    return f"work\0{hash(definition.work)}"


def label_terms(definition: Definition) -> list[str]:
    return [term("label", *label) for label in definition.labels] if definition.labels else []


def run_terms(run: Run) -> list[str]:
    definition, terms = run.definition, label_terms(run.definition)
    # A run that has its schedule's id is found by that, which spares most runs an entry.
    if run.id != definition.schedule_id:
        names = dict.fromkeys((definition.schedule_id, definition.task_id, *run.shared_with))
        return terms + [term("of", name) for name in names if name != run.id]
    return terms + [term("of", name) for name in run.shared_with] if run.shared_with else terms
