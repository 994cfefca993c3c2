"""Follows what reaches the store, and judges each commit by the rules of ownership, order and dates."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

from authority.core.model.quota import RETRY_WINDOW_US
from authority.store.wire import records_pb2 as stored
from tests.simulator.links import finished
from tests.simulator.witness import Witness
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types

LIVE = (types.SCHEDULE_STATE_ACTIVE, types.SCHEDULE_STATE_PAUSED)
UNFINISHED = (types.RUN_STATE_READY, types.RUN_STATE_RUNNING, types.RUN_STATE_WAITING, types.RUN_STATE_IN_DOUBT)
_NEVER = float("inf")


class Run(NamedTuple):
    record: stored.Run
    definition: types.Definition
    task_id: str

    @property
    def recurs(self):
        return self.definition.WhichOneof("when") in ("cron", "interval_us")

    @property
    def names(self):
        return {self.record.versioned.schedule_id, *self.record.shared_with}

    @property
    def order(self):
        return self.record.run.not_before_us, self.record.accepted


class Schedule(NamedTuple):
    state: int
    run_id: str
    definition: types.Definition
    task_id: str
    accepted: int


class Ledger(Witness):
    def __init__(self, universe, records):
        super().__init__(universe)
        self._store = records
        self.slack_us = 0  # How far the authority's idea of the time may be from the truth.
        self.forgets_at_once = False  # True if a tombstone may go within the time of one history.
        self.most_pending = _NEVER
        self.cancelled_by_hand = set()
        self.enqueued = {}  # By payload: when the call was made, and when it was answered.
        self._being_cancelled = set()  # A cancel may stop a schedule's runs some commits before the schedule.
        self.retired_guards = Counter()  # By name: how often a guard with a cron expression has been forgotten.
        self.commits = 0
        self.changed = set()  # Each is the name of one of the two dicts below, and an id.
        self.reread()

    def reread(self):
        """After a restore, the store is not what the commits so far have made it."""
        self._parsed = {}
        self._mark_us = 0
        self._last_unfinished_us = {}  # By run id.
        self._names = defaultdict(set)  # By run id: every schedule that the run has been for.
        self.stored_runs, self.stored_schedules = self._read()
        self._timetables = defaultdict(list)  # By task id: each recurring definition, and from when until when.
        self._note_timetables(0)

    def landed(self, process, writes, blind):
        # A batch may wait for the store between accepting a schedule and committing it.
        accepted_after_us, self._mark_us = self._mark_us, self.head().clock_mark_us
        if not writes:
            return
        self.commits += 1
        before, schedules_before = self.stored_runs, self.stored_schedules
        self.stored_runs, self.stored_schedules = self._read()
        self.changed.update(("stored_runs", id) for id, run in self.stored_runs.items() if before.get(id) != run)
        self.changed.update(
            ("stored_schedules", id) for id, one in self.stored_schedules.items() if schedules_before.get(id) != one
        )
        self.retired_guards.update(
            id for id, one in schedules_before.items() if one.definition.guarded and id not in self.stored_schedules
        )
        self._note_timetables(accepted_after_us)
        for id, run in self.stored_runs.items():
            old = before.get(id)
            if old is None or old.record != run.record:
                self._judge(process, id, old, run, blind)
        asked_for = _count_asked_for(self.stored_runs)
        is_within_limit = asked_for <= max(self.most_pending, _count_asked_for(before))
        self.demand(is_within_limit, "limits", "%d one-time runs are unfinished", asked_for)
        self._being_cancelled -= {
            id for id, one in self.stored_schedules.items() if one.state not in LIVE and schedules_before.get(id) != one
        }

    def arriving(self, request):
        if isinstance(request, api.ChangeSchedulesRequest):
            self._being_cancelled.update(item.id for item in request.items if item.change == item.CHANGE_CANCEL)

    # Reading the store.

    def head(self):
        return stored.Head.FromString(finished(self._store.head("default")).value)

    def _read(self):
        runs, schedules, claims = {}, {}, []
        for key, data in self._store.records["default"].items():
            if key.startswith(b"open/claims/"):
                claims += stored.Claims.FromString(data).groups
            elif key.startswith((b"open/run/", b"done/run/", b"open/schedule/", b"done/schedule/", b"evicted/")):
                if data not in self._parsed:
                    self._parsed[data] = _parse(key, data)
                runs |= self._parsed[data][0]
                schedules |= self._parsed[data][1]
        for group in claims:
            claim = types.Claim.FromString(group.grant)
            for id in group.run_ids:
                if id in runs and 0 < runs[id].record.written < claim.token:
                    record = stored.Run.FromString(runs[id].record.SerializeToString())
                    record.run.state = types.RUN_STATE_RUNNING
                    record.run.attempt += not record.resumes
                    record.run.claims.append(claim)
                    runs[id] = runs[id]._replace(record=record)
        return runs, schedules

    def _note_timetables(self, mark_us):
        live = [one for one in self.stored_schedules.values() if one.state in LIVE and not one.run_id]
        for task_id, versions in self._timetables.items():
            for version in versions:
                if version[2] == _NEVER and not any(
                    one.task_id == task_id and one.definition == version[0] for one in live
                ):
                    version[2] = self._universe.true_us + self.slack_us
        for one in live:
            versions = self._timetables[one.task_id]
            if not any(definition == one.definition and until == _NEVER for definition, _, until in versions):
                versions.append([one.definition, mark_us, _NEVER])

    # The rules.

    def _may_be_forgotten(self, id, old, run):
        """One commit may remove a tombstone that is due, and take new work under the same id."""
        is_old = self._universe.true_us - self._last_unfinished_us.get(id, 0) > RETRY_WINDOW_US - self.slack_us
        return old.record.pruned and self.forgets_at_once and (run.definition.guarded or is_old)

    def _judge(self, process, id, old, run, blind):
        now = run.record.run
        was = old.record.run if old else types.Run()
        for one in filter(None, (old, run)):
            self._names[id].update(one.names)
        if now.state != was.state:
            self._universe.say(process.name, "stores %s %s %s", id, types.RunState.Name(now.state), now.error)
        is_forgotten = old and self._may_be_forgotten(id, old, run)
        if was.state in UNFINISHED or not old:
            self._last_unfinished_us[id] = self._universe.true_us
        if old and was.attempt and not run.record.pruned and not is_forgotten:
            has_continued = now.continuations > was.continuations
            is_same = old.record.accepted == run.record.accepted and (old.definition == run.definition or has_continued)
            # One commit may take back a claim that never started, replace the run, and claim it again.
            is_declined = any(claim.declined and claim.token == was.claims[-1].token for claim in now.claims)
            self.demand(is_same or is_declined, "ownership", "%s had started, and has been overwritten", id)
        is_final_failure = run.definition.guarded and now.state == types.RUN_STATE_FAILED  # It has the same mark.
        is_newly_cancelled = run.record.cancelled and not (old and old.record.cancelled) and not is_final_failure
        if is_newly_cancelled and run.record.parent.abandoned:
            self._judge_orphan(run)
        elif is_newly_cancelled and id not in self.cancelled_by_hand:
            going = [self.stored_schedules.get(name) for name in self._being_cancelled]
            staying = [one for one in self._live_schedules_of(run) if not any(one is other for other in going)]
            self.demand(not staying, "ownership", "%s was cancelled under a live schedule", id)
        if now.failure_run_id != was.failure_run_id and not run.record.pruned:
            is_enqueued_once = now.failure_run_id in self.stored_runs and not was.failure_run_id
            self.demand(is_enqueued_once, "P4", "%s has not got exactly one run of its on_failure", id)
        if now.state == types.RUN_STATE_EXPIRED != was.state:
            self._judge_date(run)
        if now.claims and now.claims[-1].token != (was.claims[-1].token if was.claims else 0):
            self.demand(not blind, "P3", "%s was dispatched on an uncertain clock", id)
            if not was.attempt:
                self._judge_date(run)
                self._judge_first_start(run)

    def _judge_orphan(self, run):
        parent = self.stored_runs.get(run.record.run.parent_id)
        is_the_same_parent = parent is not None and parent.record.key_salt == run.record.parent.key_salt
        has_parent = is_the_same_parent and parent.record.run.state in UNFINISHED and not parent.record.cancelled
        is_spared = has_parent or run.record.parent.detached
        self.demand(not is_spared, "ownership", "%s was cancelled as an orphan, and is none", run.record.run.id)
        self.demand(not run.record.shared_with, "ownership", "the orphan %s is another's too", run.record.run.id)

    def _live_schedules_of(self, run):
        live = [one for one in self.stored_schedules.values() if one.state in LIVE and one.task_id == run.task_id]
        if not run.recurs:
            return [one for one in live if one.run_id == run.record.run.id]
        names = (run.record.versioned.schedule_id, *run.record.shared_with)
        return [one for one in live if not one.run_id and any(self.stored_schedules.get(name) is one for name in names)]

    def _judge_date(self, run):
        asked = self.enqueued.get(run.definition.payload_json)
        if asked is None or run.record.calls or "time was unknown" in run.record.run.error:
            return
        sent_us, answered_us = asked
        is_true = sent_us - self.slack_us <= run.record.run.scheduled_at_us <= answered_us + self.slack_us
        self.demand(
            is_true,
            "dates",
            "%s is dated %d us from its call",
            run.record.run.id,
            run.record.run.scheduled_at_us - sent_us,
        )

    def _judge_first_start(self, run):
        id = run.record.run.id
        others = [other for other in self.stored_runs.values() if other is not run]
        if run.definition.guarded:
            self.demand(run.record.run.claims[-1].worker[:6] != "worker", "ownership", "a worker was sent %s", id)
        elif run.recurs:
            self._judge_boundary(run, [other for other in others if other.task_id == run.task_id])
        elif owners := self._live_schedules_of(run):
            is_owners = any(owner.definition == run.definition for owner in owners)
            self.demand(is_owners, "ownership", "%s starts with the payload of none of its schedules", id)
            is_wanted = any(owner.state == types.SCHEDULE_STATE_ACTIVE for owner in owners)
            self.demand(is_wanted, "ownership", "%s starts though it is paused", id)
        for other in others:
            self.demand(not self._are_twins(run, other), "ownership", "%s repeats %s", id, other.record.run.id)
            if run.definition.key and other.definition.key == run.definition.key and self._is_in_line(other):
                self.demand(self._place(run) < other.order, "order", "%s overtakes %s", id, other.record.run.id)

    def _place(self, run):
        """A boundary's run is made at its turn. Until then, it had the place of its schedule."""
        schedule = self.stored_schedules.get(run.record.versioned.schedule_id)
        if run.recurs and schedule is not None and not run.record.calls:
            return min(run.order, (run.record.run.not_before_us, schedule.accepted))
        return run.order

    def _are_twins(self, run, other):
        """True if both runs are one task's for one date, and no schedule that has had the other has asked for more."""
        is_comparable = run.definition.at and other.record.run.attempt and other.task_id == run.task_id
        if not is_comparable or other.record.pruned:
            return False
        shared = [(one.at, one.action, one.key, one.policy) for one in (run.definition, other.definition)]
        return self._names[run.record.run.id].isdisjoint(other.names) and shared[0] == shared[1]

    def _is_in_line(self, run):
        """True for a one-time run that nothing but its key keeps from starting when it is due."""
        record, policy = run.record, run.definition.policy
        states = {owner.state for owner in self._live_schedules_of(run)}
        is_plain = not (run.recurs or record.run.claims or policy.expires_in_us or policy.start_within_us)
        return is_plain and record.run.state == types.RUN_STATE_READY and types.SCHEDULE_STATE_ACTIVE in states

    def _judge_boundary(self, run, siblings):
        progress = run.record.run
        for other in siblings:
            is_in_flight = other.record.run.attempt and other.record.run.state in UNFINISHED[:3]
            holds_key = other.record.HasField("key_held_since_us") or other.record.run.state == types.RUN_STATE_RUNNING
            is_earlier = other.record.run.claims and other.record.run.claims[-1].token < progress.claims[-1].token
            if is_in_flight and holds_key and is_earlier and run.definition.policy.overlap != types.OVERLAP_ALLOW:
                self.demand(False, "order", "%s overlaps %s", progress.id, other.record.run.id)
        if run.record.calls:
            return  # An operator has asked for it.
        for at_us in {progress.span.first_us or progress.scheduled_at_us, progress.scheduled_at_us}:
            was_owed = any(
                since_us <= at_us <= until_us and _us(one.start_at, 0) <= at_us <= _us(one.end_at, _NEVER)
                for one, since_us, until_us in self._timetables[run.task_id]
            )
            self.demand(was_owed, "dates", "%s was never owed", progress.id)


