"""What the command line says beside its output."""

import contextlib
import sys

from authority.ops.text import inert


def tell(message: str) -> None:
    """A standard error that is closed or full must not change the exit status, which scripts act on."""
    if sys.stderr is None:
        return
    try:
        print(f"clockfence: {inert(message)}", file=sys.stderr, flush=True)
    except OSError:
        with contextlib.suppress(OSError):
            sys.stderr.close()  # Otherwise Python would fail again as it flushes at the exit.
