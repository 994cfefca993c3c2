"""The Dispatch service: one worker's stream, carried to the leader and back."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import structlog

from authority.api import staging
from authority.core import limits, requests, workers
from authority.core.model import Session
from authority.node.leader import Leader
from worker_sdk import codes
from worker_sdk.errors import ClockfenceError, InvalidRequest, NotFound, Unavailable
from worker_sdk.wire import worker_pb2 as work

log = structlog.get_logger()

Send = Callable[[work.AuthorityFrame], Awaitable[None]]

_UNSENT_BYTES = 64 * 1024 * 1024
_UNDECIDED = 4096
_PER_FRAME = 100_000


class Outbox:
    """Frames that are committed and not yet sent. A worker that stops reading is cut off."""

    def __init__(self) -> None:
        self.closed: asyncio.Future[ClockfenceError] = asyncio.get_running_loop().create_future()
        self._frames: asyncio.Queue[tuple[work.AuthorityFrame, int]] = asyncio.Queue()
        self._bytes = 0

    def send(self, frame: work.AuthorityFrame) -> None:
        size = frame.ByteSize() + 1024  # Its cost in memory, however small it is.
        self._bytes += size
        if self._bytes > _UNSENT_BYTES:
            self.close(Unavailable("the worker is not reading its stream"))
        else:
            self._frames.put_nowait((frame, size))

    def close(self, error: ClockfenceError) -> None:
        if not self.closed.done():
            self.closed.set_result(error)

    async def next(self) -> work.AuthorityFrame:
        frame, size = await self._frames.get()
        self._bytes -= size
        return frame


async def serve_worker(leader: Leader, frames: AsyncIterator[work.WorkerFrame], send: Send) -> None:
    """Returns when the worker closes the stream. Raises what it should be told otherwise."""
    first = await anext(frames, None)
    if first is None or not (first.HasField("hello") and first.HasField("heartbeat")):
        raise InvalidRequest("a stream's first frame must hold a hello and a heartbeat")
    arrived = leader.clock.mono()
    session, outbox = workers.session_for(first.hello, arrived), Outbox()
    leader.attach(session, outbox)
    leader.post(partial(workers.connect, session=session, first=first.heartbeat, arrived=arrived), heartbeat=True)
    pumps: list[asyncio.Future[Any]] = [
        asyncio.create_task(_receive(leader, session, first, frames)),
        asyncio.create_task(_transmit(leader, outbox, send)),
    ]
    try:
        done, _ = await asyncio.wait([*pumps, outbox.closed], return_when=asyncio.FIRST_COMPLETED)
        for ended in done:
            if (error := ended.result()) is not None:
                raise error
    finally:
        for pump in pumps:
            pump.cancel()
        del leader.outlets[session]
        leader.post(partial(workers.disconnect, session=session))


async def _receive(
    leader: Leader, session: Session, first: work.WorkerFrame, frames: AsyncIterator[work.WorkerFrame]
) -> None:
    await _post_requests(leader, session, first)
    async for frame in frames:
        if frame.HasField("heartbeat"):
            limits.check_count(len(frame.heartbeat.leases), _PER_FRAME, "leases in one heartbeat")
            beat = partial(workers.heartbeat, session=session, beat=frame.heartbeat, arrived=leader.clock.mono())
            leader.post(beat, heartbeat=True)
        await _post_requests(leader, session, frame)


async def _post_requests(leader: Leader, session: Session, frame: work.WorkerFrame) -> None:
    limits.check_count(len(frame.requests), _PER_FRAME, "requests in one frame")
    for request in frame.requests:
        checked = requests.Checked(request)
        if checked.chunks:
            await staging.stage(leader, checked.chunks)
        leader.post(partial(requests.answer, session=session, checked=checked))
    if len(leader.inbox.workers) + len(leader.inbox.heartbeats) > _UNDECIDED:
        await leader.posted()


async def _transmit(leader: Leader, outbox: Outbox, send: Send) -> None:
    while True:
        frame = await outbox.next()
        items: list[work.Delivery | work.Reply] = [*frame.deliveries, *frame.replies]
        large = [item for item in items if staging.is_staged(item)]
        if not large:
            await send(frame)
            continue
        # Each large value gets a frame of its own, to stay inside the worker's receive limit.
        await send(
            work.AuthorityFrame(
                clock_trusted=frame.clock_trusted,
                renewals=frame.renewals,
                deliveries=[item for item in frame.deliveries if not staging.is_staged(item)],
                replies=[item for item in frame.replies if not staging.is_staged(item)],
                revocations=frame.revocations,
            )
        )
        for item in large:
            await _send_alone(leader, item, frame.clock_trusted, send)


async def _send_alone(leader: Leader, item: work.Delivery | work.Reply, trusted: bool, send: Send) -> None:
    alone = work.AuthorityFrame(clock_trusted=trusted)
    if isinstance(item, work.Delivery):
        alone.deliveries.append(item)
    else:
        alone.replies.append(item)
    try:
        await staging.unstage(leader, [*alone.deliveries, *alone.replies][0])
    except NotFound as error:
        # A delivery that cannot be made lapses, and so comes to an end with its attempts.
        log.error("value_lost", why=str(error))
        del alone.deliveries[:]
        for reply in alone.replies:
            reply.CopyFrom(work.Reply(id=reply.id, error=codes.encode_error(error)))
    await send(alone)
