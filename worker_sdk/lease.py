"""A named lease that waits its turn, renews itself, and interrupts its block when it is lost."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Self

from worker_sdk import _clock, _fork
from worker_sdk._calls import Calls, build
from worker_sdk._clock import Mono
from worker_sdk._replay import frames
from worker_sdk.errors import ClockfenceError, InvalidRequest, StaleToken
from worker_sdk.wire import authority_pb2 as api

_GRACE_S = 2.0  # For an answer, past the wait limit; and for a release, after which it lapses by itself.
_LONGEST_HOLD_S = 30

_entered: ContextVar[tuple["Lease", ...]] = ContextVar("clockfence_leases", default=())
"""The leases of the blocks that this code is in, or that its task was created in."""


class AlreadyHeld(InvalidRequest, TimeoutError):
    """It is a TimeoutError too, since that is what waiting would have ended in."""


class Lease:
    """From `Client.lease`. If it is lost, the block is cancelled and `StaleToken` is raised."""

    def __init__(self, calls: Calls, name: str, ttl_us: int, wait_us: int | None) -> None:
        self.name = name
        self.token = 0
        """Higher than that of every earlier holder. Have the resource check it."""
        self._calls = calls
        self._now = calls.connection.now
        self._wait_us = wait_us
        self._request = build(api.LeaseRequest, name=name, ttl_us=ttl_us)
        self._until = Mono(0)
        self._renewer: asyncio.Task[None] | None = None
        self._cancelled_block = False
        self._cancelling = 0
        self._owner: frames.Task | None = None  # The task that entered its block. None for a blocking one.
        self._generation = _fork.generation

    @property
    def held(self) -> bool:
        """Never in a child that was forked while it was held."""
        return self._now() < self._until and self._generation == _fork.generation

    def check(self) -> None:
        """Raise `StaleToken` unless it is held."""
        if not self.held:
            raise StaleToken(f"the lease {self.name!r} was lost: token {self.token} is stale")

    async def __aenter__(self) -> Self:
        block = asyncio.current_task()
        assert block is not None

        def cancel_block() -> None:
            self._cancelling = block.cancelling()
            self._cancelled_block = block.cancel()

        self._cancelled_block = False
        with self.entered_by(block):
            await self.acquire(on_loss=cancel_block)
        return self

    @contextlib.contextmanager
    def entered_by(self, owner: frames.Task | None) -> Iterator[None]:
        """Around `acquire`. Raises if the lease could only come free after `owner` had got it."""
        outer = [lease for lease in _entered.get() if lease.held]
        for lease in outer:
            if lease._identity == self._identity and _waits_for(lease._owner, owner):
                raise AlreadyHeld(
                    f"the lease {self.name!r} is already held by the code that asks for it, which would wait for "
                    "itself. Pass the outer lease down instead"
                )
        yield
        self._owner = owner
        _entered.set((*outer, self))

    @property
    def _identity(self) -> tuple[str, str, str]:
        return self._calls.connection.address, self._calls.connection.namespace, self.name

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        block = asyncio.current_task()
        assert block is not None
        # If someone else has cancelled the block too, that goes on.
        ours = (
            self._cancelled_block and block.uncancel() <= self._cancelling and isinstance(error, asyncio.CancelledError)
        )
        await self.release(check=error is None or ours)

    async def acquire(self, on_loss: Callable[[], None] = lambda: None) -> None:
        """Raises TimeoutError after the wait limit."""
        self._generation = _fork.generation
        self._request.holder, self._request.token = os.urandom(16).hex(), 0
        try:
            async with asyncio.timeout(None if self._wait_us is None else self._wait_us / 1e6 + _GRACE_S):
                await self._wait_for_turn()
        except BaseException:
            await self.release(check=False)
            raise
        self._renewer = asyncio.create_task(self._renew(on_loss))

    async def release(self, *, check: bool = True) -> None:
        """With `check`, raises `StaleToken` if it had been lost."""
        lost = not self.held
        self._until = Mono(0)
        self._owner = None
        if self._generation == _fork.generation:  # A forked child must not release its parent's lease.
            if self._renewer is not None:
                self._renewer.cancel()
            with contextlib.suppress(ClockfenceError, TimeoutError):
                async with asyncio.timeout(_GRACE_S):
                    await self._calls.release_lease(self._request)
        if check and lost:
            self.check()

    async def _wait_for_turn(self) -> None:
        ttl_us, give_up_at = self._request.ttl_us, self._now() + (self._wait_us or 0) / 1e6
        while True:
            sent_at = self._now()
            if self._wait_us is not None:
                self._request.hold_us = max(0, int((give_up_at - sent_at) * 1e6))
            hold_s = min(ttl_us / 3e6, _LONGEST_HOLD_S)
            granted = await self._calls.call("AcquireLease", self._request, api.LeaseResult, hold_s=hold_s)
            if granted.token:
                self.token = self._request.token = granted.token
                self._until = _clock.deadline(sent_at, ttl_us * _clock.GIVE_UP_AT)
                if self.held:
                    return
            elif self._wait_us is not None and self._now() >= give_up_at:
                raise TimeoutError(f"the lease {self.name!r} was not free within {self._wait_us / 1e6:g} s")

    async def _renew(self, on_loss: Callable[[], None]) -> None:
        ttl_us = self._request.ttl_us
        with contextlib.suppress(StaleToken, TimeoutError):
            while self.held:
                async with asyncio.timeout(self._until - self._now()):
                    await asyncio.sleep(min(ttl_us / 1e6 / _clock.BEATS_PER_TTL, (self._until - self._now()) / 2))
                    sent_at = self._now()
                    try:
                        await self._calls.renew_lease(self._request)
                    except StaleToken:
                        raise
                    except ClockfenceError:
                        continue  # There may be time for another try.
                self._until = _clock.deadline(sent_at, ttl_us * _clock.GIVE_UP_AT)
        self._until = Mono(0)
        on_loss()


def _waits_for(holder: frames.Task | None, asker: frames.Task | None) -> bool:
    """Does the holder's block wait for the asker, which was started inside it?

    Only between two tasks of one loop can that be seen. A thread inherits the block's context through calls that do
    wait for it, such as a step or `asyncio.to_thread`.
    """
    if holder is None or asker is None or holder is asker or holder.get_loop() is not asker.get_loop():
        return True
    awaited = frames.awaited_tasks(holder)
    return isinstance(awaited, list) and any(_waits_for(task, asker) for task in awaited)
