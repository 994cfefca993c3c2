"""The `clockfence` command. It exits 0 on success, 1 on a refusal or failure, and 2 on bad usage."""

import gc
import sys
from collections.abc import Callable
from functools import partial

from authority.cli.notices import tell
from authority.cli.wrapping import usage


def main() -> None:
    # Imports make many objects and no garbage, so collecting during them only slows the start.
    gc.disable()
    try:
        command = _load(sys.argv[1:])
        from authority.store.contract import StoreError
        from worker_sdk.errors import ClockfenceError, InvalidRequest
    finally:
        gc.enable()
    try:
        sys.exit(command())
    except (ClockfenceError, StoreError) as error:
        tell(str(error))
        sys.exit(2 if isinstance(error, InvalidRequest) else 1)


def _load(arguments: list[str]) -> Callable[[], int | None]:
    """Imports only what this call needs. All the commands together would take most of a second."""
    name = arguments[0] if arguments else ""
    if name in usage.SUMMARIES:
        parsed = usage.parse(name, arguments[1:])
        from authority.cli.wrapping import commands

        gc.freeze()  # The exit need not look through the modules either.
        return partial(commands.run, name, parsed)
    from authority.cli.app import build_app

    return partial(build_app(name), prog_name="clockfence")
