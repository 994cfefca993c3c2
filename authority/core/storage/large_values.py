"""Large values: stored in chunks before the record that names them, and swept once no record does."""

from collections.abc import Sequence

from authority.clock.units import SECOND_US, Mono
from authority.core.model import values
from authority.core.model.values import LargeValue
from authority.core.state import State
from authority.core.storage import keys
from authority.core.storage.buffer import BatchFull, Buffer

GRACE_US = 5 * SECOND_US
"""A value is not swept for this long after it was last written or named."""

_BATCH_SHARE = 0.6


def write(state: State, buffer: Buffer, value: LargeValue, now: Mono, *, has_room: bool = False) -> None:
    """Raises BatchFull until every chunk is written, unless the caller has reserved room for them all."""
    if value.written_at is not None and now - value.written_at >= GRACE_US:
        value.chunks_written = 0  # The sweep may have taken the earlier chunks.
    value.written_at = state.values_used_at[value.reference] = now
    chunk_keys = keys.chunks(value.reference)
    for number in range(value.chunks_written, len(chunk_keys)):
        buffer.write(keys.use(value.reference, keys.ITSELF), value.reference.encode())
        buffer.write(chunk_keys[number], value.chunks[number])
        value.chunks_written += 1
        if buffer.fullness >= _BATCH_SHARE and not has_room:
            raise BatchFull


def read(buffer: Buffer, texts: Sequence[str]) -> list[str | None]:
    """The values that records hold, with references followed. None stands for one that the store has lost."""
    chunk_keys = [keys.chunks(text) for text in texts]
    buffer.need(*(key for some in chunk_keys for key in some))
    chunks = [b"".join([buffer.read(key, bytes) or b"" for key in some]) for some in chunk_keys]
    return [values.join(text, data) for text, data in zip(texts, chunks, strict=True)]


def note_uses(state: State, buffer: Buffer, user: str, texts: Sequence[str], now: Mono) -> int:
    """Tell the sweep which large values a record names. Returns their size."""
    size_bytes = 0
    for reference in filter(values.is_reference, texts):
        state.values_used_at[reference] = now
        buffer.write(keys.use(reference, user), reference.encode())
        size_bytes += values.referenced_bytes(reference)
    return size_bytes


def sweep(state: State, buffer: Buffer, reference: str, stale_uses: Sequence[bytes], unused_since: Mono) -> None:
    """Delete the uses that no record bears out any more, and with the last of them the value itself."""
    used_at = state.values_used_at.get(reference)
    if used_at is not None and used_at >= unused_since:
        return  # A record may be about to name it, or has named it since the sweep looked.
    for key in stale_uses:
        buffer.write(key, None)
    if keys.use(reference, keys.ITSELF) in stale_uses:
        for key in keys.chunks(reference):
            buffer.write(key, None)
        state.metrics.counts["value_swept"] += 1
