"""Where each record lives, within its namespace.

open/KIND/ID          work that is not over; a new leader loads all of it
done/KIND/ID          work that is over; read when asked for
done/step/RUN\\0NAME   (open/step/... while it is an intent or a wait)
filed/KIND/TERM/SEQ   the ids that one batch finished under one search term, newest batch first
value/DIGEST/N        a chunk of a large JSON value
"""

from enum import StrEnum
from hashlib import blake2b

_LAST_SEQUENCE = 2**63 - 1


class Kind(StrEnum):
    SCHEDULE = "schedule"
    TASK = "task"
    RUN = "run"
    STEP = "step"
    LEASE = "lease"
    STARTS = "starts"


def opened(kind: Kind, id: str) -> bytes:
    return f"open/{kind}/{id}".encode()


def done(kind: Kind, id: str) -> bytes:
    return f"done/{kind}/{id}".encode()


def step_id(run_id: str, slot: str) -> str:
    return f"{run_id}\0{slot}"


def postings(kind: Kind, term: str) -> bytes:
    return f"filed/{kind}/{blake2b(term.encode(), digest_size=8).hexdigest()}/".encode()


def posting(kind: Kind, term: str, sequence: int) -> bytes:
    # etcd reads a range cheaply in ascending order only.
    return postings(kind, term) + b"%016x" % (_LAST_SEQUENCE - sequence)


def posting_sequence(key: bytes) -> int:
    return _LAST_SEQUENCE - int(key[-16:], 16)


def chunk(digest: str, number: int) -> bytes:
    return f"value/{digest}/{number}".encode()


def end_of(prefix: bytes) -> bytes:
    """Above every key with this prefix: UTF-8 has no such byte."""
    return prefix + b"\xff"
