"""Ids and offsets that are derived from their inputs, so that a retry or a new leader gets the same ones."""

import re
from hashlib import blake2b

from authority.clock.units import Utc, stamp

_ORDERED_CALL_ID = re.compile(r"[0-9a-f]{6}\.")


def minted_id(call_id: str) -> str:
    """The id for work that was given none. It keeps a call id's counter, since stores write ordered keys faster."""
    counter = call_id[:6] if _ORDERED_CALL_ID.match(call_id) else ""
    return counter + blake2b(call_id.encode(), digest_size=10).hexdigest()


def recurring_run_id(task_id: str, first: Utc, last: Utc) -> str:
    return f"{task_id}:{stamp(last)}" if first == last else f"{task_id}:{stamp(first)}..{stamp(last)}"


def jitter_us(seed: str, limit_us: int) -> int:
    """A number below the limit that looks random."""
    return int.from_bytes(blake2b(seed.encode(), digest_size=8).digest()) % limit_us if limit_us else 0
