"""Named leases, for `client.lease`. They need no calendar time, so an uncertain clock does not hold them."""

from hashlib import sha256

from authority.core import keys, limits
from authority.core.batch import Batch
from authority.core.keys import Kind
from authority.core.model import Claimant, NamedLease
from authority.store.wire import records_pb2 as stored
from worker_sdk.errors import InvalidRequest, StaleToken
from worker_sdk.wire import authority_pb2 as api


def acquire(batch: Batch, request: api.LeaseRequest) -> int:
    """Take or keep a place in the line. Returns the token once it is granted, else zero."""
    limits.check_name(request.name, "a lease's name")
    limits.check_name(request.holder, "a lease's holder")
    digest, until = _digest(request), batch.now.mono + limits.check_ttl(request.ttl_us)
    lease = batch.state.named_leases.get(request.name) or NamedLease(request.name)
    if lease.holder is not None and lease.holder.holder_digest == digest:
        lease.holder.until = max(lease.holder.until, until)
        return lease.token
    if lease.name not in batch.state.named_leases:
        limits.check_count(len(batch.state.named_leases) + 1, limits.NAMED_LEASES, "named leases")
    if digest not in lease.waiting:
        limits.check_count(len(lease.waiting) + 1, limits.LEASE_WAITERS, "waiters for one lease")
        batch.count("lease_awaited")
    lease.waiting[digest] = Claimant(digest, request.ttl_us, until)
    batch.state.named_leases[lease.name] = lease
    if lease.holder is None:
        batch.state.vacant[lease] = None
    return 0


def renew(batch: Batch, request: api.LeaseRequest) -> int:
    lease = batch.state.named_leases.get(request.name)
    holder = lease.holder if lease and lease.token == request.token else None
    if holder is None or holder.holder_digest != _digest(request):
        batch.count("stale_token_refused")
        raise StaleToken(f"token {request.token} no longer holds the lease {request.name!r}")
    holder.until = batch.now.mono + holder.ttl_us
    return request.token


def release(batch: Batch, request: api.LeaseRequest) -> None:
    """Give up the lease, or the place in its line."""
    if lease := batch.state.named_leases.get(request.name):
        digest = _digest(request)
        lease.waiting.pop(digest, None)
        if lease.holder is not None and lease.holder.holder_digest == digest:
            _vacate(batch, lease)


def check_lapse(batch: Batch, lease: NamedLease) -> None:
    assert lease.holder is not None
    if batch.now.mono < lease.holder.until:
        batch.state.lapses.put(lease, lease.holder.until)
    else:
        batch.log("lease_lapsed", lease=lease.name, token=lease.token)
        _vacate(batch, lease)


def _vacate(batch: Batch, lease: NamedLease) -> None:
    lease.holder = None
    batch.state.lapses.discard(lease)
    batch.state.vacant[lease] = None
    batch.write(keys.opened(Kind.LEASE, lease.name), None)


def grant_vacant(batch: Batch) -> None:
    """Once per batch, after its commands, so that no two holders of a name share a token."""
    state = batch.state
    for lease in () if batch.held else list(state.vacant):
        if batch.fullness >= 1:
            return
        del state.vacant[lease]
        while lease.waiting and lease.holder is None:
            waiter = lease.waiting.pop(next(iter(lease.waiting)))
            if waiter.until > batch.now.mono:
                lease.holder, lease.token = waiter, batch.token
        if (holder := lease.holder) is None:
            del state.named_leases[lease.name]
            continue
        state.lapses.put(lease, holder.until)
        record = stored.NamedLease(
            name=lease.name, holder_digest=holder.holder_digest, token=lease.token, ttl_us=holder.ttl_us
        )
        batch.write(keys.opened(Kind.LEASE, lease.name), record.SerializeToString())
        batch.signals.append((Kind.LEASE, f"{lease.name}\0{holder.holder_digest.hex()}"))


def signal_for(request: api.LeaseRequest) -> str:
    """What `grant_vacant` signals when this request's turn has come."""
    return f"{request.name}\0{_digest(request).hex()}"


def is_current(batch: Batch, request: api.CheckTokenRequest) -> bool:
    match request.WhichOneof("subject"):
        case "lease":
            lease = batch.state.named_leases.get(request.lease)
            return lease is not None and lease.holder is not None and lease.token == request.token
        case "fence_key":
            run = batch.state.queues.holders.get(request.fence_key)
            return run is not None and run.lease is not None and not run.revoked and run.token == request.token
    raise InvalidRequest("name the lease or the fence key that the token is for")


def _digest(request: api.LeaseRequest) -> bytes:
    return sha256(request.holder.encode()).digest()[:16]
