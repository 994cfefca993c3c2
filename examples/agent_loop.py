"""A tool-calling agent that survives crashes and deploys. Start `clockfence dev`, then run this file.

Each model turn is a step, so a replay makes the same decisions. Each tool call is an effect, so it
happens once.
"""

import asyncio
from functools import partial
from typing import Any

from worker_sdk import Client, Permit, Run, Worker

MAX_TURNS = 20

worker = Worker()


async def model(transcript: list[dict[str, Any]]) -> dict[str, Any]:
    """A script that stands in for a language model."""
    plan: list[dict[str, Any]] = [
        {"tool": "open_ticket", "arguments": {"title": transcript[0]["user"]}},
        {"tool": "send_mail", "arguments": {"text": "We are on it."}},
        {"answer": "I opened a ticket and told the customer."},
    ]
    return plan[len(transcript) // 2]


def call_tool(decision: dict[str, Any], permit: Permit) -> str:
    print(f"{decision['tool']}({decision['arguments']}) [key {permit.idempotency_key}]")
    return "ok"


@worker.handler("agent")
async def agent(run: Run) -> str:
    transcript = [{"user": run.payload}]
    for turn in range(MAX_TURNS):
        decision = await run.step(f"think-{turn}", partial(model, transcript))
        if "answer" in decision:
            return str(decision["answer"])
        result = await run.effect(f"tool-{turn}", partial(call_tool, decision), input=decision)
        transcript += [{"assistant": decision}, {"tool": result}]
    return "I ran out of turns."


async def main() -> None:
    async with worker, Client() as client:
        task = await client.enqueue("agent", "The parcel never came.")
        assert task.run_id is not None
        print((await client.wait(task.run_id)).result)


if __name__ == "__main__":
    asyncio.run(main())