def _count_asked_for(runs):
    """The unfinished one-time runs that a client made. The authority may make other kinds in a full namespace."""
    unfinished = [run for run in runs.values() if run.record.run.state in UNFINISHED and not run.recurs]
    return sum(run.definition.action == "job" and not run.record.run.parent_id for run in unfinished)


def _us(text, default):
    return round(datetime.fromisoformat(text).timestamp() * 1e6) if text else default


def _parse(key, data):
    if key.startswith(b"evicted/"):
        task = stored.EvictedTask.FromString(data)
        run_records, schedule_records = task.runs, task.schedules
    else:
        run_records, schedule_records = ([data], []) if key[5:].startswith(b"run/") else ([], [data])
    runs, schedules = {}, {}
    for record in map(stored.Run.FromString, run_records):
        runs[record.run.id] = run = Run(record, *_definition_and_task(record))
        if record.HasField("schedule"):
            inner = record.schedule
            schedules[record.run.id] = Schedule(inner.state, record.run.id, run.definition, run.task_id, inner.accepted)
    for record in map(stored.Schedule.FromString, schedule_records):
        schedule = Schedule(record.state, record.run_id, *_definition_and_task(record), record.accepted)
        schedules[record.versioned.schedule_id] = schedule
    return runs, schedules


def _definition_and_task(record):
    definition = types.Definition.FromString(record.versioned.definition)
    return definition, definition.task_id or record.versioned.schedule_id
