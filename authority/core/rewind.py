"""A store that has gone back in time may grant a token twice, and has forgotten effects. So nothing is granted."""

from authority.core.batch import Batch


def check_token(batch: Batch, seen: int, by: str) -> None:
    # No revision outruns the time in microseconds, so a token beyond that was never granted.
    impossible = batch.now.trusted is not None and seen > int(batch.now.trusted.latest)
    unknown = seen >= batch.token or (seen and seen in batch.state.skipped_tokens)
    if unknown and not impossible and not batch.state.head.held:
        hold(batch, f"the store has been rewound: {by} has seen token {seen}, which the store has not")


def hold(batch: Batch, why: str) -> None:
    """Each lease on record may have been superseded since, so each one ends."""
    state = batch.state
    state.head.held, batch.held = why, True
    for held in state.load.values():
        for run in held.values():
            assert run.lease is not None
            run.revoked, run.lease.until, run.lease.void = why, batch.now.mono, True
            state.lapses.put(run, batch.now.mono)
    for lease in state.named_leases.values():
        if lease.holder is not None:
            lease.holder.holder_digest, lease.holder.until, lease.token = b"", batch.now.mono, -1
            state.lapses.put(lease, batch.now.mono)
    batch.log("dispatch_held", why=why)


def resume(batch: Batch) -> bool:
    head = batch.state.head
    if not head.held:
        return False
    head.token_base += max(0, int(batch.now.need_trust().earliest) - batch.token)
    head.held, batch.state.skipped_tokens = "", range(0)
    batch.log("dispatch_resumed")
    return True
