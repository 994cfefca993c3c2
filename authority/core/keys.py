"""Where each record lives, within its namespace.

open/KIND/ID          work that is not over; a new leader loads all of it
done/KIND/ID          work that is over; read when asked for
done/step/RUN\\0NAME   (open/step/... while it is an intent or a wait)
filed/KIND/TERM/SEQ   the ids that one batch finished under one search term, newest batch first
later/ID              a stowed schedule, with its run or cursor; it is in neither of those
soon/TERM/TIME/ID     a stowed schedule under one search term, soonest first
history/SEQ           all that one batch finished, oldest batch first, for pruning
buried/UNTIL/...      tombstones, by when they may go
value/DIGEST/N        a chunk of a large JSON value
uses/DIGEST/KIND/ID   a record that has named that value (uses/DIGEST/~ stands for the value itself)
"""

from enum import StrEnum
from functools import lru_cache
from hashlib import blake2b

from authority.clock.units import Utc

HISTORY, BURIED, VALUES, USES = b"history/", b"buried/", b"value/", b"uses/"
ITSELF = "~"  # Sorts after every kind.

_LAST_SEQUENCE = 2**63 - 1


class Kind(StrEnum):
    SCHEDULE = "schedule"
    TASK = "task"
    RUN = "run"
    STEP = "step"
    LEASE = "lease"
    STARTS = "starts"


def opened(kind: Kind, id: str) -> bytes:
    return ("open/" + kind + "/" + id).encode()


def done(kind: Kind, id: str) -> bytes:
    return ("done/" + kind + "/" + id).encode()


def step_id(run_id: str, slot: str) -> str:
    return f"{run_id}\0{slot}"


def postings(kind: Kind, term: str) -> bytes:
    return f"filed/{kind}/{_digest(term)}/".encode()


def posting(kind: Kind, term: str, sequence: int) -> bytes:
    # etcd reads a range cheaply in ascending order only.
    return postings(kind, term) + b"%016x" % (_LAST_SEQUENCE - sequence)


def posting_sequence(key: bytes) -> int:
    return _LAST_SEQUENCE - int(key[-16:], 16)


def stowed(id: str) -> bytes:
    return ("later/" + id).encode()


def index(term: str) -> bytes:
    return f"soon/{_digest(term)}/".encode()


def indexed(term: str, at_us: int, id: str) -> bytes:
    return index(term) + f"{min(max(at_us, 0), _LAST_SEQUENCE):016x}/{id}".encode(errors="replace")


def index_position(key: bytes) -> tuple[int, str]:
    _, _, at, id = key.decode().split("/", 3)
    return int(at, 16), id


def steps_of(run_id: str) -> bytes:
    """The prefix of its finished steps."""
    return done(Kind.STEP, step_id(run_id, ""))


def filing(sequence: int) -> bytes:
    return HISTORY + b"%016x" % sequence


def buried(until: Utc, *sequences: int) -> bytes:
    return BURIED + b"/".join(b"%016x" % number for number in (int(until), *sequences))


def reburied(key: bytes, until: Utc) -> bytes:
    """The same graves, until another time."""
    moved = buried(until)
    return moved + key[len(moved) :]


def chunk(digest: str, number: int) -> bytes:
    return VALUES + f"{digest}/{number}".encode()


def use(digest: str, user: str) -> bytes:
    return USES + f"{digest}/{user}".encode()


def end_of(prefix: bytes) -> bytes:
    """Above every key with this prefix: UTF-8 has no such byte."""
    return prefix + b"\xff"


@lru_cache(maxsize=1024)
def _digest(term: str) -> str:
    return blake2b(term.encode(), digest_size=8).hexdigest()
