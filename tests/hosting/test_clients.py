"""One client, in forks, greenlets, threads and loops."""

import asyncio
import gc
import socket

import grpc
import pytest
import trustme

from authority.store.url import open_store
from chaos.clock import until
from chaos.processes import free_port
from tests.helpers import listed
from tests.hosting.programs import run_program
from worker_sdk import Client, InvalidRequest, SyncClient, Tls, Unavailable, _dial, _fork


async def scheduled(client):
    return sorted(schedule.id for schedule in await listed(client.get_schedules()))


async def test_small_frames_are_sent_without_delay(client):
    await client.status()
    connected = [one for one in _fork._sockets if one.fileno() >= 0]
    assert {one.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) for one in connected} == {1}


async def test_both_clients_work_on_both_sides_of_forks_made_during_calls(stage, client):
    await run_program(
        stage,
        """
        import asyncio, gc, os, threading
        from worker_sdk import Client, SyncClient

        blocking, client, done = SyncClient(), Client(), threading.Event()
        asyncio.run(client.status())

        def keep_calling():
            while not done.is_set():
                blocking.status()

        (busy := threading.Thread(target=keep_calling)).start()
        for number in range(5):
            if (pid := os.fork()) == 0:
                blocking.enqueue("job", id=f"child{number}")
                asyncio.run(client.enqueue("job", id=f"async{number}"))
                blocking.close()
                gc.collect()
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0
            blocking.enqueue("job", id=f"parent{number}")
        done.set()
        busy.join()
        """,
    )
    assert await scheduled(client) == [f"{who}{number}" for who in ("async", "child", "parent") for number in range(5)]


async def test_a_forked_child_neither_holds_nor_releases_its_parents_lease(stage, client):
    printed = await run_program(
        stage,
        """
        import os, sys
        from worker_sdk import SyncClient

        client = SyncClient()
        with client.lease("profile") as lease:
            if (pid := os.fork()) == 0:
                sys.exit(int(lease.held))
            print(os.waitpid(pid, 0)[1], lease.held, client.is_current(lease.token, lease="profile"))
        """,
    )
    assert printed == "0 True True\n"


@pytest.mark.parametrize("when", ["before the import", "after a call", "never"])
async def test_a_greenlet_that_waits_lets_the_others_run(stage, client, when):
    printed = await run_program(
        stage,
        f"""
        from gevent import monkey
        if {when!r} == "before the import":
            monkey.patch_all()
        import asyncio, gevent
        from worker_sdk import SyncClient

        client = SyncClient({stage.address.replace("127.0.0.1", "localhost")!r})
        client.enqueue("job", id="awaited")
        if {when!r} == "after a call":
            monkey.patch_all(ssl=False)
        waiting = gevent.spawn(client.wait, "awaited")
        gevent.sleep(0)

        def give_up():
            with gevent.Timeout(0.05, False):
                client.wait("awaited")

        gevent.spawn(give_up).get()
        gevent.spawn(client.cancel_run, "awaited").get()
        print(waiting.get().state, asyncio._get_running_loop())
        """,
    )
    assert printed == "CANCELLED None\n"


async def test_a_worker_under_gevent_says_what_to_do_instead(stage, client):
    printed = await run_program(
        stage,
        """
        from gevent import monkey; monkey.patch_all()
        import asyncio
        from worker_sdk import InvalidRequest, Worker

        (worker := Worker()).handler("job")(print)
        try:
            asyncio.run(worker.run())
        except InvalidRequest as error:
            print(error)
        """,
    )
    assert "clockfence worker" in printed


async def test_one_client_serves_many_loops_and_leaves_no_socket_open(stage, client):
    def open_sockets():
        return sum(one.fileno() >= 0 for one in list(_fork._sockets))

    def requests(thread):
        for number in range(5):
            asyncio.run(shared.enqueue("job", id=f"{thread}-{number}"))

    gc.collect()
    shared, before = Client(stage.address), open_sockets()
    await asyncio.gather(*(asyncio.to_thread(requests, thread) for thread in range(4)))
    assert open_sockets() <= before
    assert len(await scheduled(client)) == 20


async def test_a_client_that_is_dropped_closes_its_connection(stage, client):
    before = set(_fork._sockets)
    await asyncio.to_thread(lambda: SyncClient(stage.address).status())

    def is_closed():
        gc.collect()
        return all(one.fileno() < 0 for one in set(_fork._sockets) - before)

    await until(is_closed, "the socket to close")


async def test_unavailable_names_the_present_cause(stage):
    address = f"127.0.0.1:{free_port()}"
    async with Client(address, timeout=1) as client:
        with pytest.raises(Unavailable, match="Connection refused"):
            await client.status()
        authority = await stage.authority("--listen", address)
        client.calls.timeout_s = 30
        await client.status()
        client.calls.timeout_s = 1
        authority.freeze()
        await until(authority.is_frozen)
        with pytest.raises(Unavailable, match=rf"\({address}: no answer[^;]*\)"):
            await client.status()


