"""A real chronyd, as an NTP server and as this host's time daemon. With -x, it never touches the machine's clock."""

import getpass
import json
import shutil
import tempfile
from pathlib import Path

import pytest

from authority.clock.bound import Sample
from authority.clock.chrony import ChronySource
from chaos.clock import until
from chaos.processes import Process, free_port
from tests.helpers import cli
from worker_sdk import ClockState
from worker_sdk.address import parse_address

HOUR_S = 3600
TRUSTED, UNCERTAIN = ClockState
# free_port holds the port's UDP twin on 127.0.0.1, so chronyd takes it on another loopback address.
HOST = "127.0.0.2"


class Chronyd(Process):
    def __init__(self, folder, *lines, offset_s=0):
        chronyd = shutil.which("chronyd")
        assert chronyd, "put chronyd on PATH, as .ci/run does"
        ntp_port, command_port = free_port(), free_port()
        self.ntp = f"{HOST}:{ntp_port}"
        self.udp = f"{HOST}:{command_port}"
        self.socket = folder / "chronyd.sock"
        self.as_source = f"server {HOST} port {ntp_port} minpoll -4 maxpoll -4"
        own = [f"bindaddress {HOST}", f"port {ntp_port}", "allow 127.0.0.0/8", f"pidfile {folder}/chronyd.pid"]
        commands = [f"bindcmdaddress {HOST}", f"cmdport {command_port}", f"bindcmdaddress {self.socket}"]
        (folder / "chrony.conf").write_text("\n".join([*own, *commands, *lines, ""]))
        # -4: do not listen on IPv6, which `bindaddress` leaves open.
        argv = [chronyd, "-x", "-d", "-4", "-U", "-u", getpass.getuser(), "-f", str(folder / "chrony.conf")]
        super().__init__("chronyd", argv, folder, own_clock=bool(offset_s), clock_offset_s=offset_s)

    async def answer(self):
        self.check_alive()
        return (await ChronySource(parse_address(self.udp), grace_us=10**8).ask())["chrony"]

    async def is_up(self):
        return "stopped" not in str(await self.answer())

    async def is_synchronised(self):
        answer = await self.answer()
        return isinstance(answer, Sample) and answer.bound.latest - answer.bound.earliest < 50_000


@pytest.fixture
def chronyd():
    started = []
    # The path of a Unix socket must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory() as folder:

        async def start(*lines, offset_s=0):
            started.append(daemon := Chronyd(Path(tempfile.mkdtemp(dir=folder)), *lines, offset_s=offset_s))
            await until(daemon.is_up, "chronyd to answer")
            return daemon

        yield start
        for daemon in started:
            daemon.kill()


@pytest.fixture
def synchronised(chronyd):
    """Starts a server whose time is off by `offset_s`, and a chronyd that follows it."""

    async def start(offset_s=0):
        server = await chronyd("local stratum 8", offset_s=offset_s)
        daemon = await chronyd(server.as_source)
        await until(daemon.is_synchronised, "chronyd to synchronise")
        return server, daemon

    return start


def check(*flags):
    done = cli("clock", "check", "--json", *flags)
    return done.returncode, json.loads(done.stdout)


async def says(authority, words):
    async def has_the_reason():
        return words in (await authority.clock_is(UNCERTAIN)).reason

    return await until(has_the_reason, f"the reason {words!r}")


async def test_chronyd_works_as_an_ntp_server(either, synchronised):
    _, daemon = await synchronised()
    await either.authority("--ntp", daemon.ntp)
    client = either.client()
    either.worker("w")
    run = await client.wait((await client.schedule(0.2, "send")).run_id)
    assert (run.state, run.clock.source) == ("SUCCEEDED", "ntp")
    assert either.provider.calls()[0].at_s >= run.not_before.timestamp()


