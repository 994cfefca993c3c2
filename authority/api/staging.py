"""Large JSON values: stored in chunks before the record that names them, and joined again on the way out."""

from collections.abc import Iterator
from functools import partial

from google.protobuf.message import Message

from authority.core import values
from authority.core.batch import Batch
from authority.node.leader import Leader
from worker_sdk.errors import NotFound
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

ANSWER_BYTES = 2_000_000
"""An answer takes no further item once it is this large."""


async def stage(leader: Leader, chunks: dict[bytes, bytes]) -> None:
    if chunks:
        await leader.ask_each(partial(Batch.write, key=key, value=chunk) for key, chunk in chunks.items())


async def stage_text(leader: Leader, text: str, what: str) -> str:
    values.check(text, what)
    stored, chunks = values.split(text)
    await stage(leader, chunks)
    return stored


async def unstage(leader: Leader, message: Message) -> None:
    """Replace the references in a message by their values."""
    for holder, field in _json_fields(message):
        if wanted := values.chunk_keys(getattr(holder, field)):
            chunks = [chunk for chunk in await leader.get(wanted) if chunk is not None]
            if len(chunks) < len(wanted):
                raise NotFound(f"the store has lost a part of a large {field.removesuffix('_json')}")
            setattr(holder, field, b"".join(chunks).decode())


def is_staged(message: Message) -> bool:
    return any(values.chunk_keys(getattr(holder, field)) for holder, field in _json_fields(message))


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
        case api.RunResult():
            yield from _json_fields(message.run)
        case api.ExplainResponse():
            yield from _json_fields(message.run)
            yield from _json_fields(message.schedule)
