import asyncio
import gzip
import json
import os
import resource
import shutil
import sqlite3
import time

import pytest

from authority.store.url import open_store
from authority.store.wire import records_pb2 as stored
from chaos.processes import free_port
from tests.helpers import WireWorker, cli, connected, listed, reaches, status_where
from worker_sdk import Client, Unavailable
from worker_sdk.wire import types_pb2 as types


def command(*args):
    return asyncio.to_thread(cli, *args)


@pytest.mark.slow
async def test_a_backup_while_serving_restores_across_kinds_held_and_with_rising_tokens(either, etcd, tmp_path):
    first, client, file = await either.authority(), either.client(), tmp_path / "saved"
    large = os.urandom(1_000_000).hex()
    await client.schedule("0 9 * * *", "other", large, id="cron")
    await asyncio.gather(*(client.enqueue("send", id=f"early{number}") for number in range(1200)))
    async with Client(first.address, namespace="second") as second:
        await second.enqueue("send", id="elsewhere")

    async def churn():
        while True:
            await client.cancel_schedule((await client.schedule(600, "other")).id)

    churning = asyncio.create_task(churn())
    assert (await command("backup", file, "--address", first.address)).returncode == 0
    churning.cancel()
    async with client.lease("after the backup") as lease:
        pass
    first.kill()

    target = etcd.url(tmp_path.name[-8:] + "to") if either.store.startswith("sqlite") else f"sqlite:{tmp_path}/to.db"
    assert "Dispatch is held" in (await command("restore", file, "--store", target)).stdout
    second = await either.authority("--store", target)
    async with Client(second.address) as client, WireWorker(second.address) as worker:
        status = await status_where(client, lambda status: status.leading)
        assert ("restored from a backup" in status.held, status.set_aside) == (True, ())
        assert (await client.get_schedule("cron")).payload == large
        cancelled = await listed(client.get_schedules(state="CANCELLED"))
        assert len(cancelled) == len(await listed(client.get_runs(state="CANCELLED"))) > 0
        await worker.beat()
        assert "clockfence resume" in (await client.explain("early0")).why
        assert (await command("resume", "--address", second.address)).stdout == "Dispatch is resumed.\n"
        assert lease.token < (time.time() - 60) * 1e6 < (await worker.claim()).token < 2**53
    async with Client(second.address, namespace="second") as client:
        assert (await client.get_run("elsewhere")).state == "READY"
    async with Client(second.address, namespace="not-in-the-backup") as client, client.lease("any") as later:
        assert later.token > lease.token


@pytest.mark.slow
async def test_a_damaged_backup_changes_nothing_and_a_used_store_needs_replace(stage, client, tmp_path):
    await client.enqueue("send", id="saved")
    file, bad = tmp_path / "saved.backup", tmp_path / "bad"
    assert json.loads(cli("backup", file, "--store", stage.store, "--json").stdout)["namespaces"] == ["default"]
    assert file.stat().st_mode & 0o077 == 0
    await client.enqueue("send", id="later")
    for taken in (tmp_path / "store.db", tmp_path):
        assert "is not a backup" in cli("backup", taken, "--address", stage.address).stderr
    whole = file.read_bytes()
    for damaged in (whole[:-1], whole[:60], b"", gzip.compress(gzip.decompress(whole)[:-6]), whole[:-6] + bytes(6)):
        bad.write_bytes(damaged)
        done = cli("restore", bad, "--store", stage.store, "--replace")
        assert (done.returncode, "not a whole Clockfence backup" in done.stderr) == (1, True)
    assert "--replace" in cli("restore", file, "--store", stage.store).stderr
    assert (len(await listed(client.get_runs())), (await client.status()).authority_version) == (2, 1)

    async with WireWorker(stage.address) as worker:
        await worker.claim()
    assert cli("restore", file, "--store", stage.store, "--replace").returncode == 0
    assert [(run.id, run.state) for run in await listed(client.get_runs())] == [("saved", "READY")]