async def test_a_server_on_its_local_clock_counts_only_if_the_operator_says_so(stage, chronyd):
    server = await chronyd("local stratum 8")
    assert await says(stage.start_authority("--ntp", server.ntp), "127.127.1.1")
    await stage.authority("--ntp", server.ntp, "--ntp-allow-local")


@pytest.mark.parametrize("transport", ["socket", "udp"])
async def test_work_runs_on_chronys_bound_until_chrony_stops(stage, synchronised, transport):
    _, daemon = await synchronised()
    authority = await stage.authority("--clock", "chrony", "--chrony", str(getattr(daemon, transport)))
    client = stage.client()
    stage.worker("w")
    run = await client.wait((await client.schedule(0.2, "send")).run_id)
    assert (run.state, run.clock.source) == ("SUCCEEDED", "chrony")
    assert stage.provider.calls()[0].at_s >= run.not_before.timestamp()

    daemon.kill()
    assert await says(authority, "chronyd is stopped")
    held = await client.enqueue("send")
    assert (await client.get_run(held.run_id)).verdict == "CLOCK_UNCERTAIN"

    (daemon.socket.parent / "chronyd.pid").unlink()
    daemon.start()
    assert (await client.wait(held.run_id)).state == "SUCCEEDED"


@pytest.mark.parametrize(("offset_s", "words"), [(HOUR_S, "1 h behind"), (-5, "5 s ahead of")])
async def test_a_host_that_chrony_knows_to_be_off_is_seen_to_be_off(stage, synchronised, offset_s, words):
    _, daemon = await synchronised(offset_s)
    flags = ("--clock", "chrony", "--chrony", str(daemon.socket))
    code, report = check(*flags)
    assert code == 1
    assert report["offset"] == pytest.approx(-offset_s, abs=0.1)
    assert list(daemon.socket.parent.glob("*.sock")) == [daemon.socket]
    assert await says(stage.start_authority(*flags), words)


async def test_the_check_passes_on_a_synchronised_chrony(synchronised):
    _, daemon = await synchronised()
    code, report = check("--clock", "chrony", "--chrony", daemon.udp)
    assert code == 0
    assert 0 < report["bound"] < 0.5


@pytest.mark.parametrize(("lines", "words"), [((), "not synchronised"), (("local stratum 8",), "`local` reference")])
async def test_a_chrony_without_a_source_gives_no_bound(chronyd, lines, words):
    code, report = check("--clock", "chrony", "--chrony", (await chronyd(*lines)).udp)
    assert code == 1
    assert words in report["reason"]


async def test_a_chrony_whose_source_has_gone_is_stale(stage, synchronised):
    server, daemon = await synchronised()
    authority = await stage.authority("--clock", "chrony", "--chrony", daemon.udp)
    server.kill()
    assert await says(authority, "stale")


async def test_a_frozen_chrony_is_reported(synchronised):
    _, daemon = await synchronised()
    daemon.freeze()
    await until(daemon.is_frozen)
    assert "no answer" in await daemon.answer()


@pytest.mark.parametrize("step_s", [5, -5])
@pytest.mark.parametrize("has_updates", [False, True])
async def test_a_step_that_chrony_has_not_measured_is_not_followed(stage, synchronised, step_s, has_updates):
    server, daemon = await synchronised()
    if not has_updates:
        server.kill()
    flags = ("--clock", "chrony", "--chrony", daemon.udp, "--max-sample-age", "100s")
    authority = await stage.authority(*flags, own_clock=True)
    client = stage.client()
    authority.step_clock(step_s)
    stepped = await client.clock()

    async def has_asked_chrony_again():
        clock = await client.clock()
        return (clock.earliest - stepped.earliest).total_seconds() > clock.sources[0].age + 1 and clock

    clock = await until(has_asked_chrony_again)
    assert clock.state == UNCERTAIN
    assert clock.offset == pytest.approx(step_s, abs=0.1)

    authority.step_clock(0)
    await authority.clock_is(TRUSTED)
