"""The records that are stored with a run besides its steps: its children's outcomes, its messages and its stream."""

from collections.abc import Iterable, Sequence

from authority.clock.units import Mono
from authority.core.model import limits, values
from authority.core.model.run import Run
from authority.core.model.workflow import Outcome, StreamPart
from authority.core.state import State
from authority.core.storage import keys, large_values
from authority.core.storage.buffer import BatchFull, Buffer
from authority.core.storage.history import ROW_BYTES
from authority.store.wire import records_pb2 as stored
from worker_sdk import codes

_MESSAGE_ID_BYTES = 3 * ROW_BYTES  # About what remembering one id costs.
_PRESENT = b"1"


class Annex:
    """One batch's view. A write that grows the annex also grows the run's `step_bytes`."""

    def __init__(self, state: State, buffer: Buffer, now: Mono) -> None:
        self._state = state
        self._buffer = buffer
        self._now = now

    def _put_value(self, key: bytes, record: bytes, value_json: str) -> None:
        self._buffer.write(key, record)
        user = key.decode().removeprefix("done/")
        large_values.note_uses(self._state, self._buffer, user, (value_json,), self._now)

    # Children's outcomes.

    def outcomes(self, run: Run, child_ids: Iterable[str]) -> list[Outcome | None]:
        wanted = [keys.child_outcome(run.id, id) for id in child_ids]
        self._buffer.need(*wanted)
        return [self._buffer.read(key, _decode_outcome) for key in wanted]

    def put_outcome(self, run: Run, child_id: str, outcome: Outcome) -> None:
        record = stored.ChildOutcome(
            state=codes.RUN_STATES.number(outcome.state),
            result_json=outcome.result_json,
            error=outcome.error,
            at_us=outcome.at_us,
        ).SerializeToString()
        self._put_value(keys.child_outcome(run.id, child_id), record, outcome.result_json)
        run.step_bytes += ROW_BYTES + len(record)

    def delete_outcomes(self, run: Run) -> None:
        self._buffer.delete_under(keys.child_outcome(run.id))

    # Messages.

    def has_message_id(self, run: Run, id: str) -> bool:
        """This also reads what `put_message_id` will need."""
        if keys.end_of(keys.annex(run.id)) in self._buffer.writes:
            raise BatchFull  # This batch is pruning the annex of an earlier run with the same id.
        if run.mailbox is None:
            return False
        wanted = [keys.message_id(run.id, id)]
        if run.mailbox.sent >= limits.MESSAGE_IDS_KEPT:
            wanted.append(_place_of(run, run.mailbox.sent + 1))
        self._buffer.need(*wanted)
        return bool(self._buffer.read(wanted[0], bool))

    def put_message_id(self, run: Run, number: int, id: str) -> None:
        """The ids take turns in a ring, so that a conversation of any length remembers only so many."""
        place = _place_of(run, number)
        if number <= limits.MESSAGE_IDS_KEPT:
            _grow_mailbox(run, _MESSAGE_ID_BYTES)
        elif (forgotten := self._buffer.read(place, bytes.decode)) is not None:
            self._buffer.write(keys.message_id(run.id, forgotten), None)
        self._buffer.write(place, id.encode())
        self._buffer.write(keys.message_id(run.id, id), _PRESENT)

    def message(self, run: Run, number: int) -> str:
        return self._buffer.read_required(keys.message(run.id, number), stored.Message.FromString).value_json

    def put_message(self, run: Run, number: int, value_json: str) -> None:
        # A store takes no empty value, so null is written out.
        record = stored.Message(value_json=value_json or "null").SerializeToString()
        self._put_value(keys.message(run.id, number), record, value_json)
        _grow_mailbox(run, _message_bytes(value_json or "null"))

    def delete_message(self, run: Run, number: int, value_json: str) -> None:
        self._buffer.write(keys.message(run.id, number), None)
        _grow_mailbox(run, -_message_bytes(value_json))

    # Streams.

    def put_chunk(self, run: Run, last_offset: int, parts: Sequence[StreamPart]) -> None:
        chunk = stored.StreamChunk()
        for part in parts:
            chunk.parts.add(**part._asdict())
        self._buffer.write(keys.stream_chunk(run.id, last_offset), chunk.SerializeToString())

    def put_superseded(self, run: Run, try_offset: int) -> None:
        self._buffer.write(keys.superseded_try(run.id, try_offset), _PRESENT)

    def delete_superseded(self, run: Run, try_offset: int) -> None:
        self._buffer.write(keys.superseded_try(run.id, try_offset), None)


def _decode_outcome(data: bytes) -> Outcome:
    record = stored.ChildOutcome.FromString(data)
    return Outcome(codes.RUN_STATES.member(record.state), record.result_json, record.error, record.at_us)


def _place_of(run: Run, number: int) -> bytes:
    return keys.message_id_place(run.id, number % limits.MESSAGE_IDS_KEPT)


def _message_bytes(value_json: str) -> int:
    return ROW_BYTES + len(value_json) + values.referenced_bytes(value_json)


def _grow_mailbox(run: Run, size_bytes: int) -> None:
    assert run.mailbox is not None
    run.mailbox.size_bytes += size_bytes
    run.step_bytes += size_bytes
