"""The run and the effect that the calling code is working for, for code that is not handed them."""

import logging
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from worker_sdk._effect import Permit
    from worker_sdk._replay.branches import Branches
    from worker_sdk.run import Run
    from worker_sdk.sync_run import SyncRun


class Scope(NamedTuple):
    run: "Run | SyncRun"
    branches: "Branches | None"  # None inside a call's function, whose tasks can make no durable call.
    call: str | None = None
    permit: "Permit | None" = None


scope: ContextVar[Scope | None] = ContextVar("clockfence", default=None)


def current_run() -> "Run | SyncRun | None":
    """What the handler was given, from anywhere in it: its tasks, its steps and its effects. None elsewhere."""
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
