"""Puts large values back into the answers that name them, and keeps an answer within its size."""

from collections.abc import Iterator, Sequence

from google.protobuf.message import Message

from authority.core.model import values
from authority.core.storage import keys
from authority.node.leader import Leader
from authority.store.contract import DAMAGED
from worker_sdk.errors import NotFound
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

_ANSWER_BYTES = 2_000_000  # An answer takes no further item once it is this large.


async def fill_in(leader: Leader, *messages: Message) -> None:
    """Replace the references in messages by their values, with one read."""
    fields = [(*place, keys.chunks(getattr(*place))) for message in messages for place in _json_fields(message)]
    if wanted := [key for _, _, chunk_keys in fields for key in chunk_keys]:
        chunks = dict(zip(wanted, await leader.get(wanted), strict=True))
        if None in chunks.values():
            raise NotFound("the store has lost a part of a large value")
        if any(chunk and chunk.startswith(DAMAGED) for chunk in chunks.values()):
            raise NotFound("a part of a large value is damaged in the store")
        for holder, field, chunk_keys in fields:
            if chunk_keys:
                setattr(holder, field, b"".join(chunks[key] or b"" for key in chunk_keys).decode())


def leave_out(*messages: Message) -> None:
    for holder, field in (place for message in messages for place in _json_fields(message)):
        if values.is_reference(getattr(holder, field)):
            setattr(holder, field, "")


def _referenced_bytes(message: Message) -> int:
    return sum(values.referenced_bytes(getattr(*place)) for place in _json_fields(message))


def are_small(messages: Sequence[Message]) -> bool:
    """A quick way to be sure that they fit into one answer, and hold no reference."""
    encoded = b"".join([message.SerializeToString() for message in messages])
    return len(encoded) < _ANSWER_BYTES and not values.REFERENCE.search(encoded)


def fit_in_one(messages: Sequence[Message]) -> bool:
    return fitting(messages) == len(messages)


def fitting(messages: Sequence[Message]) -> int:
    """How many of them go into one answer."""
    size = 0
    for count, message in enumerate(messages, 1):
        if (size := size + message.ByteSize() + _referenced_bytes(message)) >= _ANSWER_BYTES:
            return count
    return len(messages)


def _json_fields(message: Message) -> Iterator[tuple[Message, str]]:
    match message:
        case work.Delivery() | types.Schedule():
            yield message.definition, "payload_json"
        case types.Run():
            yield message.definition, "payload_json"
            yield message, "result_json"
        case types.Step():
            yield message, "input_json"
            yield message, "result_json"
        case work.Reply():
            yield message.step, "result_json"
        case api.ScheduleResult():
            yield from _json_fields(message.schedule)
        case api.RunResult() | api.EnterGuardResponse():
            yield from _json_fields(message.run)
        case api.ExplainResponse():
            yield from _json_fields(message.run)
            yield from _json_fields(message.schedule)
