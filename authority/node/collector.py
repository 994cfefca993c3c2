"""Keeps Python's garbage collector from stalling the event loop.

A full collection looks at every object, which takes a second with half a million runs in memory. So while
there are many, what survives a moment is frozen out of the collector's sight. Counting references still
frees it; only a cycle among frozen objects must wait, until the work has drained.
"""

import gc
from collections.abc import Callable

from authority.node import periodic

_MANY = 10_000
_BUSY_S, _CALM_S = 0.1, 1.0


async def pace(in_memory: Callable[[], int]) -> None:
    gc.collect()
    gc.freeze()  # The modules.
    gc.set_threshold(20_000, 5, 5)
    was_many = False
    while True:
        if (count := in_memory()) > _MANY:
            was_many = True
            gc.collect()
            gc.freeze()
        elif was_many and count < _MANY * 0.75:
            was_many = False
            gc.unfreeze()
        await periodic.rest(_BUSY_S if was_many else _CALM_S)
