"""A store that has gone back in time may grant a token twice, and has forgotten effects. So dispatch is held."""

from authority.core.storage.transaction import Transaction


def check_token(tx: Transaction, seen: int, by: str) -> None:
    """`seen` is the highest token that a worker or a node remembers."""
    # No revision outruns the time in microseconds, so a token beyond that was never granted.
    is_impossible = tx.now.trusted is not None and seen > int(tx.now.trusted.latest)
    is_unknown = seen >= tx.token or (seen and seen in tx.state.skipped_tokens)
    if is_unknown and not is_impossible and not tx.state.head.held:
        hold_dispatch(tx, f"the store has been rewound: {by} has seen token {seen}, which the store has not")


def hold_dispatch(tx: Transaction, why: str) -> None:
    """Each lease on record may have been superseded since, so each one ends."""
    state = tx.state
    state.head.held = why
    tx.dispatch_held = True
    for run, lease in state.leases:
        run.revoked = why
        lease.void = True
        state.leases.end_at(lease, tx.now.mono)
    for named in state.named_leases.values():
        if named.holder is not None:
            named.token = -1
            named.holder.holder_digest = b""
            named.holder.until = tx.now.mono
            state.named_lease_checks.put(named, tx.now.mono)
    tx.log("dispatch_held", why=why)


def resume_dispatch(tx: Transaction) -> bool:
    head = tx.state.head
    if not head.held:
        return False
    head.token_base += max(0, int(tx.now.need_trust().earliest) - tx.token)
    head.held = ""
    tx.state.skipped_tokens = range(0)
    tx.log("dispatch_resumed")
    return True