async def test_a_lease_from_before_a_restore_gets_no_permit_and_costs_no_attempt(stage, client, tmp_path):
    await client.enqueue("send", id="job")
    async with WireWorker(stage.address, secret="one and the same process") as worker:
        lease = await worker.claim()
    cli("backup", tmp_path / "saved", "--address", stage.address)
    cli("restore", tmp_path / "saved", "--store", stage.store, "--replace")
    await client.get_run("job")
    async with WireWorker(stage.address, secret="one and the same process") as worker:
        assert await worker.beat(lease) == []
        assert (await worker.begin(lease)).error.reason == types.REASON_STALE_TOKEN
        await client.resume_dispatch()
        assert (await reaches(client, "job", "RUNNING")).attempt == 1


@pytest.mark.slow
async def test_a_worker_that_has_seen_a_higher_token_reveals_a_rewind(stage, tmp_path):
    authority, client, path = await stage.authority(), stage.client(), tmp_path / "store.db"
    await client.enqueue("send", id="job")
    with sqlite3.connect(path) as db:
        db.execute("VACUUM INTO ?", (str(tmp_path / "old.db"),))
    db.close()
    for _ in range(100):
        await client.enqueue("unstaffed")  # Each commit moves the store's sequence on, which a read does not.
    stage.worker("w")
    await client.wait("job")
    authority.kill()
    for part in tmp_path.glob("store.db*"):
        part.unlink()
    shutil.copy(tmp_path / "old.db", path)
    authority.start()
    await connected(client)
    assert "has been rewound" in (await client.status()).held
    assert ((await client.get_run("job")).state, len(stage.provider.calls())) == ("READY", 1)


async def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    store = open_store(url := f"sqlite:{tmp_path}/store.db")
    head = await store.commit("default", 0, stored.Head(format=99).SerializeToString(), {})
    done = cli("dev", "--store", url, "--listen", f"127.0.0.1:{free_port()}")
    assert (done.returncode, "has format 99" in done.stderr, await store.head("default")) == (1, True, head)
    await store.close()


@pytest.mark.slow
async def test_a_full_disk_under_sqlite_loses_nothing_acknowledged(stage, tmp_path):
    authority, acknowledged = await stage.authority(), set()
    _, most = resource.prlimit(authority.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(authority.pid, resource.RLIMIT_FSIZE, (1_500_000, most))

    async def fill():
        async with Client(stage.address, timeout=3) as client:
            while True:
                acknowledged.add((await client.enqueue("job", os.urandom(50_000).hex())).id)

    with pytest.raises(Unavailable, match="store is unavailable"):
        await fill()
    resource.prlimit(authority.pid, resource.RLIMIT_FSIZE, (most, most))
    await status_where(stage.client(), lambda status: status.leading)
    authority.kill()
    authority.start()
    assert acknowledged <= {run.id for run in await listed(stage.client().get_runs())}
    assert len(acknowledged) > 5


async def test_history_is_exported_as_json_lines(stage, client):
    stage.worker("w")
    for id in ("a", "b\u2028"):
        await client.wait((await client.enqueue("send", {"note": "two\nlines"}, id=id)).run_id)
    runs = [
        json.loads(line) for line in cli("run", "export", "--steps", "--address", stage.address).stdout.splitlines()
    ]
    assert [(run["id"], run["payload"], run["steps"][0]["name"]) for run in runs] == [
        (id, {"note": "two\nlines"}, "email") for id in ("b\u2028", "a")
    ]


async def test_a_rewind_shows_even_if_others_have_moved_etcds_revision_on(stage, etcd):
    stage.store = etcd.url("bumped")
    authority, store = await stage.authority(), open_store(stage.store)
    await stage.client().enqueue("send", id="job")
    authority.kill()
    for _ in range(20):
        lost = await store.commit(
            "neighbour", (await store.head("neighbour")).revision, stored.Head(format=1).SerializeToString(), {}
        )
    await store.close()
    authority.start()
    await stage.client().get_run("job")
    async with WireWorker(stage.address) as worker:
        worker._hello.highest_token = lost.revision - 5
        await worker.beat()
    assert "has been rewound" in (await stage.client().status()).held
