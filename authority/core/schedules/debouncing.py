"""A debounce replaces its schedule on every call. This decides how far that may put off a run."""

from authority.clock.units import Utc
from authority.core.model.run import READY
from authority.core.model.schedule import Schedule
from authority.core.schedules import ownership
from authority.core.schedules.validate import Creation
from authority.core.storage.transaction import Transaction
from worker_sdk.errors import Conflict


def limit(tx: Transaction, existing: Schedule | None, wanted: Creation) -> tuple[Creation, Utc | None]:
    """The request with its due time settled, and the time beyond which its run is never put off."""
    assert wanted.debounce is not None
    if existing is not None and existing.definition.recurs and existing.state.live:
        raise Conflict(f"the schedule {existing.id!r} recurs, so it cannot be debounced")
    pending = None if existing is None else tx.state.runs.get(existing.run_id)
    if pending is not None and pending.parent is not None:
        raise Conflict(f"the run {pending.id!r} is a child of {pending.parent.id!r}, so it cannot be debounced")
    if sharers := ownership.other_schedules(tx, wanted.definition.task_id, besides=existing):
        raise Conflict(f"the run would be shared with the schedule {sharers[0].id!r}, so it cannot be debounced")
    limits = []
    if pending is not None and pending.state is READY and not pending.attempt and pending.debounced_until is not None:
        limits.append(pending.debounced_until)
    if not wanted.delay_us:
        return wanted, min(limits, default=None)
    now = tx.now.need_bound().latest
    if wanted.debounce.HasField("max_wait_us"):
        limits.append(now + wanted.debounce.max_wait_us)
    at = min([now + wanted.delay_us, *limits])
    if wanted.definition.policy.window_us is not None:
        at = max(at, now)  # An overdue run keeps its place in line, unless that would use up this call's expiry.
    return wanted._replace(at=at, delay_us=0), min(limits, default=None)
