"""Clockfence alone: python -m benchmarks.fleet [failover] [leases] [idle]"""

import asyncio
import compileall
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import worker_sdk
from benchmarks.cluster import Authority, Cluster
from chaos.clock import until
from chaos.processes import Process
from worker_sdk import Client, Run, Status, Unavailable, Worker


async def status_of(authority: Authority) -> Status | None:
    """Once its clock is trusted."""
    async with Client(authority.address, timeout=0.5) as client:
        with contextlib.suppress(Unavailable):
            return status if (status := await client.status()).clock.state == "TRUSTED" else None
    return None


async def leader_of(cluster: Cluster) -> Authority:
    statuses = [await until(partial(status_of, authority)) for authority in cluster.authorities]
    return next(authority for authority, status in zip(cluster.authorities, statuses, strict=True) if status.leading)


@contextlib.asynccontextmanager
async def watched_dispatch(address: str, holders: int) -> AsyncIterator[tuple[list[float], list[str]]]:
    """Gives the times at which a schedule of 20 ms fires, and the long runs that have lost their lease."""
    worker, ticks, lost, holding = Worker(address, concurrency=holders + 8, drain_timeout=0), [], [], set()

    @worker.handler("tick")
    async def tick(run: Run) -> None:
        ticks.append(time.monotonic())

    @worker.handler("hold")
    async def hold(run: Run) -> None:
        holding.add(run.id)
        try:
            await asyncio.Event().wait()
        finally:
            lost.append(run.id)

    async with Client(address) as client, worker:
        await asyncio.gather(client.schedule_every(0.02, "tick"), *(client.enqueue("hold") for _ in range(holders)))
        await until(lambda: len(holding) == holders and ticks)
        yield ticks, lost


async def gap_after(process: Process, fault: str, ticks: list[float]) -> float:
    """The longest time without a dispatch, around the fault."""
    del ticks[:-1]
    getattr(process, fault)()
    await until(lambda: len(ticks) > 50, within_s=300)
    return max(then - first for first, then in pairwise(ticks))


async def failover(folder: Path) -> None:
    with Cluster(folder, 3) as cluster:
        for _ in range(2):
            cluster.start_authority()
        await leader_of(cluster)
        async with watched_dispatch(cluster.address, 100) as (ticks, lost):
            for fault in ("terminate", "kill", "freeze"):
                gaps = []
                for _ in range(3):
                    gaps.append(await gap_after(leader := await leader_of(cluster), fault, ticks))
                    leader.kill()
                    leader.start()
                print(f"{fault}: no dispatch for {min(gaps):.2f} to {max(gaps):.2f} s; {len(lost)} leases lost")
            for fault in ("kill", "freeze"):
                member = await until(cluster.etcd.leader)
                print(f"etcd's leader, {fault}: no dispatch for {await gap_after(member, fault, ticks):.2f} s")
                member.kill()
                member.start()
                await asyncio.sleep(3)


async def leases(folder: Path) -> None:
    async def hold(run: Run) -> None:
        await asyncio.Event().wait()

    with Cluster(folder) as cluster:
        await until(partial(status_of, authority := cluster.start_authority()))
        workers = [Worker(cluster.address, concurrency=20, drain_timeout=0) for _ in range(500)]
        async with Client(cluster.address) as client:
            for worker in workers:
                worker.handler("hold")(hold)
                await worker.__aenter__()
                await asyncio.sleep(0.006)  # A real fleet's heartbeats are not in step, which would batch them.
            await asyncio.gather(*(client.enqueue("hold") for _ in range(10_000)))
            await asyncio.sleep(4)
            share = await _share_of_a_core(authority, 30)
            status = await client.status()
            print(
                f"{len(status.workers)} workers hold {status.runs['RUNNING']:,} leases: {share:.1%} of a core; "
                f"{status.counts['run_dispatched'] - 10_000} handed on"
            )
            await asyncio.gather(*(worker.__aexit__() for worker in workers))


async def idle(folder: Path) -> None:
    for members in (0, 1):
        with Cluster(folder, members) as cluster:
            await until(partial(status_of, authority := cluster.start_authority(poll="16s")))
            async with _idle_worker(cluster.address):
                print(
                    f"idle on {'etcd' if members else 'SQLite'}: {await _share_of_a_core(authority, 20):.2%} of a core"
                )
    compileall.compile_dir(worker_sdk.__path__[0], quiet=1)  # As installing it would.
    in_turn = [(_import_s("grpc"), _import_s("worker_sdk")) for _ in range(25)]
    grpc_s, sdk_s = map(statistics.median, zip(*in_turn, strict=True))
    print(f"import grpc {grpc_s * 1000:.0f} ms, worker_sdk {sdk_s * 1000:.0f} ms: {sdk_s / grpc_s:.2f}x")


def _idle_worker(address: str) -> Worker:
    (worker := Worker(address)).handler("nothing")(print)
    return worker


def _import_s(module: str) -> float:
    code = f"import time; began = time.perf_counter(); import {module}; print(time.perf_counter() - began)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


async def _share_of_a_core(authority: Authority, seconds: float) -> float:
    before_s = authority.cpu_s()
    await asyncio.sleep(seconds)
    return (authority.cpu_s() - before_s) / seconds


if __name__ == "__main__":
    for measure in (failover, leases, idle):
        if measure.__name__ in sys.argv or not sys.argv[1:]:
            with tempfile.TemporaryDirectory(prefix="clockfence-bench-") as scratch:
                asyncio.run(measure(Path(scratch)))
