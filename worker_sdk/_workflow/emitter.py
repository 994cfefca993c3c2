"""Gathers what a handler emits, and sends it in batches. `add` may be called from any thread."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from typing import Any, NamedTuple

from worker_sdk import values
from worker_sdk._attempt import Attempt
from worker_sdk._replay.turns import Call
from worker_sdk._workflow import marks
from worker_sdk.context import Try
from worker_sdk.errors import ClockfenceError, LimitExceeded
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

_GAP_S = 0.004  # Between two requests. It bounds the commits that a stream costs, and adds to an item's delay.
_REQUEST_BYTES = 64 * 1024
_UNSENT_BYTES = 1024 * 1024
_PART_BYTES = 300

Send = Callable[[work.Request, int], Awaitable[object]]
"""Sends a request, together with the completions before a position."""


class _Entry(NamedTuple):
    call: str
    value_json: str | None  # None says that the call's try has failed.
    size_bytes: int
    mark: str = ""  # For the handler's own items: the name of the call that it was last told of,
    emitted: bytes = b""  # what it has emitted since then,
    position: int = 0  # and when it was told, if that order may be stored.


class Emitter:
    def __init__(
        self, attempt: Attempt, loop: asyncio.AbstractEventLoop, steps: Sequence[types.Step], send: Send
    ) -> None:
        self._attempt = attempt
        self._loop = loop
        self._send = send
        self._marks = marks.Marks(steps, attempt.delivery.attempt)
        self._stream_bytes = attempt.delivery.stream_bytes
        self._lock = threading.Lock()
        self._unsent: deque[_Entry] = deque()
        self._unsent_bytes = 0
        self._added = 0  # These two count entries.
        self._answered = 0
        self._sequence = 0
        self._is_sending = False
        self._sender: asyncio.Task[None] | None = None
        self._hurry = asyncio.Event()
        self._progress = asyncio.Event()
        self._is_closed = False
        self._error: ClockfenceError | None = None

    @property
    def is_crowded(self) -> bool:
        """True if the caller should `flush` before it emits more."""
        return self._unsent_bytes >= _UNSENT_BYTES

    def add(self, value_json: str, inside: Try | None, last_told: Call | None, is_replaying: bool) -> None:
        size_bytes = values.stream_item_bytes(value_json)
        if len(value_json.encode()) > values.MAX_STREAM_ITEM_BYTES:
            raise LimitExceeded("a stream item is longer than 128 KiB as JSON")
        with self._lock:
            if inside is None:
                self._add_own(value_json, size_bytes, last_told, is_replaying)
            elif not inside.is_over:  # A step that has timed out may go on emitting from its thread.
                self._count(size_bytes)
                inside.on_failure = self._fail
                self._queue(_Entry(inside.call, value_json, size_bytes))

    def _add_own(self, value_json: str, size_bytes: int, last_told: Call | None, is_replaying: bool) -> None:
        name = marks.name_after(last_told)
        if self._marks.is_repeat(name, value_json, is_replaying):
            self._marks.note_repeat(name)
            return
        self._count(size_bytes)
        position = 0 if last_told is None or last_told.may_be_taken_back else last_told.completed_at
        self._queue(_Entry("", value_json, size_bytes, name, self._marks.note_new(name, value_json), position))

    def _count(self, size_bytes: int) -> None:
        """A full stream refuses items of any size, so that a replay meets the same refusals."""
        if self._stream_bytes >= values.MAX_STREAM_BYTES:
            raise LimitExceeded(values.STREAM_IS_FULL)
        self._stream_bytes += size_bytes

    def _fail(self, failed: Try) -> None:
        with self._lock:
            self._queue(_Entry(failed.call, None, 0))

    def _queue(self, entry: _Entry) -> None:
        if self._is_closed:
            return
        self._unsent.append(entry)
        self._unsent_bytes += entry.size_bytes
        self._added += 1
        if not self._is_sending:
            self._is_sending = True
            # The empty context keeps the sender from counting as a branch of the handler.
            self._loop.call_soon_threadsafe(self._start, context=contextvars.Context())

    # On the loop.

    async def flush(self) -> None:
        """Wait until all that has been added so far is stored. Raises if it was refused."""
        added = self._added
        while self._answered < added and not self._is_closed:
            self._hurry.set()
            self._progress.clear()
            await self._progress.wait()
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._unsent.clear()
            self._unsent_bytes = 0
        self._progress.set()
        if self._sender is not None and self._sender is not asyncio.current_task():
            self._sender.cancel()

    def _start(self) -> None:
        self._sender = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        try:
            while entries := self._take():
                self._hurry.clear()
                await self._send_batch(entries)
                self._answered += len(entries)
                self._progress.set()
                await self._leave_a_gap()
        except ClockfenceError as error:
            self._error = error
            self._attempt.halt(error, final=isinstance(error, LimitExceeded))
            self.close()
        except asyncio.CancelledError:
            self.close()
            raise

    async def _leave_a_gap(self) -> None:
        if not self._hurry.is_set():
            alarm = self._loop.call_later(self._attempt.link.connection.backoff_s(_GAP_S), self._hurry.set)
            await self._hurry.wait()
            alarm.cancel()

    def _take(self) -> list[_Entry]:
        """As many as one request may hold."""
        entries: list[_Entry] = []
        names: set[str] = set()
        size_bytes = parts = 0
        with self._lock:
            while self._unsent and size_bytes < _REQUEST_BYTES and parts < values.MAX_EMIT_PARTS:
                if len(names) == values.MAX_EMIT_MARKS:
                    break
                entry = self._unsent.popleft()
                if _begins_a_part(entry, entries[-1] if entries else None):
                    parts += 1
                    size_bytes += _PART_BYTES
                entries.append(entry)
                names.add(entry.mark)
                size_bytes += entry.size_bytes
                self._unsent_bytes -= entry.size_bytes
            self._is_sending = bool(entries)
        return entries

    async def _send_batch(self, entries: list[_Entry]) -> None:
        self._sequence += 1
        emit = work.Emit(sequence=self._sequence)
        for entry, before in zip(entries, [None, *entries], strict=False):
            if _begins_a_part(entry, before):
                emit.parts.add(call=entry.call)
            if entry.value_json is None:
                emit.parts[-1].has_failed = True
            else:
                emit.parts[-1].values_json.append(entry.value_json)
        for name, emitted in {entry.mark: entry.emitted for entry in entries if entry.mark}.items():
            emit.marks.add(name=name, emitted=types.Emitted.FromString(emitted))
        # A replay that completed calls in another order could emit these items after another call, and so again.
        position = max(entry.position for entry in entries) if self._attempt.halted is None else 0
        await self._send(work.Request(emit=emit), position and position + 1)


def _begins_a_part(entry: _Entry, before: _Entry | None) -> bool:
    return before is None or before.call != entry.call or before.value_json is None


class Room(Coroutine[Any, Any, None]):
    """What `run.emit` returns. Awaiting it waits while too much is unsent, and a plain function may simply drop it."""

    def __init__(self, emitter: Emitter) -> None:
        self._waiting = self._wait(emitter)

    def _wait(self, emitter: Emitter) -> Generator[Any, None, None]:
        if emitter.is_crowded:
            yield from emitter.flush().__await__()

    def __await__(self) -> Generator[Any, None, None]:
        return self._waiting

    def send(self, value: None) -> Any:
        return self._waiting.send(value)

    def throw(self, *thrown: Any) -> Any:
        return self._waiting.throw(*thrown)

    def close(self) -> None:
        self._waiting.close()
