"""The Dispatch service: one worker's stream, carried to the leader and back."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from authority.api import large_values
from authority.core import commands
from authority.core.dispatch import workers
from authority.core.model import limits
from authority.core.model.worker import Session
from authority.core.runs import requests
from authority.log import log
from authority.node.leader import Leader
from worker_sdk import codes
from worker_sdk.errors import ClockfenceError, InvalidRequest, NotFound, Unavailable
from worker_sdk.wire import worker_pb2 as work

Send = Callable[[work.AuthorityFrame], Awaitable[None]]

_UNSENT_BYTES = 64 * 1024 * 1024
_UNDECIDED = 20_000
_UNDECIDED_BYTES = 16 * 1024 * 1024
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
    leader.post_heartbeat(commands.ConnectWorker(session, first, arrived))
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
        leader.post([commands.DisconnectWorker(session)])


async def _receive(
    leader: Leader, session: Session, frame: work.WorkerFrame | None, frames: AsyncIterator[work.WorkerFrame]
) -> None:
    """Never waits for a commit unless it must, since the next frame may hold a heartbeat."""
    undecided_bytes = 0
    while frame is not None:
        limits.check_count(len(frame.requests) + len(frame.heartbeat.leases), _PER_FRAME, "items in one frame")
        undecided_bytes = frame.ByteSize() + (undecided_bytes if leader.inbox.workers else 0)
        if frame.HasField("heartbeat") and not frame.HasField("hello"):
            beat = commands.Heartbeat(session, frame.heartbeat, leader.clock.mono())
            leader.post_heartbeat(beat, may_wait_us=session.ttl_us // 50)
        if frame.requests:
            leader.post([commands.AnswerWorker(session, requests.check(request)) for request in frame.requests])
        if undecided_bytes > _UNDECIDED_BYTES or len(leader.inbox.workers) + len(leader.inbox.heartbeats) > _UNDECIDED:
            await leader.posted()
            undecided_bytes = 0
        frame = await anext(frames, None)


async def _transmit(leader: Leader, outbox: Outbox, send: Send) -> None:
    while True:
        frame = await outbox.next()
        if large_values.are_small([frame]) or not (frame.deliveries or frame.replies):
            await send(frame)
            continue
        items: list[work.Delivery | work.Reply] = [*frame.deliveries, *frame.replies]
        # With its large values put back, it may take several frames.
        part = work.AuthorityFrame(renewals=frame.renewals, revocations=frame.revocations, wakes=frame.wakes)
        while items:
            count = large_values.fitting(items)
            for item in await _filled_in(leader, items[:count]):
                (part.deliveries if isinstance(item, work.Delivery) else part.replies).add().CopyFrom(item)  # type: ignore[arg-type]
            part.clock_trusted = frame.clock_trusted
            await send(part)
            part, items = work.AuthorityFrame(), items[count:]


async def _filled_in(leader: Leader, items: list[work.Delivery | work.Reply]) -> list[work.Delivery | work.Reply]:
    try:
        await large_values.fill_in(leader, *items)
    except NotFound as error:
        if len(items) > 1:
            return [whole for item in items for whole in await _filled_in(leader, [item])]
        # A delivery that cannot be made lapses, and so comes to an end with its attempts.
        log.error("value_lost", why=str(error))
        return [
            work.Reply(id=item.id, error=codes.encode_error(error)) for item in items if isinstance(item, work.Reply)
        ]
    return items
