"""Pushes due work to workers with free slots.

Dispatch is the last decision in a batch, so nothing that it grants can be released and granted again under the
same token.
"""

import heapq

from authority.clock.gate import gate
from authority.clock.units import Utc
from authority.core.dispatch import grants
from authority.core.dispatch.rate_limits import Allowance
from authority.core.dispatch.ready_queue import Place, Work
from authority.core.model.cursor import Cursor
from authority.core.model.definition import Definition
from authority.core.model.run import Run
from authority.core.model.worker import Grant, Session
from authority.core.runs import attempts, losses
from authority.core.schedules import cursors
from authority.core.storage import cache
from authority.core.storage.transaction import Transaction
from worker_sdk.enums import Overlap, Verdict


class Dispatcher:
    """One batch's dispatch. The clock must be trusted."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._state = tx.state
        self._bound = tx.now.need_trust()
        self._grants: dict[tuple[Session, int], Grant] = {}  # By worker and TTL.
        self._cursors_moved = 0
        unfired = (tx.state.timers.first_key(), cache.first_wake(tx.state))  # An evicted task has its timer to come.
        self._first_unfired = min((at for at in unfired if at is not None), default=None)
        self._keys_in_flux: set[str | None] = set()  # Work has left their lines, and may come back to the front.
        self._without_free_slot: set[str] = set()  # Actions.
        # Some work needs a free slot on one of these. They prefetch no more, or they would never have one.
        self._slot_wanted: set[Session] = set()

    def dispatch(self) -> bool:
        """True if it has left work that could start, for the next batch."""
        state = self._state
        ready = state.ready
        allowances = {
            action: Allowance(self._tx, action) for action in state.sessions_by_action if action in ready.backlog
        }
        # The highest priority goes first. Equals take turns, so that no backlog starves another action.
        turns = [
            (-ready.places[work].priority, turn, action)
            for turn, action in enumerate(allowances)
            if (work := allowances[action].front()) is not None
        ]
        heapq.heapify(turns)
        turn = len(allowances)
        while turns and not self._tx.is_full() and self._cursors_moved < state.pace.cursors:
            action = heapq.heappop(turns)[2]
            allowance = allowances[action]
            if (work := allowance.front()) is None:
                continue
            session = self._session_for(action, work, allowance)
            if session is None:
                continue
            definition = _definition_of(work)
            if definition.shared_fence_key and self._may_be_overtaken(ready.places[work]):
                continue  # The timer or the key in flux brings on the next batch.
            if self._start(work, definition, session):
                allowance.take()
                if len(allowances) > 1:
                    state.sessions_by_action[action] = state.sessions_by_action.pop(action)  # It goes to the back.
            if (work := allowance.front()) is not None:
                turn += 1
                heapq.heappush(turns, (-ready.places[work].priority, turn, action))
        for allowance in allowances.values():
            allowance.save()
        return bool(turns or self._keys_in_flux)

    def _may_be_overtaken(self, place: Place) -> bool:
        """Work on a shared key waits until everything that could be ahead of it has got into line."""
        if place.fence_key is None:
            return False
        is_timer_ahead = self._first_unfired is not None and self._first_unfired <= place.not_before
        return is_timer_ahead or place.fence_key in self._keys_in_flux

    def _session_for(self, action: str, work: Work, allowance: Allowance) -> Session | None:
        """A worker with a free slot; or else one that prefetches, if the work can wait in its queue."""
        if action not in self._without_free_slot:
            if session := self._next_session(action, may_prefetch=False):
                return self._session_apart(action, work, session) if isinstance(work, Run) and work.spread else session
            self._without_free_slot.add(action)
        if not allowance.is_limited and _can_wait_at_a_worker(work):
            session = self._next_session(action, may_prefetch=True)
            if session and (_definition_of(work).policy.retry or session.retries[action]).max_attempts > 1:
                return session
        self._slot_wanted.update(self._state.sessions_by_action[action])
        return None

    def _session_apart(self, action: str, run: Run, first: Session) -> Session:
        """A worker with a free slot that the run may join. If there is none, `_start` sets the run aside."""
        session: Session | None = first
        while session is not None and not losses.may_join(self._state, run, session):
            if (session := self._next_session(action, may_prefetch=False)) is first:
                break
        return session or first

    def _next_session(self, action: str, *, may_prefetch: bool) -> Session | None:
        sessions = self._state.sessions_by_action[action]
        for _ in range(len(sessions)):
            session = sessions[0]
            sessions.rotate(-1)
            room = session.slots + (session.prefetch if may_prefetch and session not in self._slot_wanted else 0)
            # A worker that has gone quiet may be frozen, and its lease would be half spent on arrival.
            is_awake = self._tx.now.mono - session.heard_at < session.ttl_us // 2
            if is_awake and len(self._state.leases.by_worker.get(session.worker, ())) < room:
                return session
        return None

    def _start(self, work: Work, definition: Definition, session: Session) -> bool:
        tx = self._tx
        ready = self._state.ready
        if definition.recurs and self._would_overlap(work, definition):
            ready.leave(work)
            self._state.overlapping.setdefault(definition.task_id, {})[work] = None
            return False
        if isinstance(work, Cursor):
            if not self._state.has_room_for_a_run and self._state.runs_of(work.id):
                # In a full namespace a schedule goes on with one run at a time, so that its runs cannot pile up.
                ready.leave(work)
                self._state.awaiting_room[work] = None
                return False
            run = self._take_boundary(work)
            if run is None:
                return False
        elif work.spread and not losses.may_join(self._state, work, session):
            ready.leave(work)
            self._state.kept_apart[work] = None
            return False
        elif self._passes_gate(work):
            run = work
        else:
            self._leave_to_timer(work)
            return False
        ttl_us = losses.ttl_us(run, session)
        if (grant := self._grants.get((session, ttl_us))) is None:
            grant = self._grants[session, ttl_us] = grants.new_grant(tx, session.worker, ttl_us)
        attempts.begin(tx, run, grant, session)
        ready.leave(work)
        grants.describe_delivery(tx, run, session, tx.frames[session].deliveries.add())
        return True

    def _would_overlap(self, work: Work, definition: Definition) -> bool:
        """A replace can change a task's fence key. The key then no longer keeps new runs from overlapping old ones."""
        if definition.policy.overlap is Overlap.ALLOW or (isinstance(work, Run) and work.key_held_since is not None):
            return False
        started = self._state.started_runs_of(definition.task_id)
        return any(run.fence_key != definition.shared_fence_key for run in started)

    def _take_boundary(self, cursor: Cursor) -> Run | None:
        self._cursors_moved += 1
        ready = self._state.ready
        place = ready.places[cursor]
        run = cursors.take(self._tx, cursor, self._bound.earliest)
        is_its_turn = run is not None and run.fence_key not in ready.holders and not self._has_lost_place(run, place)
        if run is not None and is_its_turn and self._passes_gate(run):
            return run
        if run is not None:
            self._tx.save_run(run)
        ready.leave(cursor)
        self._keys_in_flux.add(place.fence_key)
        return None

    def _has_lost_place(self, run: Run, place: Place) -> bool:
        """A cursor queues at the first boundary that it missed. Its run is due at the last, so others may be ahead."""
        if place.fence_key is None or run.not_before <= place.not_before:
            return False
        return place.fence_key in self._state.ready.behind or self._may_be_overtaken(
            place._replace(not_before=run.not_before)
        )

    def _passes_gate(self, run: Run) -> bool:
        return gate(self._tx.now, run.due_at, run.deadline) is Verdict.DISPATCHABLE

    def _leave_to_timer(self, run: Run) -> None:
        """The run is too near its deadline to be sure, or the bound has just widened. A timer decides which."""
        at: Utc | None = run.deadline
        if at is None or self._bound.earliest < run.due_at:
            at = run.due_at
            self._keys_in_flux.add(run.fence_key)
        self._state.ready.leave(run)
        self._state.timers.put(run, at, run.accepted)


def _can_wait_at_a_worker(work: Work) -> bool:
    """A claim starts a run's timeout, takes its key and costs an attempt, even if the worker dies before it starts."""
    if isinstance(work, Cursor) or work.claims:
        return False
    definition = work.definition
    is_timed = definition.policy.timeout_us is not None or definition.policy.window_us is not None
    return not (is_timed or definition.shared_fence_key or definition.payload_reference)


def _definition_of(work: Work) -> Definition:
    if isinstance(work, Run):
        return work.definition
    schedule = work.newest_active
    assert schedule is not None
    return schedule.definition
