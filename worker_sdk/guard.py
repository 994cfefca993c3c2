"""A guard: a block that claims one named run for itself, and then makes durable calls as a handler does."""

from types import FrameType

from worker_sdk._code import code_at
from worker_sdk._guard.block import Entrance
from worker_sdk._guard.entry import request_for
from worker_sdk.client import Client
from worker_sdk.options import GuardOptions
from worker_sdk.run import Run


class Guard:
    """From `Client.guard`. If its lease is lost, the block is cancelled and `StaleToken` is raised.

    The block is left without an error only if the run is recorded as succeeded.
    """

    def __init__(self, client: Client, name: str, options: GuardOptions, caller: FrameType) -> None:
        request = request_for(name, options)
        code = code_at(caller, options.get("version"), options.get("strict", False))
        self._entrance = Entrance(client, request, code)

    async def __aenter__(self) -> Run:
        self._block = await self._entrance.enter(self._entrance.take())
        return self._block.run

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._block.leave(error)
