"""A refund that waits days for approval, and is paid once. Start `clockfence dev`, then run this file."""

import asyncio
from datetime import timedelta

from worker_sdk import Client, NotPerformed, Permit, Run, Worker

worker = Worker()
payments: dict[str, int] = {}
"""Stands in for a provider that can be asked about a key, but would pay twice if told twice."""


def pay(permit: Permit, cents: int) -> int:
    payments[permit.idempotency_key] = payments.get(permit.idempotency_key, 0) + cents
    return cents


def look_up(permit: Permit) -> int:
    if permit.idempotency_key not in payments:
        raise NotPerformed
    return payments[permit.idempotency_key]


@worker.handler("refund")
async def refund(run: Run) -> str:
    cents = run.payload["cents"]
    await run.effect("ask", lambda permit: print(f"Please approve {run.id}: {cents} cents"), on_doubt="assume_done")
    try:
        approved = await run.wait_for_event("approval", timeout=timedelta(days=3))
    except TimeoutError:
        return "nobody answered"
    if not approved:
        return "declined"
    paid = await run.effect("pay", lambda permit: pay(permit, cents), input=cents, reconcile=look_up)
    return f"refunded {paid} cents"


async def main() -> None:
    async with worker, Client() as client:
        request = await client.enqueue("refund", {"cents": 1999})
        assert request.run_id is not None
        await client.send_event(request.run_id, "approval", True)
        print((await client.wait(request.run_id)).result)


if __name__ == "__main__":
    asyncio.run(main())
