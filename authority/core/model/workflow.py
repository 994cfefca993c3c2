"""What a run has when it is part of a workflow: a parent, children to wait for, a mailbox or a stream."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from worker_sdk.enums import RunState

ALONE = 0
"""The number of a wait for a child that is in no join."""


class Parent(NamedTuple):
    id: str
    key_salt: int  # A run that continues as new, or that reuses a forgotten id, has another salt and is no parent.
    detached: bool
    abandoned: bool = False  # True if the child was cancelled only because its parent had ended.
    stands_alone: bool = False  # True if it was retried while its parent had ended, until that is retried too.

    @property
    def binds(self) -> bool:
        """True if the parent's end cancels the child."""
        return not (self.detached or self.stands_alone)


class Outcome(NamedTuple):
    """How a child ended."""

    state: RunState
    result_json: str
    error: str
    at_us: int


class Joins:
    """The unfinished children that a handler waits for. A join is a set of them that it needs all together."""

    def __init__(self) -> None:
        self.by_child: dict[str, int] = {}
        self._unfinished: Counter[int] = Counter()

    def add(self, child_id: str, join: int) -> None:
        earlier = self.by_child.get(child_id)
        if earlier is not None:
            self._unfinished[earlier] -= 1
        join = join if earlier in (None, join) else ALONE
        self.by_child[child_id] = join
        self._unfinished[join] += 1

    def remove(self, child_id: str, has_succeeded: bool) -> bool:
        """True if the handler can go on now that this child has ended."""
        join = self.by_child.pop(child_id, None)
        if join is None:
            return False
        self._unfinished[join] -= 1
        return join == ALONE or not has_succeeded or not self._unfinished[join]


@dataclass(slots=True)
class Mailbox:
    waiting: dict[str, list[int]] = field(default_factory=dict)  # By topic: its messages' numbers, lowest first.
    sent: int = 0  # The number of the latest message.
    size_bytes: int = 0  # Of the waiting messages, and of the ids that are remembered.

    @property
    def count(self) -> int:
        return sum(map(len, self.waiting.values()))


@dataclass(slots=True)
class Stream:
    length: int = 0  # The offset of the latest item.
    size_bytes: int = 0
    open_tries: dict[str, int] = field(default_factory=dict)  # By a call that is running: its first item's offset.
    failed_tries: dict[str, int] = field(default_factory=dict)  # The same, for calls that no new try has followed.
    latest_emit: tuple[int, int] = (0, 0)  # A token and a sequence number, to know a repeated request by.


class StreamPart(NamedTuple):
    """Consecutive items from one source."""

    call: str
    try_offset: int
    values_json: list[str]
    replaced_offset: int
