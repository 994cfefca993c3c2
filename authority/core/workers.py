"""Workers arriving, staying alive and leaving."""

from collections import deque
from hashlib import sha256

from authority.clock.units import Mono
from authority.core import attempts, limits, rewind
from authority.core.batch import Batch, BatchFull
from authority.core.definition import Retry
from authority.core.intake import check_retry
from authority.core.model import Session
from worker_sdk.errors import InvalidRequest
from worker_sdk.wire import worker_pb2 as work

_SECRET_CHARS = 16


def session_for(hello: work.Hello, arrived: Mono) -> Session:
    limits.check_name(hello.name, "the worker's name", 128)
    if len(hello.secret) < _SECRET_CHARS:
        raise InvalidRequest(f"the worker's secret must have at least {_SECRET_CHARS} characters")
    limits.check_count(len(hello.handlers), limits.HANDLERS_PER_WORKER, "handlers")
    for handler in hello.handlers:
        limits.check_name(handler.action, "action")
        if handler.HasField("retry"):
            check_retry(handler.retry)
        if handler.rate:
            limits.check_duration(handler.rate_period_us, "a rate's period", limits.MIN_INTERVAL_US)
    # Records show this id, and nobody can get from it to the secret that claims it.
    worker = f"{hello.name}/{sha256(hello.secret.encode()).hexdigest()[:16]}"
    handlers = {handler.action: handler for handler in hello.handlers}
    retries = {action: Retry.of(handler.retry) or Retry() for action, handler in handlers.items()}
    return Session(worker, limits.check_ttl(hello.lease_ttl_us), handlers, retries, arrived)


def connect(batch: Batch, session: Session, frame: work.WorkerFrame, arrived: Mono) -> None:
    state, first = batch.state, frame.heartbeat
    rewind.check_token(batch, frame.hello.highest_token, session.worker)
    if session.closed:
        return
    if old := state.sessions.get(session.worker):
        if old.heartbeat > first.sequence:
            return  # A stream that the worker has already left.
        disconnect(batch, old)
    listed = {(lease.run_id, lease.token) for lease in first.leases}
    for run in list(state.load.get(session.worker, {}).values()):
        if (run.id, run.token) not in listed and not (run.lease and run.lease.void):
            if batch.fullness >= 1:
                raise BatchFull
            attempts.decline(batch, run)  # The delivery was lost with the last stream.
    state.sessions[session.worker] = session
    for action in session.handlers:
        state.staff.setdefault(action, deque()).append(session)
    batch.log("worker_connected", worker=session.worker)
    heartbeat(batch, session, first, arrived)


def disconnect(batch: Batch, session: Session) -> None:
    """It gets no more work. Its leases stand, since it may be back."""
    state, session.closed = batch.state, True
    if state.sessions.get(session.worker) is not session:
        return
    del state.sessions[session.worker]
    for action in session.handlers:
        state.staff[action].remove(session)
        if not state.staff[action]:
            del state.staff[action]
    batch.log("worker_disconnected", worker=session.worker)


def heartbeat(batch: Batch, session: Session, beat: work.Heartbeat, arrived: Mono) -> None:
    """Renews in memory only. The batch's guarded commit proves that this leader still may."""
    if beat.sequence < session.heartbeat:
        return
    session.heartbeat, session.heard_at, session.slots = beat.sequence, arrived, beat.slots
    renewal = batch.frames[session].renewals.add(heartbeat=beat.sequence)
    held = batch.state.load.get(session.worker, {})
    for lease in beat.leases:
        run = held.get(lease.run_id)
        if run is not None and run.lease is not None and run.token == lease.token and not run.revoked:
            run.lease.until = batch.now.mono + run.lease.ttl_us
            renewal.leases.append(lease)
