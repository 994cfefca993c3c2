"""What one batch has read from the store, what it will write, and how near that is to the store's limits."""

from collections.abc import Callable
from typing import TypeVar

from google.protobuf.message import DecodeError

from authority.core.storage.keys import end_of
from worker_sdk.errors import ClockfenceError, Conflict

T = TypeVar("T")

UNREADABLE = (DecodeError, ClockfenceError, ValueError, OverflowError)
"""What decoding a damaged record may raise."""

WRITE_BYTES = 220  # What each write costs beyond its key and value: the store's key prefix, and framing.
_WRITES_SHARE = 0.75  # A batch is full at these shares of the limits. The rest is for the decision that fills it.
_BYTES_SHARE = 0.65


class NotRead(Exception):
    """The command has changed nothing. Fetch these keys into `Buffer.fetched`, and run it again."""

    def __init__(self, keys: list[bytes]) -> None:
        self.keys = keys


class BatchFull(Exception):
    """The command may have done a part of its work. Run it again in the next batch."""


class Unreadable(Conflict):
    """A stored record is damaged."""


class Buffer:
    def __init__(self, most_writes: int, most_bytes: int) -> None:
        self.fetched: dict[bytes, bytes | None] = {}
        self.writes: dict[bytes, bytes | None] = {}
        # These two count what has been written, and the most that the changed records can take once encoded.
        self.write_count = 0
        self.size_bytes = 0
        self._full_writes = most_writes * _WRITES_SHARE
        self._full_bytes = most_bytes * _BYTES_SHARE

    @property
    def fullness(self) -> float:
        """No decision may begin at 1 or above."""
        by_count = self.write_count / self._full_writes
        by_size = (self.size_bytes + self.write_count * WRITE_BYTES) / self._full_bytes
        return by_count if by_count > by_size else by_size

    def reserve(self, writes: int, size_bytes: int) -> None:
        self.write_count += writes
        self.size_bytes += size_bytes

    def write(self, key: bytes, value: bytes | None) -> None:
        """None deletes the key."""
        self.writes[key] = value
        self.reserve(1, len(key) + len(value or b""))

    def delete_under(self, prefix: bytes) -> None:
        """etcd refuses a batch that both puts and deletes one key, so this takes back the batch's own puts."""
        for key in [key for key in self.writes if key.startswith(prefix)]:
            self.writes[key] = None
        self.write(end_of(prefix), None)

    def need(self, *keys: bytes) -> None:
        """Ask for several keys at once, so that one trip to the store serves them all."""
        if missing := [key for key in keys if key not in self.fetched and key not in self.writes]:
            raise NotRead(missing)

    def read(self, key: bytes, decode: Callable[[bytes], T]) -> T | None:
        if key in self.writes:
            data = self.writes[key]
        elif key in self.fetched:
            data = self.fetched[key]
        else:
            raise NotRead([key])
        try:
            return None if data is None else decode(data)
        except UNREADABLE as error:
            raise Unreadable(f"the stored record {key.decode()!r} cannot be read: {error}") from None

    def read_required(self, key: bytes, decode: Callable[[bytes], T]) -> T:
        if (record := self.read(key, decode)) is None:
            raise Unreadable(f"the stored record {key.decode()!r} is missing")
        return record
