"""What a program holds when it embeds an authority."""

import asyncio
from collections.abc import Callable
from types import TracebackType
from typing import Self

from authority.embedding.keywords import read_keywords
from authority.embedding.thread import AuthorityThread
from worker_sdk import _green
from worker_sdk.errors import InvalidRequest
from worker_sdk.values import Duration, duration_us


class Authority:
    """An authority inside this process, for as long as a `with` or `async with` block lasts.

        with Authority(store="sqlite:app.db", clock="host") as authority:
            client = SyncClient(authority.address)

    The keywords are the settings of `clockfence serve`, such as `skew_budget="250ms"`. By default it listens on a free
    loopback port, and has no HTTP port. Entering returns once a leader is known, or raises after `start_timeout`.

    If the authority later cannot go on, it stops and calls `on_failure` with the error, on its own thread. Leaving
    the block raises that error. The body of an `async with` is cancelled first, as in a task group.
    """

    def __init__(
        self,
        *,
        start_timeout: Duration = 30,
        on_failure: Callable[[BaseException], object] | None = None,
        **settings: object,
    ) -> None:
        if on_failure is not None and (not callable(on_failure) or asyncio.iscoroutinefunction(on_failure)):
            raise InvalidRequest(f"on_failure must be a plain function that takes the error, not {on_failure!r}")
        self._settings = read_keywords(settings)
        self._timeout_s = duration_us(start_timeout, "start_timeout") / 1e6
        self._on_failure = on_failure
        self._thread: AuthorityThread | None = None
        self._body: asyncio.Task[object] | None = None  # The task that is inside `async with`.
        self._has_cancelled_body = False

    @property
    def address(self) -> str:
        """For a `Client`, a `SyncClient` or a `Worker`. If another process leads, they are sent on to it."""
        if self._thread is None or not self._thread.address:
            raise InvalidRequest("this Authority is not running, so it has no address. Enter it with `with`")
        return self._thread.address

    def start(self) -> None:
        """Enter without a block, as from a framework's start-up hook."""
        thread = self._launch()
        try:
            thread.started.result()
        except BaseException:
            self.stop()
            raise
        if not thread.address:
            self.stop()

    def stop(self) -> None:
        """Hand over the lead, and release everything. Raises the error that had stopped the authority, if one had."""
        thread, self._thread = self._thread, None
        if thread is None or thread.is_inherited:
            return
        thread.ask_to_stop()
        thread.join()
        if thread.failure is not None:
            raise thread.failure

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        thread = self._launch()
        try:
            await asyncio.wrap_future(thread.started)
        except BaseException:
            await self._stop_without_blocking()
            raise
        if not thread.address:
            await self._stop_without_blocking()
        self._body = asyncio.current_task()
        self._has_cancelled_body = False
        asyncio.wrap_future(thread.ended).add_done_callback(lambda _: self._cancel_body(thread))
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        body, self._body = self._body, None
        if body is not None and self._has_cancelled_body:
            body.uncancel()
        await self._stop_without_blocking()

    def _launch(self) -> AuthorityThread:
        if self._thread is not None and not self._thread.is_inherited:
            raise InvalidRequest("this Authority is already running")
        _green.refuse_eventlet()
        if _green.is_patched():
            raise InvalidRequest("an Authority cannot run in a process that gevent has patched. Run `clockfence serve`")
        thread = AuthorityThread(self._settings, self._timeout_s)
        thread.ended.add_done_callback(lambda _: self._report_failure(thread))
        thread.start()
        self._thread = thread
        return thread

    async def _stop_without_blocking(self) -> None:
        if self._thread is not None and not self._thread.is_inherited:
            self._thread.ask_to_stop()
            try:
                await asyncio.wrap_future(self._thread.ended)
            finally:
                self.stop()

    def _report_failure(self, thread: AuthorityThread) -> None:
        """A failure to start is raised on entering instead."""
        if self._on_failure is not None and thread.address and thread.failure is not None:
            self._on_failure(thread.failure)

    def _cancel_body(self, thread: AuthorityThread) -> None:
        if self._body is not None and thread is self._thread and thread.failure is not None:
            self._has_cancelled_body = self._body.cancel()
