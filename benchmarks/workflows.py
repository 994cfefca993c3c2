"""What children, streams and tenants cost: python -m benchmarks.workflows"""

import asyncio
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

from benchmarks.cluster import Authority, Cluster
from benchmarks.fleet import status_of
from benchmarks.guard import commits_of
from chaos.clock import until
from worker_sdk import Client, Per, Run, Worker

_AT_ONCE = 1000
_TOKENS = 5000
_TOKEN_GAP_S = 0.002
_BACKLOG = 100_000
_PROBES = 50
_DISPATCHED = 20_000


def serve(address: str) -> None:
    worker = Worker(address)
    worker.handler("child")(nothing)
    worker.handler("by_concurrency", concurrency=Per("tenant", 1000))(nothing)
    worker.handler("by_rate", rate_limit=Per("tenant", (1_000_000, 60)))(nothing)

    @worker.handler("parent")
    async def parent(run: Run, count: int) -> None:
        children = await run.gather(*(run.spawn(f"child-{number}", "child") for number in range(count)))
        await run.gather(*(child.result() for child in children))

    @worker.handler("speaker")
    async def speaker(run: Run) -> None:
        async def speak() -> None:
            for _ in range(_TOKENS):
                await run.emit(time.monotonic())
                await asyncio.sleep(_TOKEN_GAP_S)

        await run.step("model", speak)

    @worker.handler("busy", concurrency=Per("tenant", 1000))
    async def busy(run: Run) -> float:
        started_s = time.monotonic()
        await asyncio.sleep(0.02)
        return started_s

    asyncio.run(worker.run())


async def nothing(run: Run) -> None:
    pass


@asynccontextmanager
async def fresh() -> AsyncIterator[tuple[Authority, Client]]:
    """An authority on SQLite, and one worker with the default settings."""
    with tempfile.TemporaryDirectory(prefix="clockfence-bench-") as folder, Cluster(Path(folder)) as cluster:
        authority = cluster.start_authority()
        await until(partial(status_of, authority))
        worker = multiprocessing.get_context("spawn").Process(target=serve, args=(authority.address,))
        worker.start()
        try:
            async with Client(authority.address) as client:
                await client.enqueue("child", id="warm")
                await client.wait("warm")
                yield authority, client
        finally:
            worker.kill()
            worker.join()


async def in_bulk(count: int, make: Callable[[int], Awaitable[object]]) -> None:
    for start in range(0, count, _AT_ONCE):
        await asyncio.gather(*map(make, range(start, min(start + _AT_ONCE, count))))


async def fan_out(count: int) -> float:
    async with fresh() as (_, client):
        began_s = time.monotonic()
        await client.enqueue("parent", count, id="parent")
        run = await client.wait("parent")
        assert run.state == "SUCCEEDED", run.error
        return time.monotonic() - began_s


async def children() -> None:
    rounds = [(await fan_out(1000), await fan_out(10_000)) for _ in range(3)]
    few_s, many_s = map(statistics.median, zip(*rounds, strict=True))
    print(f"1,000 children: {few_s:.2f} s; 10,000: {many_s:.2f} s; {many_s / few_s:.1f} times")


async def stream() -> None:
    async with fresh() as (authority, client):
        commits_before = commits_of(authority)
        await client.enqueue("speaker", id="speaker")
        delays_ms = [(time.monotonic() - item.value) * 1000 async for item in client.stream("speaker")]
        commits = commits_of(authority) - commits_before
    cuts = statistics.quantiles(delays_ms, n=100)
    print(f"Emit to reader: p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms; {_TOKENS / commits:.1f} items a commit")


async def small_tenant() -> None:
    async with fresh() as (_, client):
        await in_bulk(_BACKLOG, lambda _: client.enqueue("busy", labels={"tenant": "large"}))
        backlog = (await client.status()).backlog
        waits_ms = []
        for number in range(_PROBES):
            began_s = time.monotonic()
            await client.enqueue("busy", id=f"small-{number}", labels={"tenant": "small"})
            waits_ms.append(((await client.wait(f"small-{number}")).result - began_s) * 1000)
    print(f"A small tenant behind {backlog:,}: {statistics.median(waits_ms):.0f} ms, at most {max(waits_ms):.0f} ms")


async def dispatch_cost_us(action: str, tenants: int) -> float:
    """The authority's CPU time for each run of a drain."""
    async with fresh() as (authority, client):
        due = await client.now() + timedelta(seconds=20)
        await in_bulk(_DISPATCHED, lambda n: client.schedule(due, action, labels={"tenant": f"{n % tenants:05}"}))
        assert await client.now() < due, "the runs were not all there when they fell due"
        before_s = authority.cpu_s()
        while (await client.status()).runs:  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        return (authority.cpu_s() - before_s) / _DISPATCHED * 1e6


async def many_tenants() -> None:
    for action in ("by_concurrency", "by_rate"):
        one_us, many_us = [await dispatch_cost_us(action, tenants) for tenants in (1, 10_000)]
        print(f"{action}: {one_us:.0f} us with one tenant, {many_us:.0f} us with 10,000; {many_us / one_us:.2f} times")


async def main() -> None:
    for measure in (children, stream, small_tenant, many_tenants):
        await measure()


if __name__ == "__main__":
    asyncio.run(main())
