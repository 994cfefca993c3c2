"""What a plain `def` handler is given."""

import asyncio
import inspect
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextvars import Context, ContextVar
from datetime import datetime
from typing import Any, NoReturn, TypeVar, Unpack, overload

from worker_sdk._concurrent import discard
from worker_sdk._effect import Permit
from worker_sdk._facts import Facts
from worker_sdk._replay.branches import Branches
from worker_sdk._replay.threads import Threads
from worker_sdk._threads import BlockedThread, block_on, is_async
from worker_sdk.child import SyncChild
from worker_sdk.context import handled_by_thread, waiting_thread
from worker_sdk.errors import InvalidRequest
from worker_sdk.limits import Rate
from worker_sdk.options import Action, Options, Payload, SpawnOptions, When
from worker_sdk.records import Schedule
from worker_sdk.run import EffectOptions, Run, StepOptions
from worker_sdk.sync_client import SyncClient
from worker_sdk.values import Duration

T = TypeVar("T")

_collected: ContextVar[list[Coroutine[Any, Any, Any]] | None] = ContextVar("clockfence_collected", default=None)
"""While `select` or `gather` calls a lambda, the call that the lambda makes is put here instead of being run."""


class SyncRun(Facts):
    """`Run` as a plain `def` handler gets it: the same methods, without the awaits."""

    def __init__(self, run: Run, branches: Branches) -> None:
        super().__init__(run._delivery)
        self._inner = run
        self._loop = asyncio.get_running_loop()
        self._branches = branches
        self._threads = branches.threads = Threads()
        self.client = SyncClient.around(run.client, self._loop)

    @overload
    def effect(
        self, name: str, fn: Callable[[Permit], object], *, returns: type[T], **options: Unpack[EffectOptions]
    ) -> T: ...
    @overload
    def effect(self, name: str, fn: Callable[[Permit], Awaitable[T]], **options: Unpack[EffectOptions]) -> T: ...
    @overload
    def effect(self, name: str, fn: Callable[[Permit], T], **options: Unpack[EffectOptions]) -> T: ...
    @overload
    def effect(
        self, name: str, fn: Callable[[Permit], object], *, returns: object, **options: Unpack[EffectOptions]
    ) -> Any: ...
    def effect(self, name: str, fn: Callable[[Permit], Any], **options: Any) -> Any:
        _check_thread(name, fn, has_timeout=False)
        return self._block(self._inner.effect(name, fn, **options), lends_thread=True)

    @overload
    def step(self, name: str, fn: Callable[[], object], *, returns: type[T], **options: Unpack[StepOptions]) -> T: ...
    @overload
    def step(self, name: str, fn: Callable[[], Awaitable[T]], **options: Unpack[StepOptions]) -> T: ...
    @overload
    def step(self, name: str, fn: Callable[[], T], **options: Unpack[StepOptions]) -> T: ...
    @overload
    def step(self, name: str, fn: Callable[[], object], *, returns: object, **options: Unpack[StepOptions]) -> Any: ...
    def step(self, name: str, fn: Callable[[], Any], **options: Any) -> Any:
        _check_thread(name, fn, has_timeout=options.get("timeout") is not None)
        return self._block(self._inner.step(name, fn, **options), lends_thread=True)

    @overload
    def wait_for_event(self, name: str, timeout: Duration | None = None, *, returns: type[T]) -> T: ...
    @overload
    def wait_for_event(self, name: str, timeout: Duration | None = None, *, returns: object = None) -> Any: ...
    def wait_for_event(self, name: str, timeout: Duration | None = None, *, returns: object = None) -> Any:
        return self._block(self._inner.wait_for_event(name, timeout, returns=returns))

    def sleep(self, name: str, seconds: Duration) -> None:
        return self._block(self._inner.sleep(name, seconds))

    def sleep_until(self, name: str, instant: datetime) -> None:
        return self._block(self._inner.sleep_until(name, instant))

    def patched(self, name: str) -> bool:
        return self._block(self._inner.patched(name))

    def schedule(
        self, name: str, when: When, action: Action[Payload], payload: Payload | None = None, **options: Unpack[Options]
    ) -> Schedule:
        return self._block(self._inner.schedule(name, when, action, payload, **options))

    def spawn(
        self,
        name: str,
        action: Action[Payload],
        payload: Payload | None = None,
        *,
        detached: bool = False,
        was: str | Sequence[str] = (),
        **options: Unpack[SpawnOptions],
    ) -> SyncChild:
        async def spawn() -> SyncChild:
            child = await self._inner.spawn(name, action, payload, detached=detached, was=was, **options)
            return SyncChild(child, self._block)

        return self._block(spawn())

    def send(self, name: str, run_id: str, topic: str, value: Any = None) -> None:
        return self._block(self._inner.send(name, run_id, topic, value))

    @overload
    def receive(self, topic: str, timeout: Duration | None = None, *, returns: type[T]) -> T: ...
    @overload
    def receive(self, topic: str, timeout: Duration | None = None, *, returns: object = None) -> Any: ...
    def receive(self, topic: str, timeout: Duration | None = None, *, returns: object = None) -> Any:
        return self._block(self._inner.receive(topic, timeout, returns=returns))

    def throttle(self, name: str, *, key: str, limit: Rate) -> None:
        return self._block(self._inner.throttle(name, key=key, limit=limit))

    def continue_as_new(self, payload: Any = None) -> NoReturn:
        self._block(self._inner.continue_as_new(payload))
        raise _not_one_call("select or gather")

    def emit(self, value: Any) -> None:
        emitter = self._inner._emit(value)
        if emitter.is_crowded and asyncio._get_running_loop() is not self._loop:
            # The empty context keeps the wait from counting as a branch of the handler.
            Context().run(block_on, self._loop, emitter.flush())

    def select(self, name: str, /, **calls: Callable[[], object]) -> tuple[str, Any]:
        """Each call is given as a lambda, such as `late=lambda: run.sleep("deadline", 60)`."""
        made = _collect(calls.values(), "select")
        return self._block(self._inner.select(name, **dict(zip(calls, made, strict=True))))

    def gather(self, *calls: Callable[[], object]) -> list[Any]:
        """Each call is given as a lambda, such as `lambda: run.step("quote", get_quote)`."""
        return self._block(self._inner.gather(*_collect(calls, "gather")))

    def _block(self, call: Coroutine[Any, Any, T], *, lends_thread: bool = False) -> T:
        """With `lends_thread`, the call's function runs on this thread, where the handler's connections are."""
        if (collected := _collected.get()) is not None:
            collected.append(call)
            if len(collected) > 1:
                raise _not_one_call("select or gather")
            return call  # type: ignore[return-value]
        thread, handled = threading.get_ident(), sys.exception()
        blocked = BlockedThread()

        async def serve() -> T:
            task = asyncio.current_task()
            assert task is not None
            self._branches.add(task, None)
            self._threads.enter(thread, task)
            handled_by_thread.set(handled)
            waiting_thread.set(blocked if lends_thread else None)
            return await call

        try:
            self._inner._attempt.check_own_process()
            return blocked.wait_for(self._loop, serve())
        finally:
            if inspect.getcoroutinestate(call) == inspect.CORO_CREATED:
                call.close()
            self._threads.leave(thread)


