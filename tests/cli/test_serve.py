import contextlib
import json
import subprocess
import sys
import urllib.request

import pytest
from hypothesis import given
from hypothesis import strategies as st

from authority.cli import settings
from authority.cli.parsing import seconds
from chaos.clock import until
from chaos.processes import Process, free_port
from chaos.stage import CLOCKFENCE
from tests.helpers import cli, connected
from worker_sdk import Client, InvalidRequest


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("500ms", 0.5),
        ("15s", 15),
        ("5m", 300),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("7D", 604_800),
        ("2.5", 2.5),
        (3, 3),
    ],
)
def test_durations(text, expected):
    assert seconds(text, "it") == expected


@pytest.mark.parametrize("text", ["", "-5s", "5x", "nan", "1e9", "5M", "1h30", "s", "9" * 400, True, float("nan")])
def test_bad_durations_are_named(text):
    with pytest.raises(InvalidRequest, match="--flag"):
        seconds(text, "--flag")


@given(st.text("0123456789.mshdw -", max_size=12))
def test_any_text_is_a_duration_or_a_clear_error(text):
    with contextlib.suppress(InvalidRequest):
        assert seconds(text, "it") >= 0


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    config = tmp_path / "settings.toml"
    config.write_bytes(
        b'\xef\xbb\xbfNTP = ["a", "b:5"]\r\nskew-budget = "1s"\r\nntp_poll = 2\r\nmax_sample_age = "1m"\r\n'
    )
    monkeypatch.setenv("CLOCKFENCE_SKEW_BUDGET", "2s")
    monkeypatch.setenv("CLOCKFENCE_NTP_POLL", "3s")
    loaded = settings.load({"config": config, "skew_budget": "4s"}, {"clock": "host"})
    assert (loaded.skew_budget, loaded.ntp_poll, loaded.max_sample_age) == (4, 3, 60)
    assert (loaded.ntp, loaded.clock) == ((("a", 123), ("b", 5)), None)


def test_choosing_another_source_drops_the_files_chrony_address(tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text('clock = "chrony"\nchrony = "/srv/chrony/chronyd.sock"\n')
    assert str(settings.load({"config": config, "clock": "chrony"}, {}).chrony) == "/srv/chrony/chronyd.sock"
    assert settings.load({"config": config, "chrony": "[::1]"}, {}).chrony == ("::1", 323)
    assert settings.load({"config": config, "clock": "host"}, {}).chrony is None


def test_only_the_default_address_brings_the_default_http_port():
    assert str(settings.load({}, {"clock": "host"}).http) == "127.0.0.1:7421"
    assert settings.load({"listen": "127.0.0.1:0"}, {"clock": "host"}).http is None


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["serve"], 2, "choose one source"),
        (["serve", "--clock", "host", "--ntp", "127.0.0.1:1"], 2, "choose one source"),
        (["serve", "--ntp", "127.0.0.1:1", "--ntp", "127.0.0.1:1"], 2, "twice"),
        (["dev", "--skew-budget", "soon"], 2, "--skew-budget: 'soon' is not a duration"),
        (["dev", "--listen", "7420"], 2, "--listen: bad address"),
        (["dev", "--listen", "0.0.0.0:7420"], 2, "--insecure"),
        (["dev", "--store", "mysql://x"], 2, "bad store"),
        (["dev", "--store", "sqlite:."], 1, "cannot open the store"),
        (["dev", "--config", "missing.toml"], 2, "cannot read missing.toml"),
        (["worker", "nowhere:worker"], 1, "No module named 'nowhere'"),
        (["worker", "json:loads"], 2, "is not a Worker"),
        (["status", "--address", "a:b"], 2, "bad address"),
    ],
)
@pytest.mark.slow
def test_a_mistake_gets_one_line_that_names_it(tmp_path, args, code, words):
    done = cli(*args, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (code, 1)
    assert words in done.stderr


async def test_dev_serves_from_the_current_folder_and_stops_cleanly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    listen, http = (f"127.0.0.1:{free_port()}" for _ in range(2))
    dev = Process("dev", [*CLOCKFENCE, "dev", "--listen", listen, "--http", http], tmp_path)
    try:
        async with Client(listen) as client:
            await client.schedule(60, "job")
        for path in ("healthz", "readyz"):
            assert urllib.request.urlopen(f"http://{http}/{path}").read() == b"ok\n"  # noqa: ASYNC210
        dev.terminate()
        await until(lambda: dev.exit_code is not None)
    finally:
        dev.kill()
    assert dev.exit_code == 0
    assert (tmp_path / ".clockfence/store.db").exists()


@pytest.mark.slow
async def test_status_for_people_and_for_scripts(stage, client):
    stage.worker("mailer")
    await connected(client)
    await client.enqueue("unhandled")
    shown = cli("status", "--address", stage.address).stdout
    assert all(
        words in shown for words in ("TRUSTED", "this node", "sqlite:", "1 due", "mailer/", stage.ntp[0].address)
    )
    status = json.loads(cli("status", "--json", env={"CLOCKFENCE_ADDRESS": stage.address}).stdout)
    assert (status["clock"]["state"], status["backlog"], status["workers"][0]["actions"]) == ("TRUSTED", 1, ["send"])


@pytest.mark.slow
def test_the_demo(store_url):
    done = cli("demo", "--store", store_url)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "The provider counted 3 calls, and expected 3.")
    assert all(words in done.stdout for words in ("CLOCK_UNCERTAIN", "StaleToken", "EXPIRED"))


def test_the_sdk_and_the_host_clock_work_without_linuxs_own_calls():
    code = """
import os, sys, time
del time.CLOCK_BOOTTIME, os.waitid
from authority.clock import system
from worker_sdk import _clock
sys.platform = "darwin"
assert system.read().mono <= system.mono() and _clock.now() <= _clock.now() and system.kernel_error_us() is None
"""
    subprocess.run([sys.executable, "-c", code], check=True)
