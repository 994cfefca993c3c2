"""etcd's TLS, logins, compaction and quota."""

import asyncio
import os

import aiohttp
import pytest

from authority.store.contract import StoreError, StoreFull, Usage
from authority.store.etcd_member import Compacted
from authority.store.url import open_store
from authority.store.wire import kv_pb2 as kv
from chaos.clock import until
from tests.helpers import listed, status_where
from worker_sdk import InvalidRequest, LimitExceeded, Worker

MIB = 1024**2
SMALL = ("--quota-backend-bytes", str(16 * MIB))


@pytest.mark.slow
async def test_tls_with_a_client_certificate(stage, own_etcd, pki):
    files = ("--cert-file", pki / "server.pem", "--key-file", pki / "server.key", "--trusted-ca-file", pki / "ca.pem")
    etcd = own_etcd(*map(str, files), "--client-cert-auth", *SMALL, scheme="https")
    await stage.authority("--store", f"{etcd.url()}?ca={pki}/ca.pem&cert={pki}/client.pem&key={pki}/client.key")
    assert (await stage.client().enqueue("send")).created
    await status_where(stage.client(), lambda status: status.store_quota == 16 * MIB)
    with pytest.raises(StoreError):
        await (anonymous := open_store(f"{etcd.url()}?ca={pki}/ca.pem")).head("n")
    await anonymous.close()


async def test_a_login_that_expires_is_renewed_and_its_password_is_never_shown(stage, own_etcd):
    etcd, password = own_etcd("--bcrypt-cost", "4"), "s3cret/@"
    root = {"name": "root", "password": password}
    async with aiohttp.ClientSession(f"http://{etcd.addresses[0]}") as admin:
        steps = {"user/add": root, "role/add": {"name": "root"}, "user/grant": {"user": "root", "role": "root"}}
        for path, body in (steps | {"enable": {}}).items():
            assert (await admin.post(f"/v3/auth/{path}", json=body)).status == 200
    authority = await stage.authority("--store", f"etcd://root:s3cret%2F%40@{etcd.addresses[0]}")
    client = stage.client()
    await client.enqueue("send", id="before")
    etcd.members[0].kill()  # A restart forgets every login.
    etcd.members[0].start()
    await client.enqueue("send", id="after")
    assert len(await listed(client.get_runs())) == 2
    assert "s3cret" not in authority.output() + repr(await client.status())

    with pytest.raises(StoreError, match="authentication failed"):
        await (wrong := open_store(f"etcd://root:guess@{etcd.addresses[0]}")).head("n")
    await wrong.close()


@pytest.mark.parametrize("url", ["etcd://u:s3cret@", "etcd://u:s3@cret@h", "etcd:/u:s3cret@h", "etcd://h?s3cret"])
def test_a_bad_url_does_not_show_its_password(url):
    with pytest.raises(InvalidRequest) as refused:
        open_store(url)
    assert "cret" not in str(refused.value)


async def put_foreign(store, value=b"theirs"):
    put = kv.RequestOp(put=kv.PutRequest(key=b"/registry/pods", value=value))
    return (await store._client.call("KV/Txn", kv.TxnRequest(success=[put]), kv.TxnResponse)).header.revision


async def is_compacted(store, revision):
    try:
        await store._client.call("KV/Range", kv.RangeRequest(key=b"x", revision=revision), kv.RangeResponse)
    except Compacted:
        return True
    return False


async def test_only_an_etcd_that_is_ours_is_compacted_and_never_under_a_backup(own_etcd):
    etcd, grown = own_etcd(), Usage(9, 10)
    store, other, forced = (open_store(etcd.url(tail)) for tail in ("a", "b", "a?compact=always"))
    head = await other.commit("n", 0, b"h", {b"key": b"old"})
    async with other.snapshot() as backup:
        await other.commit("n", head.revision, b"h2", {b"key": b"new"})
        async with other.snapshot():
            pass
        await store.tidy(grown)
        assert await backup.scan("n", b"", b"z", 9) == [(b"key", b"old")]
    await store.tidy(grown)
    assert await is_compacted(store, head.revision)

    theirs = await put_foreign(store)
    await put_foreign(store)
    await store.tidy(grown)
    await store.reclaim()
    assert not await is_compacted(store, theirs)
    await forced.tidy(grown)
    assert await is_compacted(store, theirs)
    for opened in (store, other, forced):
        await opened.close()


