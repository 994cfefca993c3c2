"""The commands that this package adds to `clockfence`."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Annotated, Any, TypeVar

from typer import Exit, Option

T = TypeVar("T")


def demo(store: Annotated[str | None, Option(metavar="URL", help="Default: a temporary SQLite file.")] = None) -> None:
    """Watch the main job end to end, with real processes on loopback."""
    from chaos.demo import play  # Every command loads this module, so it imports little.

    if not _run(play(store)):
        raise Exit(1)


def _run(main: Coroutine[Any, Any, T]) -> T:
    """SIGTERM cleans up as Ctrl-C does."""
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    return asyncio.run(main)
