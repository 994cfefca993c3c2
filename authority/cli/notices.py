"""What the command line says beside its output."""

import sys

from authority.ops.text import inert


def tell(message: str) -> None:
    print(f"clockfence: {inert(message)}", file=sys.stderr)
