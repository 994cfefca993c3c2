"""What a guard costs: python -m benchmarks.guard"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.cluster import Authority, Cluster
from benchmarks.fleet import status_of
from chaos.clock import until
from worker_sdk import SyncClient

_GUARDS = 500
_COMMANDS = 21
_names = (f"guard-{number}" for number in count())


def commits_of(authority: Authority) -> float:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{authority.http}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
    return sum(one.value for family in families for one in family.samples if one.name.endswith("commit_seconds_count"))


def times_s(action: Callable[[], object], repeats: int) -> list[float]:
    action()  # This warms the client, or the file cache.
    taken_s = []
    for _ in range(repeats):
        began_s = time.monotonic()
        action()
        taken_s.append(time.monotonic() - began_s)
    return taken_s


def guard(client: SyncClient, effects: int) -> None:
    with client.guard(next(_names)) as run:
        for number in range(effects):
            run.effect(f"effect-{number}", lambda permit: None)


def measure(store: str, authority: Authority) -> None:
    with SyncClient(authority.address) as client:
        for effects in (0, 1, 2):
            commits_before = commits_of(authority)
            median_s = statistics.median(times_s(partial(guard, client, effects), _GUARDS))
            commits = (commits_of(authority) - commits_before) / (_GUARDS + 1)
            print(f"{store}, {effects} effects: {commits:.2f} commits, {median_s * 1000:.1f} ms")
    command = [str(Path(sys.executable).with_name("clockfence")), "guard", "--address", authority.address]
    # An installed package has its bytecode, and a checkout has it only if Python may write it.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    taken_s = times_s(
        lambda: subprocess.run([*command, next(_names), "--", "true"], env=environment, check=True), _COMMANDS
    )
    print(f"{store}, guarding true: {statistics.median(taken_s):.3f} s ({min(taken_s):.3f}-{max(taken_s):.3f})")


def main() -> None:
    for store, etcd_members in (("SQLite", 0), ("etcd", 1)):
        with (
            tempfile.TemporaryDirectory(prefix="clockfence-bench-") as folder,
            Cluster(Path(folder), etcd_members) as cluster,
        ):
            authority = cluster.start_authority()
            asyncio.run(until(partial(status_of, authority)))
            measure(store, authority)


if __name__ == "__main__":
    main()
