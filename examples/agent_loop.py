"""A tool-calling agent that pays once, through crashes and deploys. Start `clockfence dev`, then run this file.

Each model turn is a step, so a replay makes the same decisions. Each tool call is an effect, so it
happens once. The model is shown a tool's error, and may well ask for the tool again. That is safe: if
the error leaves the first call in doubt, the attempt ends, and the next one asks the provider.

Set TOOLS_URL to send the tool calls to an HTTP service. Without it, they are only printed.
"""

import asyncio
import os
from functools import partial
from http import HTTPStatus
from typing import Any

import aiohttp

from worker_sdk import Client, NotPerformed, Permit, Run, Worker

MAX_TURNS = 20
TOOLS_URL = os.environ.get("TOOLS_URL")

worker = Worker(lease_ttl=3)


async def model(transcript: list[dict[str, Any]]) -> dict[str, Any]:
    """A script that stands in for a language model. It asks for each tool until that has worked."""
    done = {message["tool"] for message in transcript if "result" in message}
    if "refund" not in done:
        return {"tool": "refund", "arguments": {"cents": 1999, "reason": transcript[0]["user"]}}
    if "send_mail" not in done:
        return {"tool": "send_mail", "arguments": {"text": "Your money is on its way."}}
    return {"answer": "I refunded the order and told the customer."}


async def call_tool(decision: dict[str, Any], permit: Permit) -> str:
    print(f"{decision['tool']}({decision['arguments']}) [key {permit.idempotency_key}]")
    if TOOLS_URL is None:
        return "ok"
    async with aiohttp.request("POST", f"{TOOLS_URL}/calls/{permit.idempotency_key}", json=decision) as response:
        if response.status == HTTPStatus.TOO_MANY_REQUESTS:
            raise NotPerformed("the provider is busy")
        response.raise_for_status()
        return await response.text()


async def look_up_call(permit: Permit) -> str:
    """Ask the provider what became of a call whose answer never came."""
    if TOOLS_URL is None:
        raise NotPerformed
    async with aiohttp.request("GET", f"{TOOLS_URL}/calls/{permit.idempotency_key}") as response:
        if response.status == HTTPStatus.NOT_FOUND:
            raise NotPerformed("the provider never got it")
        response.raise_for_status()
        return await response.text()


@worker.handler("agent")
async def agent(run: Run, complaint: Any) -> str:
    transcript = [{"user": complaint}]
    for turn in range(MAX_TURNS):
        decision = await run.step(f"think-{turn}", partial(model, transcript))
        if "answer" in decision:
            return str(decision["answer"])
        tool = partial(call_tool, decision)
        try:
            outcome = {"result": await run.effect(f"tool-{turn}", tool, input=decision, reconcile=look_up_call)}
        except Exception as error:
            outcome = {"error": str(error)}
        transcript.append({"tool": decision["tool"], **outcome})
    return "I ran out of turns."


async def main() -> None:
    async with worker, Client() as client:
        task = await client.enqueue(agent, "The parcel never came.")
        assert task.run_id is not None
        print((await client.wait(task.run_id)).result)


if __name__ == "__main__":
    asyncio.run(main())
