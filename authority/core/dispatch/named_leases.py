"""Named leases, for `client.lease`. They need no calendar time, so an uncertain clock does not stop them."""

from hashlib import sha256

from authority.core.model import limits
from authority.core.model.worker import Claimant, NamedLease
from authority.core.storage.transaction import Transaction
from worker_sdk.errors import InvalidRequest, StaleToken
from worker_sdk.wire import authority_pb2 as api


def holder_digest(request: api.LeaseRequest) -> bytes:
    return sha256(request.holder.encode()).digest()[:16]


def acquire(tx: Transaction, request: api.LeaseRequest) -> int:
    """Take or keep a place in the line. Returns the token once it is granted, and zero until then."""
    limits.check_name(request.name, "a lease's name")
    limits.check_name(request.holder, "a lease's holder")
    leases = tx.state.named_leases
    digest = holder_digest(request)
    until = tx.now.mono + limits.check_ttl(request.ttl_us)
    lease = leases.get(request.name) or NamedLease(request.name)
    if lease.holder is not None and lease.holder.holder_digest == digest:
        lease.holder.until = max(lease.holder.until, until)
        return lease.token
    if lease.name not in leases:
        limits.check_count(len(leases) + 1, limits.NAMED_LEASES, "named leases")
    if digest not in lease.waiting:
        limits.check_count(len(lease.waiting) + 1, limits.LEASE_WAITERS, "waiters for one lease")
        tx.count("lease_awaited")
    lease.waiting[digest] = Claimant(digest, request.ttl_us, until)
    leases[lease.name] = lease
    if lease.holder is None:
        tx.state.vacant[lease] = None
    return 0


def renew(tx: Transaction, request: api.LeaseRequest) -> int:
    lease = tx.state.named_leases.get(request.name)
    holder = lease.holder if lease and lease.token == request.token else None
    if holder is None or holder.holder_digest != holder_digest(request):
        tx.count("stale_token_refused")
        raise StaleToken(f"token {request.token} no longer holds the lease {request.name!r}")
    holder.until = tx.now.mono + holder.ttl_us
    return request.token


def release(tx: Transaction, request: api.LeaseRequest) -> None:
    """Give up the lease, or the place in its line."""
    if lease := tx.state.named_leases.get(request.name):
        digest = holder_digest(request)
        lease.waiting.pop(digest, None)
        if lease.holder is not None and lease.holder.holder_digest == digest:
            _vacate(tx, lease)


def end_lapsed(tx: Transaction, batch_share: float) -> None:
    checks = tx.state.named_lease_checks
    while checks.entries and not tx.is_full(batch_share) and (lease := checks.pop_until(tx.now.mono)):
        assert lease.holder is not None
        if tx.now.mono < lease.holder.until:
            checks.put(lease, lease.holder.until)
        else:
            tx.log("lease_lapsed", lease=lease.name, token=lease.token)
            _vacate(tx, lease)


def _vacate(tx: Transaction, lease: NamedLease) -> None:
    lease.holder = None
    tx.state.named_lease_checks.discard(lease)
    tx.state.vacant[lease] = None
    tx.save_lease(lease)


def grant_vacant(tx: Transaction) -> None:
    """This runs once in a batch, after its commands, so that no two holders of a name share a token."""
    state = tx.state
    if tx.dispatch_held:
        return
    for lease in list(state.vacant):
        if tx.is_full():
            return
        del state.vacant[lease]
        while lease.waiting and lease.holder is None:
            waiter = lease.waiting.pop(next(iter(lease.waiting)))
            if waiter.until > tx.now.mono:
                lease.holder = waiter
        if lease.holder is None:
            del state.named_leases[lease.name]
            continue
        lease.token = tx.token
        state.named_lease_checks.put(lease, lease.holder.until)
        tx.save_lease(lease)
        tx.leases_granted.append((lease.name, lease.holder.holder_digest))


def is_current(tx: Transaction, request: api.CheckTokenRequest) -> bool:
    state = tx.state
    match request.WhichOneof("subject"):
        case "lease":
            lease = state.named_leases.get(request.lease)
            return lease is not None and lease.holder is not None and lease.token == request.token
        case "fence_key":
            run = state.runs.get(state.ready.holders.get(request.fence_key, ""))
            return run is not None and run.lease is not None and not run.revoked and run.token == request.token
    raise InvalidRequest("name the lease or the fence key that the token is for")
