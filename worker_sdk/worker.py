"""Runs handlers for the work that the authority pushes."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

from worker_sdk import _collector, _fork, _green, _handler, _thread_pool, limits
from worker_sdk._calls import build
from worker_sdk._connection import Connection
from worker_sdk._executor import Executor
from worker_sdk._tls import TlsOption
from worker_sdk._watchdog import Watchdog
from worker_sdk.client import Client
from worker_sdk.errors import InvalidRequest
from worker_sdk.options import Retry, retry_message
from worker_sdk.values import Duration, duration_us
from worker_sdk.wire import worker_pb2 as work

log = logging.getLogger("clockfence.worker")
Function = TypeVar("Function", bound=Callable[..., Any])


class Worker:
    """`concurrency` is how many runs it takes at once. If it dies, they are handed on after `lease_ttl`.

    The other arguments are those of `Client`.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        concurrency: int = 32,
        lease_ttl: Duration = 15,
        drain_timeout: Duration = 25,
        name: str | None = None,
        namespace: str | None = None,
        token: str | None = None,
        tls: TlsOption = None,
    ) -> None:
        self.concurrency = limits.count(concurrency, "concurrency")
        self.name = name
        self.connection = Connection(address, namespace, token, tls)
        self.handlers: dict[str, Callable[..., Any]] = {}
        self.lease_ttl = duration_us(lease_ttl, "lease_ttl") / 1e6
        self._drain_s = duration_us(drain_timeout, "drain_timeout") / 1e6
        self._registered: dict[str, _handler.Handler] = {}
        self._declared: list[work.Handler] = []
        self._running: tuple[Executor, asyncio.Task[None]] | None = None

    def handler(
        self,
        action: str,
        *,
        retry: Retry | None = None,
        concurrency: limits.Concurrency | None = None,
        rate_limit: limits.RateLimit | None = None,
        on_failure: str | Callable[..., Any] | None = None,
        version: str | None = None,
        strict: bool = False,
    ) -> Callable[[Function], Function]:
        """Register a function for an action. A plain `def` runs on a thread.

        `retry` is for schedules that set none. `concurrency` and `rate_limit` (starts per second, or a
        pair of starts and a period) hold across all workers. With `Per`, each tenant has that limit to itself.

        `on_failure` is the action to enqueue when a run fails or expires.

        A run is held if its handler's `version` has changed, and it asks for a new effect without having
        replayed one that was performed. The default is a digest of the function's module. With `strict`,
        the run is held even if the version is the same.
        """
        if not isinstance(action, str):
            raise InvalidRequest('name the action, as in @worker.handler("send_digest")')
        if action in self.handlers:
            raise InvalidRequest(f"the action {action!r} already has a handler")
        if self._running:
            raise InvalidRequest("handlers must be registered before the worker starts")
        follow_up = _handler.action_of(on_failure) if callable(on_failure) else on_failure
        if follow_up in (action, ""):
            raise InvalidRequest(f"on_failure must name another action than {action!r}")
        declared = build(work.Handler, action=action, retry=retry_message(retry), on_failure=follow_up)
        limits.declare(declared, concurrency, rate_limit)

        def register(fn: Function) -> Function:
            self._registered[action] = _handler.Handler(fn, version, strict)
            _handler.register(action, fn)
            self.handlers[action] = fn
            self._declared.append(declared)
            return fn

        return register

    @property
    def healthy(self) -> bool:
        """It is connected to a leader, is not draining, and has a slot that no hung thread has taken.

        An uncertain clock does not change this.
        """
        if self._running is None:
            return False
        executor = self._running[0]
        return executor.link.connected and not executor.draining and not executor.is_stuck

    @property
    def hung_threads(self) -> int:
        """How many threads go on with a handler or a step that timed out, or was stopped, over a second ago."""
        return 0 if self._running is None else self._running[0].jobs.count_hung_threads()

    def hello(self) -> work.Hello:
        name = self.name or f"{socket.gethostname()[:100]}:{os.getpid()}"
        return build(
            work.Hello, name=name, lease_ttl_us=duration_us(self.lease_ttl, "lease_ttl"), handlers=self._declared
        )

    def _executor(self, connection: Connection, hello: work.Hello) -> Executor:
        handlers = {}
        for action, fn in self.handlers.items():
            registered = self._registered.get(action) or _handler.Handler(fn)
            # A function that was put into `handlers` afterwards wraps the registered one, and keeps its version.
            is_same = fn is registered.fn
            handlers[action] = registered if is_same else _handler.Handler(fn, registered.version, registered.strict)
        return Executor(Client(connection), hello, handlers, self.concurrency)

    async def run(self) -> None:
        """Work until SIGTERM or SIGINT, and then drain. A second signal cuts the drain short."""
        await self._run(Shutdown())

    async def _run(self, shutdown: "Shutdown") -> None:
        with _on_signals(shutdown.signalled):
            await self.__aenter__()
            assert self._running is not None
            try:
                await _first(shutdown.drain.wait(), asyncio.shield(self._running[1]))
            finally:
                await self._stop(cut_short=shutdown.cut_short.wait)

    async def __aenter__(self) -> Self:
        """Work in the background, and leave signals alone. It connects by itself, however long that takes."""
        if self._running:
            raise InvalidRequest("the worker is already running")
        if not self.handlers:
            raise InvalidRequest("the worker has no handlers")
        if _green.is_patched():
            raise InvalidRequest(
                "a Worker cannot run in a process that gevent has patched, where one handler would block the rest. "
                "Run it in a process of its own, with `clockfence worker`"
            )
        executor = self._executor(self.connection, self.hello())
        self._running = executor, asyncio.create_task(self._serve(executor))
        self._running[1].add_done_callback(_log_failure)
        return self

    async def _serve(self, executor: Executor) -> None:
        _thread_pool.install()
        with _collector.room_for(self.concurrency), _fork.hosting_a_worker(), self._watching(executor):
            await executor.run()

    def _watching(self, executor: Executor) -> contextlib.AbstractContextManager[None]:
        return Watchdog(executor, self.lease_ttl).watching()

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stop(cut_short=asyncio.Event().wait)

    async def _stop(self, cut_short: Callable[[], Any]) -> None:
        assert self._running is not None
        executor, serving = self._running
        try:
            if not serving.done():
                log.info("draining %d runs", len(executor.attempts))
                await _first(executor.drain(self._drain_s), cut_short())
                await executor.hand_back()
        finally:
            executor.abandon()
            serving.cancel()
            await asyncio.wait([serving])
            await self.connection.close()
            self._running = None
        if not serving.cancelled():
            serving.result()


class Shutdown:
    """What a running worker has been asked to do."""

    def __init__(self) -> None:
        self.drain = asyncio.Event()
        self.cut_short = asyncio.Event()
        self._was_signalled = False

    def signalled(self) -> None:
        self.drain.set()
        if self._was_signalled:
            self.cut_short.set()
        self._was_signalled = True


async def _first(*awaitables: Any) -> None:
    """Wait for whichever ends first, however it ends, and cancel the rest."""
    futures = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for future in futures:
            if not future.cancel() and not future.cancelled():
                future.exception()


@contextlib.contextmanager
def _on_signals(callback: Callable[[], None]) -> Iterator[None]:
    loop, handled = asyncio.get_running_loop(), []
    # Only the main thread, and only on Unix, may handle signals.
    with contextlib.suppress(RuntimeError, ValueError):
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, callback)
            handled.append(number)
    try:
        yield
    finally:
        for number in handled:
            loop.remove_signal_handler(number)


def _log_failure(serving: asyncio.Task[None]) -> None:
    if not serving.cancelled():
        log.error("the worker has stopped: %s", serving.exception())