def _check_thread(name: str, fn: object, has_timeout: bool) -> None:
    """On another thread Django would open a second connection, and commit behind the handler's transaction."""
    if (has_timeout or _collected.get() is not None) and not is_async(fn) and _is_in_django_transaction():
        raise InvalidRequest(
            f"{name!r} would run on another thread, outside the transaction.atomic() block around it. "
            "Move the block into its function, or call it without timeout=, select and gather"
        )


def _is_in_django_transaction() -> bool:
    connections = getattr(sys.modules.get("django.db"), "connections", None)
    if connections is None or not sys.modules["django.conf"].settings.configured:
        return False
    return any(connection.in_atomic_block for connection in connections.all(initialized_only=True))


def _collect(functions: Iterable[Callable[[], object]], what: str) -> list[Coroutine[Any, Any, Any]]:
    made: list[Coroutine[Any, Any, Any]] = []
    try:
        for function in functions:
            collected: list[Coroutine[Any, Any, Any]] = []
            entered = _collected.set(collected)
            try:
                returned = function() if callable(function) else None
            finally:
                _collected.reset(entered)
                made += collected
            if not collected or returned is not collected[0]:
                raise _not_one_call(what)
    except BaseException:
        discard(made)
        raise
    return made


def _not_one_call(what: str) -> InvalidRequest:
    return InvalidRequest(
        f"in a plain handler, {what} takes lambdas that each return one durable call, as in lambda: run.sleep(...)"
    )
