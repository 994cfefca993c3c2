"""The handlers that scenarios run unless they are given others."""

import asyncio

from chaos.provider import note
from worker_sdk import Permit, Run, Worker

worker = Worker()
naive = Worker()
"""Calls the provider outside `run.effect`, as code for another scheduler would. The checker must object."""


async def _send(permit: Permit) -> None:
    await asyncio.sleep(0.01)  # The call itself is entered into the ledger by `chaos.observer`.


@worker.handler("send")
async def send(run: Run) -> None:
    await asyncio.sleep(0.05)
    await run.effect("email", _send, idempotent=bool(run.payload and run.payload.get("fenced")))


@naive.handler("send")
async def send_naively(run: Run) -> None:
    await asyncio.to_thread(note, "call", run, "email")
    await asyncio.sleep(0.05)
