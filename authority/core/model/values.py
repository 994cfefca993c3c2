"""JSON values as records hold them: the text if it is small, else a reference to chunks that are stored apart."""

import json
import math
import re
from dataclasses import dataclass
from hashlib import blake2b, sha256
from typing import NoReturn

from authority.clock.units import Mono
from worker_sdk.errors import InvalidRequest, LimitExceeded
from worker_sdk.values import MAX_NESTING, check_shape, check_size

_INLINE_BYTES = 2048
_CHUNK_BYTES = 128 * 1024
_REFERENCE = "@"  # No JSON text starts with it.
REFERENCE = re.compile(rb"@[0-9a-f]{64}:")


def _number(text: str) -> float:
    number = float(text)
    if math.isinf(number):
        _refuse(text)
    return int(number) if number.is_integer() else number


def _refuse(text: str) -> NoReturn:
    raise ValueError(f"{text[:30]} is not a finite number")


_DECODER = json.JSONDecoder(parse_float=_number, parse_constant=_refuse)
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def check(text: str, what: str) -> object:
    if not text:
        return None
    check_size(len(text.encode()), what)
    try:
        value = _DECODER.decode(text)
    except ValueError as error:
        raise InvalidRequest(f"{what} is not JSON: {error}") from None
    except RecursionError:
        raise LimitExceeded(f"{what} is nested more than {MAX_NESTING} deep") from None
    check_shape(value, what)
    return value


def digest(text: str, what: str) -> bytes:
    """Check the text, and give the same digest for equal values: key order and 1.0 for 1 do not count."""
    return blake2b(_CANONICAL.encode(check(text, what)).encode(), digest_size=16).digest()


@dataclass(slots=True)
class LargeValue:
    """A value on its way into the store, which may take several batches."""

    reference: str
    chunks: list[bytes]
    chunks_written: int = 0
    written_at: Mono | None = None  # When it was last written or named.

    @property
    def size_bytes(self) -> int:
        return referenced_bytes(self.reference)


def split(text: str) -> tuple[str, LargeValue | None]:
    """What a record holds for this text, and what must be stored before it."""
    data = text.encode()
    if len(data) <= _INLINE_BYTES:
        return text, None
    chunks = [data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES)]
    reference = f"{_REFERENCE}{sha256(data).hexdigest()}:{len(data)}"
    return reference, LargeValue(reference, chunks)


def join(stored: str, data: bytes) -> str | None:
    """The text that `split` was given, if `data` is what its chunks hold. None if they are not whole."""
    if not is_reference(stored):
        return stored
    return data.decode() if sha256(data).hexdigest() == digest_in(stored) else None


def is_reference(stored: str) -> bool:
    return stored[:1] == _REFERENCE and stored.rpartition(":")[2].isdecimal()


def referenced_bytes(stored: str) -> int:
    """The size of the value behind a reference; zero for inline text."""
    return int(stored.rpartition(":")[2]) if is_reference(stored) else 0


def digest_in(reference: str) -> str:
    return reference[1:].partition(":")[0]


def chunk_count(stored: str) -> int:
    return -(-referenced_bytes(stored) // _CHUNK_BYTES)
