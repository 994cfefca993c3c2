"""Adds to a run's stream what its worker has gathered since its last request."""

from authority.core.model import limits, values
from authority.core.model.run import Run
from authority.core.model.workflow import Stream, StreamPart
from authority.core.runs import steps
from authority.core.storage.transaction import Transaction
from authority.core.workflows import tries
from worker_sdk import values as sizes
from worker_sdk.errors import LimitExceeded
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

_REQUEST_BYTES = 2 * sizes.MAX_STREAM_ITEM_BYTES


def check(emit: work.Emit) -> None:
    limits.check_count(len(emit.parts), sizes.MAX_EMIT_PARTS, "parts in one request")
    limits.check_count(len(emit.marks), sizes.MAX_EMIT_MARKS, "marks in one request")
    limits.check_count(emit.ByteSize(), _REQUEST_BYTES, "bytes of stream items in one request")
    for part in emit.parts:
        limits.check_length(part.call, "a step's name")
        for text in part.values_json:
            limits.check_length(text, "a stream item", sizes.MAX_STREAM_ITEM_BYTES)
            values.check(text, "a stream item")


def emit(tx: Transaction, run: Run, request: work.Request) -> None:
    wanted = request.emit
    stream = run.stream or Stream()
    if (run.token, wanted.sequence) <= stream.latest_emit:
        tx.count("duplicate_request")
        return
    counts = {mark.name: mark.emitted for mark in wanted.marks}
    marks = [steps.find_or_new(tx, run, types.STEP_KIND_EMITTED, name, opens=False) for name in counts]
    size_bytes = sum(sizes.stream_item_bytes(text) for part in wanted.parts for text in part.values_json)
    _check_room(tx, stream, wanted, size_bytes)

    run.stream = stream
    run.has_annex = True
    stream.latest_emit = (run.token, wanted.sequence)
    stream.size_bytes += size_bytes
    run.step_bytes += size_bytes
    if parts := _append(tx, run, stream, wanted):
        tx.annex.put_chunk(run, stream.length, parts)
        tx.streams_grown.append(run.id)
    if marks:
        steps.note_completions(marks[0], request.order)
    for mark in marks:
        mark.state = types.STEP_STATE_DONE
        mark.emitted.CopyFrom(counts[mark.name])
        tx.save_step(run, mark)
    tx.save_run(run)


def _check_room(tx: Transaction, stream: Stream, wanted: work.Emit, size_bytes: int) -> None:
    if not size_bytes:
        return
    if stream.size_bytes >= sizes.MAX_STREAM_BYTES:
        raise LimitExceeded(sizes.STREAM_IS_FULL)
    calls = stream.open_tries.keys() | {part.call for part in wanted.parts if part.call}
    limits.check_count(len(calls), limits.EMITTING_CALLS, "calls that emit at once in one run")
    steps.check_room(tx, "the stream's items", size_bytes)


def _append(tx: Transaction, run: Run, stream: Stream, wanted: work.Emit) -> list[StreamPart]:
    parts = []
    for part in wanted.parts:
        if part.values_json:
            try_offset = stream.open_tries.setdefault(part.call, stream.length + 1) if part.call else 0
            replaced_offset = stream.failed_tries.pop(part.call, 0)
            parts.append(StreamPart(part.call, try_offset, list(part.values_json), replaced_offset))
            stream.length += len(part.values_json)
        if part.has_failed:
            tries.supersede(tx, run, part.call)
    return parts
