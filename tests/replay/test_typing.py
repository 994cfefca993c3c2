"""What mypy makes of a user's handler. Each `type: ignore` must be needed, or mypy fails."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
from dataclasses import dataclass
from typing import assert_type

from worker_sdk import Client, Permit, Run, SyncClient, SyncRun, Worker

worker = Worker()

@dataclass
class Ticket:
    cents: int

async def quote() -> int:
    return 1

def pay(permit: Permit) -> str:
    return "paid"

@worker.handler("refund")
async def refund(run: Run, ticket: Ticket) -> None:
    assert_type(await run.step("a", quote), int)
    assert_type(await run.step("b", lambda: quote(), timeout=3), int)
    assert_type(await run.step("c", lambda: ticket), Ticket)
    assert_type(await run.effect("d", pay, idempotent=True), str)
    assert_type(await run.effect("e", lambda permit: {}, returns=Ticket, was="f"), Ticket)
    assert_type(await run.wait_for_event("g", returns=Ticket), Ticket)
    await run.schedule("h", 5, refund, "text")  # type: ignore[arg-type]

@worker.handler("plain")
def plain(run: SyncRun) -> None:
    assert_type(run.step("a", quote), int)
    assert_type(run.effect("b", pay), str)

async def main(client: Client, blocking: SyncClient) -> None:
    await client.enqueue(refund, Ticket(1))
    await client.enqueue(plain)
    await client.enqueue("refund", {"any": "JSON"})
    await client.enqueue(refund, "text")  # type: ignore[arg-type]
    blocking.enqueue(refund, Ticket(1))
    blocking.enqueue("refund", 1)
    blocking.enqueue(refund, "text")  # type: ignore[arg-type]
"""


@pytest.mark.slow
def test_mypy_infers_the_type_of_a_step_and_checks_a_payload(tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "app.py"]
    checked = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert checked.stdout.startswith("Success"), checked.stdout
