"""Handlers that run on every release. Each effect adds a line to the ledger, and each run stops somewhere."""

import asyncio
import os
from pathlib import Path

from worker_sdk import NotPerformed, Retry, Worker

FOLDER = Path(os.environ["UPGRADE_FOLDER"])
worker = Worker(lease_ttl=2)


class Declined(NotPerformed):
    pass


def is_upgraded():
    return (FOLDER / "upgraded").exists()


def pays(name, error_before_the_upgrade=None):
    def pay(permit):
        refused = isinstance(error_before_the_upgrade, NotPerformed) and not is_upgraded()
        with (FOLDER / "ledger").open("a") as ledger:
            print(permit.run_id, name, permit.idempotency_key, "refused" if refused else "paid", file=ledger)
        if error_before_the_upgrade and not is_upgraded():
            raise error_before_the_upgrade
        return name

    return pay


@worker.handler("waiting")
async def waiting(run):
    await run.wait_for_event("early")
    await asyncio.gather(run.step("quote", list), run.effect("deposit", pays("deposit")), run.sleep("nap", 0.1))
    await run.wait_for_event("go")
    await run.effect("rest", pays("rest"))


@worker.handler("backoff", retry=Retry(max_attempts=100))
def backoff(run):
    run.effect("deposit", pays("deposit"))
    run.effect("rest", pays("rest", NotPerformed(retry_after=3)))


@worker.handler("doubt")
async def doubt(run):
    await run.effect("deposit", pays("deposit", TimeoutError()))
    await run.effect("rest", pays("rest"))


@worker.handler("fallback")
async def fallback(run):
    try:
        await run.effect("card", pays("card", Declined()))
    except NotPerformed:
        await run.effect("deposit", pays("deposit"))
    await run.wait_for_event("go")
    await run.effect("rest", pays("rest"))
