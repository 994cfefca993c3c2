"""Keeps a forked child away from its parent's connections, leases and signals."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator

from worker_sdk import _green

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}

generation = 0
"""How many forks lie between this process and the one that imported the SDK.

An object notes it when it is made. If it differs later, the object is a copy that belongs to a parent process.
"""

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
_worker_loops: list[asyncio.AbstractEventLoop] = []
_signal_masks: dict[int, set[int | signal.Signals]] = {}  # By thread, while that thread is forking.


def new_socket(family: int) -> socket.socket:
    """A TCP socket that no forked child can use or keep open."""
    made: socket.socket = _green.original("socket", "socket")(family, socket.SOCK_STREAM)
    _sockets.add(made)
    return made


@contextlib.contextmanager
def hosting_a_worker() -> Iterator[None]:
    """Inside this block, a child does not inherit the handling of signals, or go on with the running loop."""
    loop = asyncio.get_running_loop()
    _worker_loops.append(loop)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            _worker_loops.remove(loop)


def exit_if_forked(since: int, error: BaseException | None = None) -> None:
    """Call this when a user's function has ended. If that function forked, only the parent may report the outcome."""
    if generation == since:
        return
    try:
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = error.code or 0
        elif error is not None:
            traceback.print_exception(error)
            status = 1
        else:
            status = 0
        with contextlib.suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)
    finally:
        os._exit(1)


def exit_for_awaiting() -> None:
    """End a child that has yielded to its copy of the worker's event loop."""
    advice = "a child of os.fork cannot await on the worker's event loop. Use a process pool"
    exit_if_forked(generation - 1, RuntimeError(advice))


def _before_fork() -> None:
    """A signal that reached the child before it had reset its handlers would be passed on to the parent's loop."""
    if _worker_loops:
        _signal_masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)


def _unblock_signals() -> None:
    if (mask := _signal_masks.pop(threading.get_ident(), None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork_in_child() -> None:
    global generation
    generation += 1
    _disconnect()
    if _worker_loops:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
    while _worker_loops:
        # A handler's tasks are watched by `Contained`. This is for any other code on the loop that has forked.
        with contextlib.suppress(RuntimeError, AttributeError):
            loop = _worker_loops.pop()
            loop.call_soon(exit_for_awaiting)
            loop._ready.rotate()  # type: ignore[attr-defined]  # It must come before the callbacks that are due.
    _unblock_signals()


def _disconnect() -> None:
    """A child that kept a socket would hide its parent's death from the authority.

    Each descriptor stays open, on the null device, because its owner may still close it.
    """
    descriptors = [descriptor for one in _sockets if (descriptor := one.fileno()) >= 0]
    _sockets.clear()
    if descriptors:
        with open(os.devnull, "r+b") as null:
            for descriptor in descriptors:
                os.dup2(null.fileno(), descriptor, inheritable=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_unblock_signals, after_in_child=_after_fork_in_child)
