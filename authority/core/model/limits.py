"""The stated limits. Together they keep any one decision well inside one commit."""

import re

from authority.clock.units import DAY_US, MILLISECOND_US
from worker_sdk.errors import InvalidRequest, LimitExceeded
from worker_sdk.values import MAX_DURATION_US

NAME_BYTES = 256
CALL_ID_BYTES = 64
TEXT_CHARS = 2000  # Errors and notes are cut to this.
TRACEBACK_CHARS = 8000  # The end is kept.
SKIPPED_NAMES = 10
LABELS = 32
ITEMS_PER_CALL = 1000
ATTEMPTS = 1_000_000
CLAIMS_KEPT = 20
STEPS_PER_RUN = 30_000  # This leaves room to spawn and to await the most children.
OPEN_STEPS_PER_RUN = 100  # Waits for children do not count.
CHILDREN = 10_000  # Unfinished, of one run.
DEPTH = 16
MAILBOX_MESSAGES = 1000
MAILBOX_TOPICS = 100
MESSAGE_IDS_KEPT = 10_000
EMITTING_CALLS = 100
TENANTS = 100_000  # With work that is due, for one action.
RATE_LIMITS = 200_000  # Actions, tenants and throttles' keys with a recent start.
FAILURE_PAYLOAD_BYTES = 256 * 1024
SCHEDULES_PER_TASK = 8
BACKFILL_RUNS = 10_000
HANDLERS_PER_WORKER = 1000
WORKERS = 10_000
NAMED_LEASES = 100_000
LEASE_WAITERS = 10_000
MIN_INTERVAL_US = MILLISECOND_US
MAX_JITTER_US = DAY_US
MIN_TTL_US = 100 * MILLISECOND_US
MAX_TTL_US = DAY_US

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def check_name(name: str, what: str, limit_bytes: int = NAME_BYTES) -> str:
    if not name.strip():
        raise InvalidRequest(f"{what} is empty")
    check_length(name, what, limit_bytes)
    if _CONTROL.search(name):
        raise InvalidRequest(f"{what} {name!r} holds a control character")
    return name


def check_length(text: str, what: str, limit_bytes: int = NAME_BYTES) -> None:
    if len(text.encode()) > limit_bytes:
        raise LimitExceeded(f"{what} is longer than {limit_bytes} bytes")


def check_id(id: str) -> str:
    """For an id that is only looked up. A run's id is its task's with a suffix."""
    if len(id) > NAME_BYTES // 2:
        check_length(id, "the id", 2 * NAME_BYTES)
    return id


def check_call_id(call_id: str) -> str:
    return check_name(call_id, "call_id", CALL_ID_BYTES)


def check_duration(us: int, what: str, least_us: int = 0, most_us: int = MAX_DURATION_US) -> int:
    if us < least_us:
        raise InvalidRequest(f"{what} must be at least {least_us / 1e6:g} s, not {us / 1e6:g} s")
    if us > most_us:
        raise InvalidRequest(f"{what} must be at most {most_us // DAY_US * 24:,} h, not {us / 1e6:g} s")
    return us


def check_ttl(us: int) -> int:
    return check_duration(us, "a lease's TTL", MIN_TTL_US, MAX_TTL_US)


def check_count(count: int, most: int, what: str) -> None:
    if count > most:
        raise LimitExceeded(f"{count:,} {what} is over the limit of {most:,}")
