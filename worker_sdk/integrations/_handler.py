"""Whether an agent is working for a handler, and so has to make durable calls."""

from worker_sdk.context import current_permit, scope
from worker_sdk.errors import InvalidRequest
from worker_sdk.run import Run


def is_in_handler() -> bool:
    """False outside a run. Also false inside a step or an effect, whose one record covers all that it does."""
    here = scope.get()
    return here is not None and here.inside is None


def is_in_effect() -> bool:
    """An agent in an effect makes no durable calls, but must not be led to repeat a tool whose answer was lost."""
    return current_permit() is not None


def handler_run() -> Run:
    """The run to make durable calls on. Call it only where `is_in_handler` is true."""
    here = scope.get()
    assert here is not None
    if not isinstance(here.run, Run):
        # A framework's blocking entry point starts a second event loop, whose tasks replay cannot follow.
        raise InvalidRequest("a durable agent needs an `async def` handler or an `async with` guard. Await it there")
    return here.run
