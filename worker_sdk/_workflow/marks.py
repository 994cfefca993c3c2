"""Tells a handler's new stream items from those that an earlier pass has emitted.

Items are counted from the call that their task was last told of. A *mark* is the stored count for one such call.
"""

import zlib
from collections import Counter
from collections.abc import Sequence
from hashlib import blake2b

from worker_sdk._replay.turns import Call
from worker_sdk.wire import types_pb2 as types

_CHECKSUMS_KEPT = 64


class Marks:
    def __init__(self, steps: Sequence[types.Step], attempt: int) -> None:
        self._marks = {step.name: step.emitted for step in steps if step.kind == types.STEP_KIND_EMITTED}
        self._from_earlier_attempts = {name for name, mark in self._marks.items() if mark.attempt < attempt}
        self._attempt = attempt
        self._passed: Counter[str] = Counter()  # How many items this pass has had for each.

    def is_repeat(self, name: str, value_json: str, is_replaying: bool) -> bool:
        """A value may differ from pass to pass, as a timestamp does, and still be the same item.

        Only where a failed attempt got no further may the next one have taken another way.
        """
        index = self._passed[name]
        mark = self._marks.get(name)
        if mark is None or index >= mark.count:
            return False
        may_differ = name in self._from_earlier_attempts and not is_replaying and index < len(mark.checksums)
        return not may_differ or mark.checksums[index] == zlib.crc32(value_json.encode())

    def note_repeat(self, name: str) -> None:
        self._passed[name] += 1

    def note_new(self, name: str, value_json: str) -> bytes:
        """Returns the mark as it is to be stored with this item."""
        index = self._passed[name]
        self._passed[name] += 1
        mark = self._marks.setdefault(name, types.Emitted())
        mark.count = max(mark.count, index + 1)
        mark.attempt = self._attempt
        if index < _CHECKSUMS_KEPT:
            mark.checksums[index : index + 1] = [zlib.crc32(value_json.encode())]
        return mark.SerializeToString()


def name_after(call: Call | None) -> str:
    if call is None:
        return "start"
    return blake2b(f"{call.slot.space}:{call.has_failed}:{call.name}".encode(), digest_size=12).hexdigest()
