import asyncio
import contextlib
import json
import logging
import queue
import socket
import sqlite3
import threading
import urllib.request
from datetime import timedelta

import pytest
import structlog

from authority import Authority
from authority.store.wire import records_pb2 as stored
from chaos.ntp_server import NtpServer
from chaos.processes import free_port
from tests.embedding.programs import do_some_work
from worker_sdk import Client, ClockfenceError, InvalidRequest, SyncClient, Unavailable
from worker_sdk.address import parse_address


@pytest.fixture
def embed(tmp_path):
    return lambda **settings: Authority(**{"store": f"sqlite:{tmp_path}/store.db", "clock": "host"} | settings)


def authority_threads():
    return [thread for thread in threading.enumerate() if thread.name == "clockfence-authority"]


def write_a_newer_format(tmp_path):
    """As a later release would, on taking the lead."""
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as db, db:
        head = stored.Head(format=99).SerializeToString()
        db.execute("UPDATE heads SET revision = revision + 1, value = ?, checksum = NULL", [head])


def test_it_leads_on_entry_and_its_port_closes_on_exit(embed):
    with embed() as authority, SyncClient(authority.address) as client:
        address = parse_address(authority.address)
        status = client.status()
        client.schedule(3600, "job", id="kept")
    assert address.host == "127.0.0.1"
    assert status.leading
    assert status.clock.state == "TRUSTED"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)

    with authority, SyncClient(authority.address) as client:
        assert client.get_run("kept").state == "READY"


async def test_it_runs_work_in_an_async_program(embed):
    async with embed() as authority:
        await do_some_work(authority.address)
    assert not authority_threads()


def test_a_second_one_stands_by_and_takes_over(embed):
    first = embed()
    first.start()
    with contextlib.ExitStack() as stack:
        stack.callback(first.stop)
        second = stack.enter_context(embed())
        client = stack.enter_context(SyncClient(second.address))
        assert client.status().leader == first.address
        client.schedule(3600, "job", id="before")
        first.stop()
        client.schedule(3600, "job", id="after")
        assert client.status().leader == second.address


def test_it_takes_the_settings_of_serve_as_python_values(embed, tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text('namespace = ["mail"]\nskew_budget = "9s"\n')
    http = f"127.0.0.1:{free_port()}"
    with contextlib.closing(NtpServer()) as server:
        source = {"clock": None, "ntp": [server.address], "ntp_poll": 0.05}
        authority = embed(config=config, skew_budget=timedelta(seconds=2), http=http, **source)
        with authority, SyncClient(authority.address, namespace="mail") as client:
            clock = client.clock()
            assert urllib.request.urlopen(f"http://{http}/readyz").read() == b"ok\n"
    assert clock.kind == "ntp"
    assert clock.skew_budget == 2


def test_the_environment_does_not_steer_it(embed, monkeypatch, tmp_path):
    monkeypatch.setenv("CLOCKFENCE_SKEW_BUDGET", "9s")
    monkeypatch.setenv("CLOCKFENCE_CONFIG", str(tmp_path / "missing.toml"))
    with embed() as authority, SyncClient(authority.address) as client:
        assert client.clock().skew_budget == 0.5


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"skew_budgit": 1}, "did you mean skew_budget"),
        ({"skew_budget": "soon"}, "skew_budget: 'soon' is not a duration"),
        ({"clock": None}, 'choose one source of time: .* clock="host"'),
        ({"clock": "sundial"}, "clock: expected chrony or kernel or host"),
        ({"listen": 7420}, "listen: expected text"),
        ({"listen": "192.0.2.1:0"}, "needs tls_cert and tls_key.* insecure=True"),
        ({"chrony": "/nowhere/chronyd.sock"}, 'chrony needs clock="chrony"'),
        ({"start_timeout": -1}, "start_timeout"),
        ({"on_failure": "exit"}, "on_failure must be a plain function"),
    ],
)
def test_a_bad_setting_is_named_before_anything_starts(embed, settings, words):
    with pytest.raises(InvalidRequest, match=words):
        embed(**settings)


def test_it_has_an_address_only_while_it_runs_and_runs_only_once(embed):
    authority = embed()
    with pytest.raises(InvalidRequest, match="not running"):
        SyncClient(authority.address)
    with authority, pytest.raises(InvalidRequest, match="already running"):
        authority.start()


async def test_a_failure_to_start_is_raised_on_entry(embed, tmp_path):
    unusable = embed(store=f"sqlite:{tmp_path}")
    with pytest.raises(ClockfenceError, match="cannot open the store"):
        unusable.start()
    with pytest.raises(ClockfenceError, match="cannot open the store"):
        await unusable.__aenter__()
    assert not authority_threads()


def test_entering_gives_up_on_a_store_that_does_not_answer(embed):
    with pytest.raises(Unavailable, match=r"not ready within 0\.2 s"):
        embed(store=f"etcd://127.0.0.1:{free_port()}", start_timeout=0.2).start()
    assert not authority_threads()


async def test_a_cancelled_entry_leaves_nothing_running(embed):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01), embed(store=f"etcd://127.0.0.1:{free_port()}"):
            pass
    assert not authority_threads()


def test_a_fatal_error_is_reported_at_once_and_raised_on_exit(embed, tmp_path):
    failures = queue.SimpleQueue()
    authority = embed(on_failure=failures.put)
    authority.start()
    write_a_newer_format(tmp_path)
    assert "has format 99" in str(failures.get(timeout=30))
    with pytest.raises(ClockfenceError, match="has format 99"):
        authority.stop()


async def test_a_fatal_error_interrupts_an_async_block(embed, tmp_path):
    async def host():
        async with embed():
            write_a_newer_format(tmp_path)
            await asyncio.Event().wait()

    with pytest.raises(ClockfenceError, match="has format 99"):
        await host()
    assert asyncio.current_task().cancelling() == 0


async def test_its_log_goes_through_logging_whatever_structlog_is_set_to(embed, caplog):
    caplog.set_level(logging.INFO, "clockfence.authority")
    with structlog.testing.capture_logs() as through_structlog:
        async with embed(log_format="json") as authority, Client(authority.address) as client:
            await client.accept_clock()
    records = [record for record in caplog.records if record.name == "clockfence.authority"]
    levels = {json.loads(record.message)["event"]: record.levelname for record in records}
    assert through_structlog == []
    assert levels["leading"] == "INFO"
    assert levels["audit"] == "INFO"
    assert levels["clock_accepted"] == "WARNING"
