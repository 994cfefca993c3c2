"""Pages of a run's stream. They come from the store, so a slow reader costs the authority no memory."""

from collections.abc import Iterator

from authority.core.query.views import StreamEnd
from authority.core.storage import keys
from authority.node.leader import Leader
from authority.store.wire import records_pb2 as stored
from worker_sdk.errors import NotFound
from worker_sdk.wire import authority_pb2 as api

_FIRST_CHUNKS = 8  # A chunk may hold 256 KiB, or one token. A page reads more of them while they are small.
_MORE_CHUNKS = 64
_PAGE_BYTES = 256 * 1024
_PAGE_ITEMS = 2000


async def read(leader: Leader, run_id: str, after: int, end: StreamEnd) -> api.StreamPage:
    page = api.StreamPage()
    tries: list[int] = []  # For each item: the offset at which its try began.
    size_bytes = 0
    limit = _FIRST_CHUNKS
    while after < end.length and size_bytes < _PAGE_BYTES and len(tries) < _PAGE_ITEMS:
        chunks = await leader.scan(
            keys.stream_chunk(run_id, after + 1), keys.stream_chunk(run_id, end.length + 1), limit
        )
        if not chunks:
            raise _pruned(run_id, end.length)
        for key, data in chunks:
            for item, try_offset in _items(keys.chunk_offset(key), data):
                if item.offset > after + 1:
                    raise _pruned(run_id, item.offset - 1)
                if item.offset == after + 1:
                    after += 1
                    page.items.append(item)
                    tries.append(try_offset)
            size_bytes += len(data)
            if size_bytes >= _PAGE_BYTES or len(tries) >= _PAGE_ITEMS:
                break
        limit = _MORE_CHUNKS
    await _mark_superseded(leader, run_id, page, tries)
    page.is_last = end.is_final and after >= end.length
    return page


def _items(last_offset: int, data: bytes) -> Iterator[tuple[api.StreamItem, int]]:
    parts = stored.StreamChunk.FromString(data).parts
    offset = last_offset - sum(len(part.values_json) for part in parts)
    for part in parts:
        for text in part.values_json:
            offset += 1
            item = api.StreamItem(offset=offset, value_json=text, call=part.call)
            if offset == part.try_offset:
                item.replaces_from = part.replaced_offset
            yield item, part.try_offset


async def _mark_superseded(leader: Leader, run_id: str, page: api.StreamPage, tries: list[int]) -> None:
    offsets = sorted(set(tries) - {0})
    marks = await leader.get([keys.superseded_try(run_id, offset) for offset in offsets])
    superseded = {offset for offset, mark in zip(offsets, marks, strict=True) if mark}
    for item, try_offset in zip(page.items, tries, strict=True):
        item.superseded = try_offset in superseded


def _pruned(run_id: str, last_offset: int) -> NotFound:
    return NotFound(f"the stream of {run_id!r} has been pruned up to the offset {last_offset} (--stream-retention)")
