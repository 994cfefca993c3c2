"""A worker's stream to the leader: heartbeats, requests and their replies, across reconnections."""

import asyncio
import logging
import os
from dataclasses import dataclass
from typing import Protocol

from worker_sdk import _clock
from worker_sdk._clock import Mono
from worker_sdk._connection import Connection, Stream
from worker_sdk.errors import ClockfenceError, Unavailable
from worker_sdk.wire import worker_pb2 as work

log = logging.getLogger("clockfence.worker")

_FRAME_BYTES = 1_500_000
_SILENCE_S = 5.0  # A leader that has not answered a heartbeat in this long is stuck.
_LONGEST_BEAT_S = 3.0
_SLICE = 128  # A large frame's deliveries and replies are handled this many at a time.
# This many turns of the event loop let a quick handler reach its next request, and let that be sent.
_TURNS_PER_SLICE = 6


class Listener(Protocol):
    def heartbeat(self) -> work.Heartbeat:
        """The slots and the leases to list."""

    def renewed(self, listed: list[work.Lease], renewal: work.Renewal, sent_at: Mono) -> None: ...

    def delivered(self, delivery: work.Delivery, sent_at: Mono | None) -> None: ...

    def revoked(self, revocation: work.Revocation) -> None: ...

    def trust_returned(self) -> None: ...

    def woken(self, lease: work.Lease) -> None: ...

    def reconnected(self) -> None: ...


@dataclass(slots=True)
class _Asked:
    request: work.Request
    future: asyncio.Future[tuple[work.Reply, Mono]]
    sent_at: Mono = _clock.NEVER


class Link:
    def __init__(self, connection: Connection, hello: work.Hello, listener: Listener) -> None:
        self.connection = connection
        self.connected = False
        self.clock_trusted = False
        self._hello = hello
        self._hello.secret = os.urandom(16).hex()
        self._listener = listener
        self._beat_s = min(_LONGEST_BEAT_S, hello.lease_ttl_us / 1e6 / _clock.BEATS_PER_TTL)
        self._asked: dict[int, _Asked] = {}
        self._unsent: dict[int, _Asked] = {}
        self._beats: dict[int, tuple[Mono, list[work.Lease]]] = {}  # From the last one answered.
        self._sequence = self._answered = self._request_id = 0
        self._beat_due = self._closed = False
        self._woken = asyncio.Event()

    async def ask(self, request: work.Request) -> tuple[work.Reply, Mono]:
        """Send it until it is answered. Returns the reply, and when the request was last sent."""
        if self._closed:
            raise asyncio.CancelledError("the worker has stopped")
        request.id = self._request_id = self._request_id + 1
        asked = _Asked(request, asyncio.get_running_loop().create_future())
        self._asked[request.id] = self._unsent[request.id] = asked
        self._woken.set()
        try:
            return await asked.future
        finally:
            del self._asked[request.id]
            self._unsent.pop(request.id, None)

    def close(self) -> None:
        """Nothing that is asked will be answered any more."""
        self._closed = True
        for asked in self._asked.values():
            asked.future.cancel()

    @property
    def is_caught_up(self) -> bool:
        """Everything that it has to say has been answered."""
        return self.connected and not (self._asked or self._beat_due) and self._answered == self._sequence

    def beat(self) -> None:
        """Send a heartbeat now."""
        self._beat_due = True
        self._woken.set()

    async def run(self) -> None:
        """Raises only what no reconnection could mend."""
        failures = 0
        while True:
            try:
                await self._converse(self.connection.stream())
            except ClockfenceError as error:
                if not isinstance(error, Unavailable):
                    raise
                failures = 1 if self.connected else failures + 1
                if self.connected or failures == 10:
                    log.warning("no leader at %s (%s); still trying", self.connection.address, error)
            finally:
                self.connected = False
            await self.connection.back_off(failures)

    async def _converse(self, stream: Stream) -> None:
        self._unsent = dict(self._asked)
        self._beats.clear()
        self._answered = self._sequence
        pumps = [asyncio.create_task(pump) for pump in (self._read(stream), self._write(stream), self._pulse())]
        try:
            done, _ = await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            errors = [pump.exception() for pump in pumps if pump in done and not pump.cancelled()]
            raise next(filter(None, errors), Unavailable("the stream was cancelled"))
        finally:
            for pump in pumps:
                pump.cancel()
            stream.close()

    async def _pulse(self) -> None:
        silent_s, heard = 0.0, self._answered
        # Counts its own wake-ups, so that a pause of this process is not blamed on the leader.
        while silent_s < _SILENCE_S + self._beat_s:
            await asyncio.sleep(self._beat_s)
            silent_s, heard = (silent_s + self._beat_s if heard == self._answered else 0), self._answered
            self.beat()
        raise Unavailable("the leader does not answer heartbeats")

    async def _write(self, stream: Stream) -> None:
        frame, self._beat_due = work.WorkerFrame(hello=self._hello), True
        while True:
            self._woken.clear()
            now, size = self.connection.now(), 0
            if self._beat_due:
                self._beat_due, self._sequence = False, self._sequence + 1
                frame.heartbeat.CopyFrom(heartbeat := self._listener.heartbeat())
                frame.heartbeat.sequence = self._sequence
                self._beats[self._sequence] = (now, list(heartbeat.leases))
            for asked in list(self._unsent.values()):
                if size >= _FRAME_BYTES:
                    break
                del self._unsent[asked.request.id]
                asked.sent_at, size = now, size + asked.request.ByteSize()
                frame.requests.append(asked.request)
            if size or frame.HasField("heartbeat"):
                await stream.send(frame)
                frame = work.WorkerFrame()
            else:
                await self._woken.wait()

    async def _read(self, stream: Stream) -> None:
        async for frame in stream:
            if not self.connected:
                self.connected = True
                log.info("connected to %s as %s", self.connection.address, self._hello.name)
                self._listener.reconnected()
            for renewal in frame.renewals:
                self._take_renewal(renewal)
            for count, delivery in enumerate(frame.deliveries, 1):
                self._hello.highest_token = max(self._hello.highest_token, delivery.lease.token)
                beat = self._beats.get(delivery.heartbeat)
                self._listener.delivered(delivery, beat[0] if beat else None)
                if count % _SLICE == 0:
                    await _let_requests_out()
            for revocation in frame.revocations:
                self._listener.revoked(revocation)
            for count, reply in enumerate(frame.replies, 1):
                if (asked := self._asked.get(reply.id)) and not asked.future.done():
                    asked.future.set_result((reply, asked.sent_at))
                if count % _SLICE == 0:
                    await _let_requests_out()
            for lease in frame.wakes:
                self._listener.woken(lease)
            was_trusted, self.clock_trusted = self.clock_trusted, frame.clock_trusted
            if self.clock_trusted and not was_trusted:
                self._listener.trust_returned()

    def _take_renewal(self, renewal: work.Renewal) -> None:
        if renewal.heartbeat > self._answered and (beat := self._beats.get(renewal.heartbeat)):
            self._answered = renewal.heartbeat
            self._beats = {sequence: kept for sequence, kept in self._beats.items() if sequence >= self._answered}
            self._listener.renewed(beat[1], renewal, beat[0])


async def _let_requests_out() -> None:
    """The authority can then work on one slice of a large frame while this worker works on the next."""
    for _ in range(_TURNS_PER_SLICE):
        await asyncio.sleep(0)
