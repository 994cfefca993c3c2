"""A Pydantic AI agent that fans out, streams its progress, waits for an approval and pays.

Install the `pydantic-ai` extra, start `clockfence dev`, then run this file. Its model is a script, so it needs no key.
Set TOOLS_URL to send the research and the payment to an HTTP service. Without it, they are only pretended.
"""

import asyncio
import os
from collections.abc import AsyncIterable, AsyncIterator
from functools import partial

import aiohttp
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import (
    AgentStreamEvent,
    ModelMessage,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolReturnPart,
)
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

from worker_sdk import Client, Permit, Retry, Run, Worker, current_run
from worker_sdk.integrations.pydantic_ai import ClockfenceDurability, InHandler

SUPPLIERS = 20
TOOLS_URL = os.environ.get("TOOLS_URL")

worker = Worker(lease_ttl=5)


def this_run() -> Run:
    run = current_run()
    assert isinstance(run, Run)
    return run


async def fetch_price(supplier: int) -> int:
    if TOOLS_URL is None:
        return 1000 + supplier * 37 % 101
    async with aiohttp.request("GET", f"{TOOLS_URL}/prices/{supplier}", raise_for_status=True) as response:
        return int(await response.text())


async def transfer(cents: int, permit: Permit) -> str:
    if TOOLS_URL is not None:
        url = f"{TOOLS_URL}/payments/{permit.idempotency_key}"
        async with aiohttp.request("POST", url, json={"cents": cents}, raise_for_status=True):
            pass
    return f"paid {cents} cents"


@worker.handler("quote", retry=Retry(max_attempts=10))
async def quote(run: Run, supplier: int) -> int:
    return await run.step("price", partial(fetch_price, supplier))


async def find_best_price() -> int:
    """Ask every supplier for a price, and return the lowest."""
    run = this_run()

    async def ask(supplier: int) -> int:
        child = await run.spawn(f"supplier-{supplier}", quote, supplier)
        cents = await child.result(returns=int)
        await run.emit({"supplier": supplier, "cents": cents})
        return cents

    return int(min(await run.gather(*map(ask, range(SUPPLIERS)))))


async def buy(cents: int) -> str:
    """Pay this much, if a person approves."""
    run = this_run()
    await run.emit({"approve": cents})
    if not await run.wait_for_event("approval"):
        return "declined"
    return await run.effect("pay", partial(transfer, cents))


async def scripted_model(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    """This stands in for a language model."""
    parts = (part for message in messages for part in message.parts)
    results = {part.tool_name: part.content for part in parts if isinstance(part, ToolReturnPart)}
    if "find_best_price" not in results:
        yield {0: DeltaToolCall("find_best_price", "{}")}
    elif "buy" not in results:
        yield {0: DeltaToolCall("buy", f'{{"cents": {results["find_best_price"]}}}')}
    else:
        for word in ("Done: ", "I ", "have ", str(results["buy"])):
            yield word


async def pass_on_words(context: RunContext[None], events: AsyncIterable[AgentStreamEvent]) -> None:
    async for event in events:
        if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
            await this_run().emit(event.part.content)
        elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
            await this_run().emit(event.delta.content_delta)


buyer = Agent(
    FunctionModel(stream_function=scripted_model),
    name="buyer",
    tools=[find_best_price, buy],
    capabilities=[
        ClockfenceDurability(
            tools={"find_best_price": InHandler(), "buy": InHandler()}, event_stream_handler=pass_on_words
        )
    ],
)


@worker.handler("purchase", retry=Retry(max_attempts=10))
async def purchase(run: Run, wish: str) -> str:
    return (await buyer.run(wish)).output


async def main() -> None:
    async with worker, Client() as client:
        run_id = (await client.enqueue(purchase, "A box of pencils, please.")).run_id
        assert run_id is not None
        async for item in client.stream(run_id):
            print(item.offset, item.value)
            if isinstance(item.value, dict) and "approve" in item.value:
                await client.send_event(run_id, "approval", True)
        print((await client.wait(run_id)).result)


if __name__ == "__main__":
    asyncio.run(main())
