"""Keeps Python's garbage collector from walking the runs in hand again and again.

With a thousand runs in hand, the default threshold makes collections take 40% of a worker's time and free nothing.
The branches of a large gather are like so many runs.
"""

import contextlib
import gc
from collections.abc import Iterator

_FEW_SLOTS = 64  # With no more than this, the process's collector is left as it is.
_OBJECTS_PER_RUN = 100
_HIGHEST_THRESHOLD = 100_000


@contextlib.contextmanager
def room_for(slots: int) -> Iterator[None]:
    """Inside this block, a collection waits until more objects are new than that many runs need."""
    before = gc.get_threshold()
    raised = (min(slots * _OBJECTS_PER_RUN, _HIGHEST_THRESHOLD), *before[1:])
    is_needed = slots > _FEW_SLOTS and 0 < before[0] < raised[0]
    if is_needed:
        gc.set_threshold(*raised)
    try:
        yield
    finally:
        if is_needed and gc.get_threshold() == raised:
            gc.set_threshold(*before)
