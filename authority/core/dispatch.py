"""Pushes due work to workers with free slots.

It is the last thing in a batch, so nothing granted here can be released and granted again under the
same token.
"""

import heapq

from authority.clock.bound import drift_us
from authority.clock.gate import gate
from authority.clock.units import Utc
from authority.core import attempts, cursors, records, runs
from authority.core.batch import Batch
from authority.core.model import Run, Session, Task
from authority.core.queues import Work
from authority.core.throttle import Throttle
from worker_sdk.enums import Verdict

_CURSORS_PER_BATCH = 200  # Moving one costs several times as much as a claim, and many fall due on the minute.


def dispatch(batch: Batch) -> bool:
    """True if it has left work that could start, for the next batch."""
    state = batch.state
    state.rate_opens_at = None
    if batch.now.trusted is None or batch.held:
        return False
    throttles = {action: Throttle(batch, action) for action in state.staff if action in state.queues.backlog}
    # The highest priority goes first. Equals take turns, so that no backlog starves another action.
    turns: list[tuple[int, int, str]] = []

    def line_up(action: str, turn: int) -> None:
        if (work := state.queues.front(action)) is not None:
            heapq.heappush(turns, (-state.queues.places[work].priority, turn, action))

    for turn, action in enumerate(throttles):
        line_up(action, turn)
    turn, cursors_moved = len(throttles), 0
    while turns and batch.fullness < 1 and cursors_moved < _CURSORS_PER_BATCH:
        action = heapq.heappop(turns)[2]
        if throttles[action].room > 0 and (session := _free_session(batch, action)):
            work = state.queues.front(action)
            cursors_moved += isinstance(work, Task)
            if work is not None and _start(batch, work, session, batch.now.trusted.earliest):
                throttles[action].take()
                state.staff[action] = state.staff.pop(action)  # To the back, for the next batch too.
            line_up(action, turn := turn + 1)
    for throttle in throttles.values():
        throttle.save()
    return bool(turns)


def _free_session(batch: Batch, action: str) -> Session | None:
    sessions = batch.state.staff[action]
    for _ in range(len(sessions)):
        session = sessions[0]
        sessions.rotate(-1)
        # A worker that has gone quiet may be frozen, and its lease would be half spent on arrival.
        awake = batch.now.mono - session.heard_at < session.ttl_us // 2
        if awake and len(batch.state.load.get(session.worker, ())) < session.slots:
            return session
    return None


def _start(batch: Batch, work: Work, session: Session, earliest: Utc) -> bool:
    queues = batch.state.queues
    if isinstance(work, Task):
        run = cursors.take(batch, work, earliest)
        if run is None:
            cursors.keep_place(batch, work, earliest)
            return False
        if run.fence_key in queues.holders or not _passes(batch, run):
            runs.save(batch, run)
            return False
    elif _passes(batch, work):
        run = work
    else:
        # Too near its deadline to be sure, or the bound has just widened. A timer decides which.
        queues.leave(work)
        batch.state.set_timer(work, work.due_at if earliest < work.due_at else work.deadline or work.due_at)
        return False
    attempts.begin(batch, run, session)
    _deliver(batch, run, session)
    return True


def _passes(batch: Batch, run: Run) -> bool:
    return gate(batch.now, run.due_at, run.deadline) is Verdict.DISPATCHABLE


def _deliver(batch: Batch, run: Run, session: Session) -> None:
    delivery, definition = batch.frames[session].deliveries.add(), run.definition
    lease = delivery.lease
    lease.run_id, lease.token, delivery.attempt = run.id, batch.token, run.attempt
    delivery.heartbeat, delivery.authority_version = session.heartbeat, batch.state.head.term
    delivery.schedule_id, delivery.fence_key = definition.schedule_id, run.fence_key
    delivery.scheduled_at_us, delivery.has_steps = int(run.scheduled_at), run.steps > 0
    delivery.definition.MergeFromString(definition.encoded)
    if run.span:
        records.describe_span(run.span, delivery.span)
    if definition.policy.window_us is not None:
        # The worker counts from when it sent its heartbeat, which was at least this long ago.
        since_us = batch.now.mono - session.heard_at
        counted_from = batch.now.need_trust().latest - (since_us - drift_us(since_us))
        if run.is_first_start and (start_by := run.start_by) is not None:
            delivery.start_for_us = start_by - counted_from
        if (expires_at := run.expires_at) is not None:
            delivery.expires_at_us, delivery.fresh_for_us = int(expires_at), expires_at - counted_from
    batch.count("run_dispatched")