@pytest.mark.slow
async def test_near_its_quota_new_work_is_refused_and_old_work_finishes(stage, own_etcd):
    await stage.authority("--store", own_etcd(*SMALL).url())
    client, accepted = stage.client(), []
    await status_where(client, lambda status: status.store_quota)

    async def fill():
        while True:
            accepted.append(await client.enqueue("job", os.urandom(100_000).hex()))

    with pytest.raises(LimitExceeded, match="near its quota"):
        await fill()
    worker, done = Worker(stage.address), set()
    worker.handler("job")(lambda run: done.add(run.id))
    async with worker:
        await status_where(client, lambda status: status.leading and not (status.runs or status.no_room))
    assert len(done) == len(accepted) > 30
    assert (await client.enqueue("job", os.urandom(100_000).hex())).created


async def test_it_recovers_from_nospace_by_itself(stage, own_etcd):
    etcd = own_etcd(*SMALL)
    authority, client = await stage.authority("--store", etcd.url()), stage.client()
    await client.enqueue("send", id="job")
    authority.freeze()
    junk = open_store(etcd.url("junk"))

    async def fill():
        while True:
            await junk.commit("n", (await junk.head("n")).revision, b"h", {b"key": os.urandom(MIB)})

    with pytest.raises(StoreFull):
        await fill()
    await junk.close()
    authority.thaw()
    stage.worker("w")
    assert (await client.wait("job")).state == "SUCCEEDED"


@pytest.mark.slow
async def test_at_the_quota_history_is_pruned_without_a_put(stage, own_etcd):
    url = own_etcd().url("clockfence?compact=never")
    authority, client, store = await stage.authority("--store", url, own_clock=True), stage.client(), open_store(url)
    worker = Worker(stage.address, concurrency=200)
    worker.handler("job")(lambda run: os.urandom(900).hex())
    async with worker:
        await asyncio.gather(*(client.enqueue("job", os.urandom(900).hex()) for _ in range(500)))
        await status_where(client, lambda status: not status.runs)
    await client.enqueue("job", id="pending")

    def alarm(action):
        request = kv.AlarmRequest(action=action, member_id=1, alarm=kv.ALARM_TYPE_NOSPACE)
        return store._client.call("Maintenance/Alarm", request, kv.Nothing)

    async def is_pruned():
        return len(await store.scan("default", b"done/run/", b"done/run0", 500)) < 100

    # An hour later, on an etcd that is full, and is not this authority's to mend.
    authority.kill()
    await alarm(1)
    stage.shift_ntp(3600)
    authority.step_clock(3600)
    authority.argv += ["--store-quota", "1MiB"]
    authority.start()
    await until(is_pruned)
    assert "space exceeded" in (await client.status()).store_problem
    await alarm("ACTION_DEACTIVATE")
    assert (await client.get_run("pending")).state == "READY"
    await store.close()


async def test_the_largest_values_fit_etcds_default_limits_as_steps_and_events(stage, etcd):
    await stage.authority("--store", etcd.url("large"))
    client, worker, text = stage.client(), Worker(stage.address), os.urandom(MIB - 1).hex()

    @worker.handler("job")
    async def job(run):
        echoed = await run.effect("echo", lambda permit: run.payload[::-1], input=run.payload)
        return echoed if await run.wait_for_event("go") == run.payload.upper() else None

    async with worker:
        await client.enqueue("job", text, id="job")
        await client.send_event("job", "go", text.upper())
        assert (await client.wait("job")).result == text[::-1]


async def test_reads_add_nothing_to_the_raft_log(own_etcd):
    etcd = own_etcd()
    store = open_store(etcd.url())
    records = {b"%04d" % number: b"v%d" % number for number in range(300)}
    await store.commit("n", 0, b"h", records)
    before = await raft_index(etcd)
    assert await store.get("n", list(records)) == list(records.values())
    assert await raft_index(etcd) == before
    await store.close()


async def raft_index(etcd):
    async with aiohttp.ClientSession(f"http://{etcd.addresses[0]}") as admin:
        return (await (await admin.post("/v3/maintenance/status", json={})).json())["raftIndex"]


@pytest.mark.parametrize("is_compacting", [False, True])
async def test_a_read_of_many_keys_sees_one_moment(own_etcd, is_compacting):
    url = own_etcd().url()
    reader, writer = open_store(url), open_store(url)
    head = await writer.commit("n", 0, b"h", {b"last": b"record"})
    call = reader._client.call

    async def move_the_record_after_one_call(*arguments):
        reader._client.call = call
        answer = await call(*arguments)
        await writer.commit("n", head.revision, b"h2", {b"last": None, b"first": b"record"})
        if is_compacting:
            await writer.tidy(Usage(9, 10))
        return answer

    reader._client.call = move_the_record_after_one_call
    found = await reader.get("n", [b"first", *[b"other"] * 300, b"last"])
    assert found.count(b"record") == 1
    await reader.close()
    await writer.close()
