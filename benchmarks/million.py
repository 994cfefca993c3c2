"""A million pending schedules of all four kinds, with random ids and half of them keyed.

python -m benchmarks.million [--count N] [--etcd]
"""

import argparse
import asyncio
import contextlib
import os
import random
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Iterable
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path

import aiohttp

from benchmarks.cluster import Cluster
from benchmarks.fleet import gap_after, leader_of, status_of, watched_dispatch
from chaos.clock import until
from worker_sdk import Client, Run, Worker

_SAMPLE, _ROUNDS = 5000, 5
_SPARE_S = 130  # For comparing costs, a cold start and a failover.
_DAY_S = 86_400
_TURNING_SHARE = 0.15  # These are made last, and fall due during the run.
_FILLS_PER_S = 1500  # No more than it can do, so that nothing falls due before the rest is measured.
_TURNS_PER_S = 1500


async def each_us(calls: Iterable[Awaitable[object]]) -> float:
    """Makes the calls, a thousand at a time, and returns what one cost."""
    began_s, count, pending = time.monotonic(), 0, iter(calls)
    while some := list(islice(pending, 1000)):
        count += len(await asyncio.gather(*some))
    return (time.monotonic() - began_s) / count * 1e6


class Million:
    def __init__(self, cluster: Cluster, client: Client, count: int) -> None:
        self._cluster, self._client, self._count = cluster, client, count
        self._first_s, self._window_s = time.time() + 2 * 3600, 20.0 * 3600  # When new schedules are next due.
        self._done = 0

    def _create(self, id: str | None = None) -> Awaitable[object]:
        due = datetime.fromtimestamp(self._first_s + random.uniform(0, self._window_s), UTC)
        id, payload, client = id or os.urandom(10).hex(), {"user": random.randrange(10**6)}, self._client
        key = os.urandom(10).hex() if random.randrange(2) else None
        match random.randrange(4):
            case 0:
                return client.schedule(due.timestamp() - time.time(), "job", payload, id=id, key=key)
            case 1:
                return client.schedule(due, "job", payload, id=id, key=key)
            case 2:  # Up to a minute later, never earlier.
                due += timedelta(minutes=1)
                return client.schedule(f"{due.minute} {due.hour} * * *", "job", payload, id=id, key=key)
        return client.schedule_every(_DAY_S, "job", payload, id=id, key=key, start_at=due)

    async def _handle(self, run: Run) -> None:
        self._done += 1

    def _worker(self, action: str) -> Worker:
        (worker := Worker(self._cluster.address, concurrency=1024)).handler(action)(self._handle)
        self._done = 0
        return worker

    async def costs_us(self) -> dict[str, float]:
        client, ids = self._client, [os.urandom(10).hex() for _ in range(_SAMPLE)]
        costs = {
            "create": await each_us(map(self._create, ids)),
            "cancel": await each_us(map(client.cancel_schedule, ids)),
        }
        await each_us(client.enqueue("now", id=os.urandom(10).hex()) for _ in range(_SAMPLE))
        began_s = time.monotonic()
        async with self._worker("now"):
            await until(lambda: self._done == _SAMPLE)
            costs["dispatch"] = (time.monotonic() - began_s) / _SAMPLE * 1e6
        costs["page of 250"] = statistics.median([await each_us([self._page()]) for _ in range(21)])
        async with aiohttp.ClientSession(raise_for_status=True) as browser:
            url = f"http://{(await leader_of(self._cluster)).http}/data/summary"
            costs["status page"] = statistics.median([await each_us([browser.get(url)]) for _ in range(5)])
        return costs

    async def _page(self) -> None:
        start = datetime.fromtimestamp(self._first_s + random.uniform(0, self._window_s / 2), UTC)
        await anext(self._client.get_schedules(start=start))

    async def fill(self, count: int) -> None:
        await each_us(self._create() for _ in range(count))

    async def _compare_costs(self, tenth: "Million") -> None:
        """In turn, so that a change in the machine's speed is not taken for growth."""
        rounds = [(await tenth.costs_us(), await self.costs_us()) for _ in range(_ROUNDS)]
        for name in rounds[0][0]:
            small_us, large_us = (
                statistics.median(costs[name] for costs in side) for side in zip(*rounds, strict=True)
            )
            print(f"{name}: {small_us:,.0f} us at a tenth, {large_us:,.0f} us at all: {large_us / small_us:.2f}x")

    async def measure(self, tenth: "Million") -> None:
        first = self._cluster.authorities[0]
        empty_bytes, turning = first.memory_bytes(), int(self._count * _TURNING_SHARE)
        await tenth.fill(self._count // 10)
        await self.fill(self._count - turning)
        far = self._first_s, self._window_s
        soon = self._first_s, self._window_s = time.time() + turning / _FILLS_PER_S + _SPARE_S, turning / _TURNS_PER_S
        await self.fill(turning)
        self._first_s, self._window_s = far
        await self._compare_costs(tenth)
        self._first_s, self._window_s = soon
        print(f"memory: {(first.memory_bytes() - empty_bytes) / self._count:,.0f} bytes each")

        first.kill()
        began_s = time.monotonic()
        first.start()
        await self._client.get_schedule("any")
        await until(partial(status_of, first))
        print(f"cold start: serving, with a trusted clock, after {time.monotonic() - began_s:.1f} s")
        await until(partial(status_of, second := self._cluster.start_authority(probed=True)))
        async with watched_dispatch(self._cluster.address, 100) as (ticks, lost):
            print(f"failover: no dispatch for {await gap_after(first, 'kill', ticks):.2f} s; {len(lost)} leases lost")
        print(f"(the first fall due in {self._first_s - time.time():.0f} s)", flush=True)

        second.longest_stall_s()  # Forget those of its start.
        stall_s, most_bytes = 0.0, 0
        async with self._worker("job"):
            while self._done < turning:
                await asyncio.sleep(1)
                stall_s, most_bytes = max(stall_s, second.longest_stall_s()), max(most_bytes, second.memory_bytes())
        print(
            f"{turning:,} turning over at {_TURNS_PER_S:,}/s: {time.time() - self._first_s:.0f} s in all; "
            f"longest stall {stall_s * 1000:.0f} ms; at most {most_bytes / self._count:,.0f} bytes each"
        )


@contextlib.asynccontextmanager
async def _served(count: int, etcd: bool) -> AsyncIterator[Million]:
    with (
        tempfile.TemporaryDirectory(prefix="clockfence-bench-") as folder,
        Cluster(Path(folder), int(etcd), "--quota-backend-bytes", str(8 * 1024**3)) as cluster,
    ):
        await until(partial(status_of, cluster.start_authority()))
        async with Client(cluster.address, timeout=120) as client:
            yield Million(cluster, client, count)


async def main(count: int, etcd: bool) -> None:
    async with _served(count, etcd) as whole, _served(count // 10, etcd) as tenth:
        await whole.measure(tenth)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--etcd", action="store_true")
    asyncio.run(main(**vars(parser.parse_args())))
