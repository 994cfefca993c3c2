"""What another scheduler might start: a program with a guard in it, or a command for `clockfence guard`.

Usage: python -m chaos.triggers program NAME, or python -m chaos.triggers command SECONDS
"""

import os
import sys
from dataclasses import dataclass

from chaos.clock import block, elapsed_s
from chaos.provider import note
from worker_sdk import ClockfenceError, SyncClient

EFFECT = "command"
REFUSED = 75
_BEAT_S = 0.05


@dataclass(frozen=True)
class _CommandsRun:
    id: str
    token: int
    fence_key: str


def program(name: str) -> int:
    try:
        with SyncClient() as client, client.guard(name, ttl=float(os.environ["CHAOS_LEASE_TTL"])) as run:
            note("started", run)

            def send(permit: object) -> None:
                note("acting", run, EFFECT)
                note("call", run, EFFECT)

            run.effect(EFFECT, send)
    except ClockfenceError:
        return REFUSED
    return 0


def command(seconds: str) -> int:
    """It makes its call at once, and then shows that it is alive for that long."""
    run_id = os.environ["CLOCKFENCE_RUN_ID"]
    run = _CommandsRun(run_id, int(os.environ["CLOCKFENCE_FENCING_TOKEN"]), run_id)
    key = os.environ["CLOCKFENCE_IDEMPOTENCY_KEY"] if os.environ.get("CHAOS_IDEMPOTENT") else ""
    note("started", run)
    note("acting", run, EFFECT, key)
    note("call", run, EFFECT, key)
    end_s = elapsed_s() + float(seconds)
    while elapsed_s() < end_s:
        note("alive", run)
        block(_BEAT_S)
    return 0


if __name__ == "__main__":
    sys.exit({"program": program, "command": command}[sys.argv[1]](sys.argv[2]))
