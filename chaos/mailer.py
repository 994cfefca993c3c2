"""The worker that the demo and the tests run. A payload can ask it to misbehave on its first attempt."""

import os
import signal

from chaos.clock import block
from chaos.provider import note
from worker_sdk import EffectRefused, Permit, SyncRun, Worker

worker = Worker(name=os.environ.get("CHAOS_WORKER"), lease_ttl=float(os.environ.get("CHAOS_LEASE_TTL", "15")))


@worker.handler("send")
def send(run: SyncRun) -> None:
    faults = run.payload if run.payload and run.attempt == 1 else {}

    def mail(permit: Permit) -> None:
        note("call", run, permit.idempotency_key)

    note("started", run)
    if faults.get("freeze"):
        signal.raise_signal(signal.SIGSTOP)
    block(faults.get("dawdle_s", 0))
    try:
        run.effect("email", mail)
    except EffectRefused as refusal:
        note("refused", run, type(refusal).__name__)
        raise
