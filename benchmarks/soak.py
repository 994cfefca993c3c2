"""Steady load on an etcd with a small quota, to show that nothing grows: python -m benchmarks.soak [MINUTES]"""

import asyncio
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.cluster import Cluster
from worker_sdk import Client, Permit, Run, Worker

_MIB = 1024**2
_QUOTA_BYTES = 128 * _MIB
_RUNS_PER_S = 100


async def handle(run: Run) -> None:
    async def send(permit: Permit) -> int:
        return len(run.payload or "")

    await run.effect("send", send)


async def produce(client: Client) -> None:
    """A tenth of the runs have a chosen id, and a fiftieth a payload that is staged."""
    await client.schedule_every(0.5, "job")
    began_s = time.monotonic()
    for tick in itertools.count():
        payloads = [os.urandom(10_000 if (tick % 5, number) == (0, 0) else 50).hex() for number in range(10)]
        await asyncio.gather(
            *(client.enqueue("job", p, id=None if n else f"job-{tick}") for n, p in enumerate(payloads))
        )
        await asyncio.sleep(began_s + tick * 10 / _RUNS_PER_S - time.monotonic())


async def soak(cluster: Cluster, minutes: int) -> None:
    authority, worker = cluster.start_authority("--dedupe-window", "3m"), Worker(cluster.address)
    worker.handler("job")(handle)
    async with Client(cluster.address) as client, worker, asyncio.TaskGroup() as group:
        await asyncio.sleep(4)
        producing = group.create_task(produce(client))
        print("minute  runs done  store MiB  file MiB  authority MiB  term")
        for minute in range(1, minutes + 1):
            used = []
            for _ in range(60):  # Its use rises and falls with each compaction, so the most is what counts.
                await asyncio.sleep(1)
                used.append((status := await client.status()).store_used)
            file_bytes = next(cluster.etcd.members[0].log.parent.glob("etcd0/member/snap/db")).stat().st_size
            sizes = "".join(f"{size / _MIB:11.1f}" for size in (max(used), file_bytes, authority.memory_bytes()))
            print(f"{minute:6}{status.counts['run_succeeded']:11,}{sizes}{status.authority_version:9}", flush=True)
        producing.cancel()


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(prefix="clockfence-soak-") as folder,
        Cluster(Path(folder), 1, "--quota-backend-bytes", str(_QUOTA_BYTES)) as cluster,
    ):
        asyncio.run(soak(cluster, int(sys.argv[1]) if sys.argv[1:] else 15))
