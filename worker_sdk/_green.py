"""Real threads, and waiting for them, in a process whose threads gevent may have turned into greenlets.

An event loop cannot live in a greenlet: every other greenlet would see it as their own running loop.
"""

import asyncio
import collections
import contextlib
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from worker_sdk.errors import InvalidRequest


class Mailbox(Protocol):
    """Any thread may put. Only the thread or greenlet that opened it may get."""

    def put(self, item: Any, /) -> None: ...

    def get(self) -> Any: ...


def is_patched(module: str = "threading") -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched(module))


def original(module: str, name: str) -> Any:
    """The standard library's own, whether or not gevent has replaced it."""
    monkey = sys.modules.get("gevent.monkey")
    return getattr(sys.modules[module], name) if monkey is None else monkey.get_original(module, name)


def refuse_eventlet() -> None:
    patcher = sys.modules.get("eventlet.patcher")
    if patcher is not None and patcher.is_monkey_patched("thread"):
        raise InvalidRequest("Clockfence cannot run in a process that eventlet has patched. Use gevent or threads")


def start_thread(fn: Callable[[], object], name: str) -> None:
    """A daemon thread of the operating system."""
    if is_patched():
        original("_thread", "start_new_thread")(fn, ())
    else:
        threading.Thread(target=fn, name=name, daemon=True).start()


def new_event_loop() -> asyncio.AbstractEventLoop:
    """One for a thread from `start_thread`."""
    if is_patched("selectors"):
        return asyncio.SelectorEventLoop(original("selectors", "DefaultSelector")())
    return asyncio.new_event_loop()


def open_mailbox() -> contextlib.AbstractContextManager[Mailbox]:
    """In a greenlet, waiting for an item lets the other greenlets run."""
    gevent = sys.modules.get("gevent")
    # A program may spawn greenlets without patching anything.
    if gevent is not None and (is_patched() or is_patched("socket") or gevent.getcurrent().parent is not None):
        return _open_green_mailbox()
    return contextlib.nullcontext(original(queue.__name__, "SimpleQueue")())


@contextlib.contextmanager
def _open_green_mailbox() -> Iterator[Mailbox]:
    import gevent

    hub_loop = gevent.get_hub().loop
    # Without an active watcher, a hub that has nothing else to do reports that it would block for ever.
    watcher = hub_loop.async_()
    watcher.start(lambda: None)
    try:
        yield _GreenMailbox(hub_loop)
    finally:
        watcher.stop()
        watcher.close()


class _GreenMailbox:
    def __init__(self, hub_loop: Any) -> None:
        import gevent.event

        self._hub_loop = hub_loop
        self._items: collections.deque[Any] = collections.deque()
        self._arrived = gevent.event.Event()

    def put(self, item: Any, /) -> None:
        self._items.append(item)
        self._hub_loop.run_callback_threadsafe(self._arrived.set)

    def get(self) -> Any:
        while not self._items:
            self._arrived.wait()
            self._arrived.clear()
        return self._items.popleft()
