"""The run and the effect that the calling code is working for, for code that is not handed them."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from worker_sdk._effect import Permit
    from worker_sdk._replay.branches import Branches
    from worker_sdk._threads import BlockedThread
    from worker_sdk.run import Run
    from worker_sdk.sync_run import SyncRun


class Try:
    """One call of a step's or an effect's function."""

    __slots__ = ("call", "is_over", "on_failure")

    def __init__(self, call: str) -> None:
        self.call = call
        self.is_over = False
        self.on_failure: Callable[[Try], None] | None = None  # Set once the function has emitted something.


class Scope(NamedTuple):
    run: "Run | SyncRun"
    branches: "Branches | None"  # None inside a call's function, whose tasks can make no durable call.
    inside: Try | None = None
    permit: "Permit | None" = None


scope: ContextVar[Scope | None] = ContextVar("clockfence", default=None)


handled_by_thread: ContextVar[BaseException | None] = ContextVar("clockfence_handled", default=None)
"""The exception that a plain handler's thread was handling when it made the call that this task serves."""

waiting_thread: "ContextVar[BlockedThread | None]" = ContextVar("clockfence_waiting_thread", default=None)
"""The plain handler's thread that made the call which this task serves, if the call's function is to run there."""


class Inside:
    """Around a call's function. It is no `contextmanager`, which would fail on an error that is a frozen dataclass."""

    def __init__(self, run: "Run | SyncRun", call: str) -> None:
        self._try = Try(call)
        self._scope = Scope(run, None, self._try)

    def __enter__(self) -> None:
        self._entered = scope.set(self._scope)

    def __exit__(self, kind: object, *details: object) -> None:
        scope.reset(self._entered)
        self._try.is_over = True
        if kind is not None and self._try.on_failure is not None:
            self._try.on_failure(self._try)


def has_emitted() -> bool:
    """Has the function of the call in hand added to the run's stream?"""
    here = scope.get()
    return here is not None and here.inside is not None and here.inside.on_failure is not None


def current_run() -> "Run | SyncRun | None":
    """What the handler was given, in its tasks, steps and effects. None elsewhere, as in a thread that it starts."""
    here = scope.get()
    return None if here is None else here.run


def current_permit() -> "Permit | None":
    """The permit, inside an effect's function or its `reconcile`. None elsewhere."""
    here = scope.get()
    return None if here is None else here.permit


class RunIdFilter(logging.Filter):
    """Add it to a log handler, and a format can use `%(run_id)s`. Outside a run, that is "-"."""

    def filter(self, record: logging.LogRecord) -> bool:
        if not hasattr(record, "run_id"):
            run = current_run()
            record.run_id = "-" if run is None else run.id
        return True
