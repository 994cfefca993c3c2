"""Every legal change of a run's state."""

from worker_sdk.enums import RunState

READY, RUNNING, WAITING, IN_DOUBT, SUCCEEDED, FAILED, EXPIRED, CANCELLED, SKIPPED = RunState

MOVES: dict[tuple[RunState, RunState], str] = {
    (READY, RUNNING): "claimed",
    (READY, IN_DOUBT): "ends with a doubt open",
    (READY, FAILED): "last try not performed",
    (READY, EXPIRED): "too late",
    (READY, CANCELLED): "cancelled",
    (READY, SKIPPED): "missed or overlapped",
    (RUNNING, READY): "retry or hand-back",
    (RUNNING, WAITING): "sleep or event",
    (RUNNING, IN_DOUBT): "outcome unknown, or held",
    (RUNNING, SUCCEEDED): "returned",
    (RUNNING, FAILED): "out of attempts",
    (RUNNING, CANCELLED): "cancelled",
    (WAITING, READY): "woken",
    (WAITING, EXPIRED): "too late",
    (WAITING, CANCELLED): "cancelled",
    (IN_DOUBT, READY): "settled, or retried",
    (IN_DOUBT, FAILED): "settled, out of attempts",
    (IN_DOUBT, CANCELLED): "settled, was cancelled",
    (FAILED, READY): "retried",
    (CANCELLED, READY): "retried or revived",
    (EXPIRED, READY): "backfilled",
    (SKIPPED, READY): "backfilled",
}


class IllegalMove(RuntimeError):
    pass


def diagram() -> str:
    """The table as a Mermaid diagram, for the docs."""
    arrows = (f"    {source} --> {target}: {why}" for (source, target), why in MOVES.items())
    return "\n".join(["stateDiagram-v2", f"    [*] --> {READY}", *arrows])
