"""What a claim records of its batch, and what its holder is told. The clock must be trusted for both."""

from authority.clock.bound import drift_us
from authority.core.model.run import Run
from authority.core.model.worker import Grant, Session
from authority.core.storage.transaction import Transaction
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


def new_grant(tx: Transaction, worker: str, ttl_us: int) -> Grant:
    earliest, latest = tx.now.need_trust()
    claim = types.Claim(worker=worker, token=tx.token, authority_version=tx.state.head.term, lease_ttl_us=ttl_us)
    claim.clock.earliest_us = int(earliest)
    claim.clock.latest_us = int(latest)
    claim.clock.offset_us = tx.now.offset_us
    claim.clock.source = tx.now.source
    return Grant(worker, tx.token, ttl_us, earliest, claim.SerializeToString())


def describe_delivery(tx: Transaction, run: Run, session: Session, delivery: work.Delivery) -> None:
    definition = run.definition
    grant = run.claims[-1].grant
    lease = delivery.lease
    lease.run_id = run.id
    lease.token = grant.token
    delivery.attempt = run.attempt
    delivery.heartbeat = session.heartbeat
    delivery.authority_version = tx.state.head.term
    delivery.schedule_id = definition.schedule_id
    delivery.fence_key = run.fence_key
    delivery.scheduled_at_us = int(run.scheduled_at)
    delivery.definition.MergeFromString(definition.encoded)
    if len(tx.state.leases.by_worker[session.worker]) > session.slots:
        delivery.prefetched = True
    if run.stalled:
        delivery.lease_ttl_us = grant.ttl_us
    if run.step_count:
        delivery.has_steps = True
    if run.parent is not None:
        delivery.parent_id = run.parent.id
    if run.must_rejoin:
        delivery.must_rejoin = True
    if run.stream is not None:
        delivery.stream_bytes = run.stream.size_bytes
    if run.span:
        delivery.span.first_us = int(run.span.first)
        delivery.span.last_us = int(run.span.last)
        delivery.span.count = run.span.size
    if definition.policy.window_us is not None:
        # The worker counts from when it sent its heartbeat, which was at least this long ago.
        since_us = tx.now.mono - session.heard_at
        counted_from = tx.now.need_trust().latest - (since_us - drift_us(since_us))
        if run.is_first_start and (start_by := run.start_by) is not None:
            delivery.start_for_us = start_by - counted_from
        if (expires_at := run.expires_at) is not None:
            delivery.expires_at_us = int(expires_at)
            delivery.fresh_for_us = expires_at - counted_from
