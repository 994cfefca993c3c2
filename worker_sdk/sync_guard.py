"""`Guard`, for code without an event loop."""

import asyncio
import threading
from types import FrameType
from typing import Any

from worker_sdk import _fork
from worker_sdk._guard.block import Entrance
from worker_sdk._per_loop import spawn
from worker_sdk._threads import block_on
from worker_sdk.context import Scope, scope
from worker_sdk.errors import InDoubt
from worker_sdk.guard import Guard
from worker_sdk.options import GuardOptions
from worker_sdk.sync_client import SyncClient
from worker_sdk.sync_run import SyncRun


class SyncGuard:
    """From `SyncClient.guard`. A thread cannot be interrupted: a lost lease raises at its next call, or at its end.

    A task on the client's loop stands inside the guard for as long as the caller's thread does.
    """

    def __init__(self, client: SyncClient, name: str, options: GuardOptions, caller: FrameType) -> None:
        self._client = client
        self._entrance = Guard(client._inner, name, options, caller)._entrance

    def __enter__(self) -> SyncRun:
        stand_in = _StandIn(self._entrance, threading.get_ident())
        self._stand_in = stand_in
        self._loop = self._client._loop
        self._generation = _fork.generation
        try:
            run = block_on(self._loop, stand_in.enter())
        except BaseException as error:
            self._loop.call_soon_threadsafe(stand_in.abandon, error)
            raise
        self._outer_scope = scope.get()
        scope.set(Scope(run, run._branches))
        return run

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        scope.set(self._outer_scope)
        if self._generation == _fork.generation:  # A forked child must not end its parent's run.
            block_on(self._loop, self._stand_in.leave(error))
        if isinstance(error, InDoubt) and isinstance(error.__cause__, KeyboardInterrupt | SystemExit):
            raise error.__cause__  # The process was told to stop during an effect, and that must still happen.


class _StandIn:
    """Its methods run on the client's loop."""

    def __init__(self, entrance: Entrance, thread: int) -> None:
        self._entrance = entrance
        self._request = entrance.take()
        self._thread = thread
        self._task: asyncio.Task[None] | None = None
        self._block_error: BaseException | None = None
        self._block_ended = asyncio.Event()

    async def enter(self) -> SyncRun:
        entered: asyncio.Future[SyncRun] = asyncio.get_running_loop().create_future()
        self._task = task = spawn(self._stand_inside(entered))
        either: list[asyncio.Future[Any]] = [entered, task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not entered.done():
            task.result()
        return entered.result()

    def abandon(self, error: BaseException) -> None:
        """The caller has stopped waiting to enter."""
        self._block_error = error
        self._block_ended.set()
        if self._task is not None and not self._task.done():
            self._task.cancel()

    async def leave(self, error: BaseException | None) -> None:
        assert self._task is not None
        self._block_error = error
        self._block_ended.set()
        try:
            await asyncio.shield(self._task)
        except Exception:
            if error is None or isinstance(error, asyncio.CancelledError):
                raise

    async def _stand_inside(self, entered: asyncio.Future[SyncRun]) -> None:
        block = await self._entrance.enter(self._request)
        blocking = block.branches.run = SyncRun(block.run, block.branches)
        blocking._threads.own = self._thread
        entered.set_result(blocking)
        try:
            await self._block_ended.wait()
        except asyncio.CancelledError as cancellation:
            await block.leave(cancellation)
            raise
        await block.leave(self._block_error)
