"""`clockfence clock check`, against NTP servers on loopback."""

import contextlib
import json

import pytest

from chaos.ntp_server import NtpServer
from tests.helpers import cli

pytestmark = pytest.mark.slow


@pytest.fixture
def servers():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(NtpServer())) for _ in range(3)]


def check(servers, *flags):
    return cli("clock", "check", *(f"--ntp={server.address}" for server in servers), *flags)


def test_it_asks_each_server_once_and_outvotes_a_liar(servers):
    servers[0].offset_s = 3600
    done = check(servers)
    assert done.returncode == 0
    assert [server.requests for server in servers] == [1, 1, 1]
    assert all(server.address in done.stdout for server in servers)
    assert "it disagrees with the others" in done.stdout
    assert "at most" in done.stdout
    assert "TRUSTED" in done.stdout


@pytest.mark.parametrize(("budget", "code", "state"), [("500ms", 1, "CLOCK_UNCERTAIN"), ("1m", 0, "TRUSTED")])
def test_the_budget_decides_the_exit_status(servers, budget, code, state):
    for server in servers:
        server.offset_s = 10
    done = check(servers, "--json", "--skew-budget", budget)
    report = json.loads(done.stdout)
    assert done.returncode == code
    assert report["state"] == state
    assert report["bound"] == pytest.approx(10.25, abs=0.25)
    assert [source["offset"] for source in report["sources"]] == pytest.approx([-10] * 3, abs=0.5)


def test_a_missing_chrony_is_a_failure_with_its_reason(tmp_path):
    done = cli("clock", "check", "--clock", "chrony", "--chrony", "chronyd.sock", cwd=tmp_path)
    assert done.returncode == 1
    assert "chronyd is stopped" in done.stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "say what to measure"),
        (["--clock", "host"], "say what to measure"),
        (["--clock", "kernel", "--ntp", "127.0.0.1:1"], "choose one source"),
        (["--chrony", "127.0.0.1:1"], "--chrony needs --clock chrony"),
        (["--clock", "chrony", "--chrony", "323"], "--chrony: bad address"),
    ],
)
def test_bad_usage_says_what_to_pass(flags, words):
    done = cli("clock", "check", *flags)
    assert done.returncode == 2
    assert words in done.stderr
