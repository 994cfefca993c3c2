import asyncio
import contextlib
import os
import secrets
import subprocess
from datetime import UTC, datetime, timedelta

import aiohttp

from authority.core import invariants
from authority.testing import Kit
from authority.testing.memory import MemoryStore
from chaos.clock import until
from chaos.stage import CLOCKFENCE
from worker_sdk import Unavailable
from worker_sdk._connection import Connection
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


def cli(*args, env=None, cwd=None):
    clean = {key: value for key, value in os.environ.items() if not key.startswith("CLOCKFENCE_")}
    done = subprocess.run(
        [*CLOCKFENCE, *map(str, args)], capture_output=True, text=True, env=clean | (env or {}), cwd=cwd, timeout=100
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


async def reaches(client, run_id, state):
    async def probe():
        run = await client.get_run(run_id)
        return run if run and run.state == state else None

    return await until(probe, f"{run_id} to be {state}")


async def connected(client, workers=1):
    async def probe():
        return len((await client.status()).workers) >= workers

    await until(probe, "workers to connect")


async def listed(items):
    return [item async for item in items]


class WireWorker:
    """A worker written from the protos alone, with none of the SDK's own checks."""

    def __init__(self, address, action="send", ttl_s=15, secret=None, token=None, tls=False):
        self._connection = Connection(address, "default", token, tls)
        self._hello = work.Hello(
            name="wire",
            secret=secret or secrets.token_hex(16),
            lease_ttl_us=int(ttl_s * 1e6),
            handlers=[work.Handler(action=action)],
        )
        self._deliveries = asyncio.Queue()
        self._replies = asyncio.Queue()
        self._renewals = asyncio.Queue()
        self._ids = iter(range(1, 10**6))

    async def __aenter__(self):
        self._stream = self._connection.stream()
        self._reader = asyncio.create_task(self._read())
        return self

    async def __aexit__(self, *exc_info):
        self._reader.cancel()
        self._stream.close()
        await self._connection.close()

    async def _read(self):
        async for frame in self._stream:
            for queue, items in (
                (self._deliveries, frame.deliveries),
                (self._replies, frame.replies),
                (self._renewals, frame.renewals),
            ):
                for item in items:
                    queue.put_nowait(item)

    async def beat(self, *leases, slots=1):
        hello, self._hello = self._hello, None
        heartbeat = work.Heartbeat(sequence=next(self._ids), slots=slots, leases=leases)
        await self._stream.send(work.WorkerFrame(hello=hello, heartbeat=heartbeat))
        return list((await self._renewals.get()).leases)

    async def claim(self):
        await self.beat()
        lease = (await self._deliveries.get()).lease
        await self.beat(lease, slots=0)
        return lease

    async def ask(self, lease, id=None, **kind):
        await self._stream.send(
            work.WorkerFrame(requests=[work.Request(id=id or next(self._ids), lease=lease, **kind)])
        )
        return await self._replies.get()

    async def begin(self, lease, name="email", id=None, **options):
        return await self.ask(lease, id, begin_effect=work.BeginEffect(name=name, **options))

    async def report(self, lease, begun, outcome=types.OUTCOME_PERFORMED, name="email", **fields):
        return await self.ask(
            lease, report_effect=work.ReportEffect(name=name, begin_id=begun.id, outcome=outcome, **fields)
        )

    async def succeed(self, lease):
        return await self.ask(lease, finish=work.Finish(ending=work.Finish.ENDING_SUCCEEDED))


START = datetime(2027, 1, 4, tzinfo=UTC)
"""When a kit begins."""


def at(seconds):
    return START + timedelta(seconds=seconds)


def seconds(moment):
    return (moment - START).total_seconds()


def history(kit, **filters):
    """(state, first, last) of each run, in seconds from the start."""
    runs = sorted(kit.client.get_runs(**filters), key=lambda run: run.scheduled_at)
    return [
        (r.state, seconds(r.coalesced.first if r.coalesced else r.scheduled_at), seconds(r.scheduled_at)) for r in runs
    ]


async def http_get(address, path, **options):
    async with aiohttp.ClientSession() as session, session.get(f"http://{address}{path}", **options) as response:
        return response.status, await response.text()


async def status_where(client, holds):
    async def probe():
        with contextlib.suppress(Unavailable):
            return status if holds(status := await client.status()) else None

    return await until(probe, "the status to change", within_s=60)


@contextlib.contextmanager
def checked_kit(*args):
    """A kit that fails its test if a batch breaks an invariant. A large store is left unchecked, to save time."""
    broken = []

    def check(tx):
        if isinstance(store := kit.world.store, MemoryStore) and len(store.records["default"]) < 300 and not broken:
            try:
                invariants.check(tx, store.records["default"])
            except Exception as error:
                broken.append(error)

    with Kit(*args) as kit:
        kit.world.after_batch = check
        yield kit
    if broken:
        raise broken[0]


def damage(kit, key, data):
    """The invariants no longer hold from here on."""
    kit.world.after_batch = None
    kit.world.store.records["default"][key] = data


def prune(kit):
    kit._do(kit.world.prune())


def stored_keys(kit):
    return list(kit.world.store.records["default"])