@pytest.mark.parametrize("fate", ["kill", "freeze"])
@pytest.mark.slow
async def test_a_name_is_followed_to_its_new_address(stage, monkeypatch, fate):
    port, hosts = free_port(), ["127.0.0.1"]

    async def look_up(address):
        return [_dial.Endpoint(socket.AF_INET, (hosts[0] if address.host == "authority.test" else address.host, port))]

    old = await stage.authority("--listen", f"127.0.0.1:{port}")
    new = await stage.authority("--listen", f"127.0.0.2:{port}", "--store", f"sqlite:{stage.folder / 'new.db'}")
    async with Client(new.address) as direct:
        await direct.enqueue("job", id="only on the new one")
    monkeypatch.setattr(_dial, "look_up", look_up)
    monkeypatch.setattr("worker_sdk._channel._TICKS_TO_GIVE_UP", 10**6)  # Only the name can end the old connection.
    async with Client(f"authority.test:{port}") as client:
        assert await scheduled(client) == []
        hosts[0] = "127.0.0.2"
        getattr(old, fate)()
        await until(lambda: fate == "kill" or old.is_frozen())
        assert await scheduled(client) == ["only on the new one"]


async def test_tls_without_a_ca_trusts_what_the_environment_names(stage, pki, monkeypatch):
    authority = stage.start_authority("--tls-cert", str(pki / "server.pem"), "--tls-key", str(pki / "server.key"))
    credentials = grpc.ssl_channel_credentials((pki / "ca.pem").read_bytes())
    async with Client(authority.address, tls=credentials) as client:
        await client.status()
    async with Client(authority.address, tls=True, timeout=0.2) as client:

        async def is_refused():
            with pytest.raises(Unavailable) as refusal:
                await client.status()
            return "certificate is not trusted" in str(refusal.value)

        await until(is_refused)
    monkeypatch.setenv("SSL_CERT_FILE", str(pki / "ca.pem"))
    async with Client(authority.address, tls=True) as client:
        await client.status()


async def test_etcd_tls_without_a_ca_trusts_what_the_environment_names(own_etcd, pki, monkeypatch):
    etcd = own_etcd("--cert-file", str(pki / "server.pem"), "--key-file", str(pki / "server.key"), scheme="https")
    monkeypatch.setenv("SSL_CERT_FILE", str(pki / "ca.pem"))
    store = open_store(f"{etcd.url('roots')}?tls=true")

    async def answers():
        [outcome] = await asyncio.gather(store.heads(), return_exceptions=True)
        return outcome == {}

    await until(answers, "etcd to answer")
    await store.close()


def test_a_bad_tls_file_is_named(tmp_path, pki):
    (tmp_path / "empty.pem").touch()
    trustme.CA().private_key_pem.write_to_path(tmp_path / "other.key")
    with pytest.raises(InvalidRequest, match=r"empty\.pem holds no certificate"):
        Client(tls=tmp_path / "empty.pem")
    with pytest.raises(InvalidRequest, match=r"other\.key are not a certificate and its"):
        Client(tls=Tls(pki / "ca.pem", pki / "client.pem", tmp_path / "other.key"))


async def test_code_that_holds_a_lease_does_not_wait_for_itself(stage, client):
    async def take():
        async with client.lease("profile"):
            return "taken"

    def take_twice():
        with SyncClient(stage.address) as blocking, blocking.lease("profile"), blocking.lease("profile"):
            pass

    async with client.lease("profile"):
        for nested in (take(), asyncio.gather(take())):
            with pytest.raises(InvalidRequest, match="already held"):
                await nested
        independent = asyncio.create_task(take())
        await client.status()
    assert await independent == "taken"
    with pytest.raises(InvalidRequest, match="already held"):
        await asyncio.to_thread(take_twice)


async def test_clean_up_by_the_garbage_collector_is_silent_at_exit_and_on_the_clients_thread(stage, client):
    await run_program(
        stage,
        """
        import gc, threading
        from worker_sdk import SyncClient

        class Owner:
            def __init__(self, name):
                self.client, self.cycle = SyncClient(), self
                self.holding = self.hold(name)
                next(self.holding)

            def hold(self, name):
                with self.client.lease(name):
                    yield

            def __del__(self):
                self.client.close()

        gc.disable()
        loop, collected = Owner("collected").client._loop, threading.Event()
        loop.call_soon_threadsafe(lambda: (gc.collect(), collected.set()))
        collected.wait()
        left_to_the_end = Owner("left")
        """,
    )


async def test_loops_that_are_never_closed_do_not_pile_up(stage, client):
    printed = await run_program(
        stage,
        """
        import asyncio, gc, os
        from worker_sdk import Client

        client = Client()
        for _ in range(60):
            asyncio.new_event_loop().run_until_complete(client.enqueue("job"))
        gc.collect()
        print(len(os.listdir("/proc/self/fd")))
        """,
    )
    assert int(printed) < 60


async def test_a_lease_is_not_awaited_by_its_holder_across_threads_and_loops(stage, client):
    blocking = SyncClient(stage.address)

    def ask_blocking():
        with pytest.raises(InvalidRequest, match="already held"), blocking.lease("mine", wait=1):
            pass

    async def ask():
        with pytest.raises(InvalidRequest, match="already held"):
            async with client.lease("mine", wait=1):
                pass

    def hold_and_run_a_loop():
        with blocking.lease("mine"):
            asyncio.run(ask())

    await asyncio.to_thread(hold_and_run_a_loop)
    async with client.lease("mine"):
        ask_blocking()
        await asyncio.to_thread(ask_blocking)
        await asyncio.to_thread(asyncio.run, ask())
    blocking.close()
