"""Checks each promise at the moment at which it could be broken, by true time and by what has reached the store."""

from collections import Counter

from authority.store.wire import records_pb2 as stored
from worker_sdk.wire import types_pb2 as types

SKEW_BUDGET_US = 500_000
SAMPLE_AGE_US = 2_500_000
_OVER = {getattr(types, f"RUN_STATE_{name}") for name in ("SUCCEEDED", "FAILED", "EXPIRED", "CANCELLED", "SKIPPED")}


class Witness:
    def __init__(self, universe):
        self._universe, self.demand = universe, universe.demand
        self.runs = {}  # As last stored.
        self.schedules = set()
        self.sampled_at_us = {}  # By process: when a majority of its sources last answered.
        self.earliest_us, self.expires_us, self.fence_keys = {}, {}, {}  # By job: what was asked for.
        self.calls = Counter()  # By run and effect.
        self.is_held = {}  # By run and token: can its worker still believe that it holds the lease?
        self._records = {}
        self._ids = {}
        self._highest = Counter()  # By fence key.
        self._intents = set()
        self._unsettled = set()
        self._cursors = {}
        self._blind = {}

    def is_blind(self, process):
        """Certainly not to be trusted, with a margin for the width of its bound."""
        age_us = self._universe.true_us - self.sampled_at_us.get(process, 0)
        return abs(process.wall_offset_us) > SKEW_BUDGET_US + 1000 or age_us > SAMPLE_AGE_US + 1000

    # The store.

    def deciding(self, process, head):
        return self._blind.setdefault(head, self.is_blind(process))  # A commit may be sent again later.

    def landed(self, process, writes, blind):
        stored_now = [(*f"{key.decode()}/".split("/", 2), value) for key, value in writes.items() if value]
        # A step is judged against its run's claim, so runs go first.
        for folder, kind, id, value in sorted(stored_now, key=lambda write: write[1] == "step"):
            if folder == "evicted":
                task = stored.EvictedTask.FromString(value)
                for record in task.runs:
                    self._run_stored(process, stored.Run.FromString(record), blind)
                self.schedules.update(stored.Schedule.FromString(one).versioned.schedule_id for one in task.schedules)
                if task.cursor:
                    self._cursor_stored(stored.Cursor.FromString(task.cursor), blind)
            elif folder not in ("open", "done"):
                continue
            elif kind == "run" and not (record := stored.Run.FromString(value)).pruned:
                self._run_stored(process, record, blind)
            elif kind == "claims":
                self._claims_stored(process, stored.Claims.FromString(value), blind)
            elif kind == "step" and "\0~" not in id:
                self._step_stored(stored.Step.FromString(value))
            elif kind == "schedule":
                self.schedules.add(id.removesuffix("/"))
            elif kind == "task":
                self._cursor_stored(stored.Cursor.FromString(value), blind)

    def _claims_stored(self, process, claims, blind):
        for group in claims.groups:
            for run_id in group.run_ids:
                record = stored.Run.FromString(self._records[run_id].SerializeToString())
                record.run.state = types.RUN_STATE_RUNNING
                record.run.claims.add().ParseFromString(group.grant)
                self._run_stored(process, record, blind)

    def _cursor_stored(self, cursor, blind):
        moved = self._cursors.get(cursor.id, cursor.position_us) != cursor.position_us
        self.demand(not (blind and moved), "P3", "a cursor moved blindly")
        self._cursors[cursor.id] = cursor.position_us

    def _run_stored(self, process, record, blind):
        run, now_us = record.run, self._universe.true_us
        self._records[run.id] = record
        if record.HasField("schedule"):
            self.schedules.add(run.id)
        job = types.Definition.FromString(record.versioned.definition).payload_json.strip('"')
        before, self.runs[run.id] = self.runs.get(run.id, types.Run()), run
        self.fence_keys[run.id] = key = self.fence_keys.get(job) or run.id
        token, old_token = (one.claims[-1].token if one.claims else 0 for one in (run, before))
        ending = run.claims[-1].ending if run.claims else ""
        self._universe.say(process.name, "stores %s %s, token %d %s", run.id, _name(run.state), token, ending)
        if job != "tick":
            self.demand(self._ids.setdefault(job, run.id) == run.id, "P4", "the job %s has a second run", job)
        self.demand(before.state not in _OVER or run.state == before.state, "P4", "%s was over, and is back", run.id)
        if token != old_token:
            self.demand(not blind, "P3", "%s was dispatched on an uncertain clock", run.id)
            self.demand(token > self._highest[key], "P5", "token %d for %s does not rise", token, key)
            self._highest[key] = token
        if old_token and not before.claims[-1].ending:
            lapsed = any(claim.token == old_token and "lease lapsed" in claim.ending for claim in run.claims)
            held = lapsed and self.is_held.get((run.id, old_token), bool)()
            self.demand(not held, "P5", "the lease on %s lapsed while its worker still counted on it", run.id)
        if run.state != before.state and run.state in (types.RUN_STATE_EXPIRED, types.RUN_STATE_SKIPPED):
            self.demand(not blind, "P3", "%s was written off on an uncertain clock", run.id)
            in_time = run.state == types.RUN_STATE_SKIPPED or now_us >= self.expires_us.get(job, float("inf"))
            self.demand(in_time, "P3", "%s expired before its time", run.id)

    def _step_stored(self, record):
        for intent in record.step.intents:
            if (made := (record.run_id, record.step.name, intent.token, intent.worker)) not in self._intents:
                self._intents |= {made, made[:3]}
                claim = self.runs[record.run_id].claims[-1]
                superseded = intent.token < max(claim.token, self._highest[self.fence_keys[record.run_id]])
                self.demand(not superseded, "P5", "the superseded token %d got a permit", intent.token)
                self.demand(intent.worker == claim.worker, "P5", "%s got a permit on another's lease", intent.worker)

    # Clients, workers and the provider.

    def arriving(self, request):
        """A client's request has reached an authority."""

    def acknowledged(self, schedule_id):
        self.demand(schedule_id in self.schedules, "P7", "%s was acknowledged before it was stored", schedule_id)

    def started(self, run):
        now_us, stored_run = self._universe.true_us, self.runs.get(run.id, types.Run())
        due_us = int(run.scheduled_at.timestamp() * 1e6) if run.payload == "tick" else self.earliest_us[run.payload]
        self.demand(now_us >= due_us, "P1", "%s started %d us early", run.id, due_us - now_us)
        self._is_fresh(run, "started")
        claimed = any(claim.token == run.token for claim in stored_run.claims)
        self.demand(claimed, "P7", "%s started before its claim was stored", run.id)

    def acting(self, run, name, idempotent):
        self._is_fresh(run, "acted")
        self.demand((run.id, name, run.token) in self._intents, "P7", "%s acted before its intent was stored", run.id)
        current = self._highest[self.fence_keys.get(run.id)] == run.token
        self.demand(current, "P5", "%s passed its last check with the superseded token %d", run.id, run.token)
        repeated = (run.id, name) in self._unsettled and not idempotent
        self.demand(not repeated, "P6", "the effect %s of %s is repeated", name, run.id)
        self._unsettled.add((run.id, name))

    def known_not_performed(self, run_id, name):
        self._unsettled.discard((run_id, name))

    def _is_fresh(self, run, did):
        late_us = self._universe.true_us - self.expires_us.get(run.payload, float("inf"))
        self.demand(late_us < 0, "P2", "%s %s %s us after its expiry", run.id, did, late_us)

    def record_of(self, run_id):
        return self._records[run_id]

    def is_over(self, run_id):
        return run_id in self.runs and self.runs[run_id].state in _OVER


def _name(state):
    return types.RunState.Name(state).removeprefix("RUN_STATE_")
