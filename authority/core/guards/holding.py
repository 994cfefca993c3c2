"""What a guard asks while it holds its run: the requests of a worker, one call at a time."""

from authority.core.model import limits
from authority.core.model.definition import Retry
from authority.core.model.run import SUCCEEDED, Run
from authority.core.model.worker import Session
from authority.core.runs import requests
from authority.core.state import State
from authority.core.storage.transaction import Transaction
from worker_sdk.errors import StaleToken
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import worker_pb2 as work

_CALLERS_RETRIES = Retry(limits.ATTEMPTS, base_delay_us=0, max_delay_us=0)
"""The caller's own scheduler decides how often to try, and when."""


def session_of(tx: Transaction, worker: str, action: str = "") -> Session:
    """It is never among the connected sessions, so the dispatcher sends it nothing."""
    return Session(worker, 0, {}, {action: _CALLERS_RETRIES}, heard_at=tx.now.mono, slots=1)


def held_run(state: State, worker: str, lease: work.Lease) -> Run | None:
    run = state.leases.held_by(worker).get(lease.run_id)
    return run if run is not None and run.token == lease.token and not run.revoked else None


def renew(tx: Transaction, worker: str, lease: work.Lease) -> None:
    run = held_run(tx.state, worker, lease)
    if run is None or run.lease is None:
        raise StaleToken("the run was cancelled, or the lease had lapsed")
    tx.state.leases.renew(run.lease, tx.now.mono)


def record(tx: Transaction, worker: str, checked: requests.CheckedRequest) -> api.RecordInGuardResponse:
    lease = checked.request.lease
    # A Finish that is sent twice finds its run ended, and must still learn that it succeeded.
    run = tx.find_run(lease.run_id) if checked.kind == "finish" and checked.error is None else None
    session = session_of(tx, worker)
    requests.answer(tx, session, checked)
    answer = api.RecordInGuardResponse(reply=tx.frames.pop(session).replies[0])
    if run is not None and run.state is SUCCEEDED and run.token == lease.token:
        answer.succeeded = run.claims[-1].grant.worker == worker
    return answer
