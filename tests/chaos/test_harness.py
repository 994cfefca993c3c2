"""The harness itself. CI plays every scenario with `clockfence chaos run`."""

import os
import re
import signal
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from chaos.checker import check
from chaos.clock import until
from chaos.history import Fault, History, Job
from chaos.provider import Entry
from chaos.report import page
from chaos.stage import CLOCKFENCE
from tests.helpers import cli

OWN = """
from chaos.scenario import scenario
from worker_sdk import Worker

worker = Worker("elsewhere.invalid:1", namespace="production")


@worker.handler("greet")
def greet(run):
    name = run.step("look up", lambda: run.payload["name"])
    run.effect("mail", lambda permit: open("sent", "a").write(name) / 0)  # An error is no licence to repeat it.


@scenario()
async def nap(world):
    with world.frozen(world.workers[0]):
        await world.linger(0.5)
"""


@pytest.mark.slow
def test_a_naive_worker_is_reported_as_a_duplicate(tmp_path):
    reports = ("--report", tmp_path / "report.html", "--junit", tmp_path / "junit.xml")
    done = cli("chaos", "run", "worker-killed-in-effect", "--seed", 5, "--worker", "chaos.handlers:naive", *reports)
    assert done.returncode == 1
    assert all(words in done.stdout for words in ("P6: a duplicate", "--seed 5", "call email"))
    assert "duplicate" in ElementTree.parse(tmp_path / "junit.xml").find("testcase/failure").text
    assert 'class="wrong" transform' in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_users_handlers_run_in_a_users_scenario(tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    done = cli("chaos", "run", "mine:nap", "--worker", "mine:worker", "--payload", 'greet={"name": "x"}', cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert abs(len((tmp_path / "sent").read_text()) - int(re.search(r"(\d+) effects", done.stdout)[1])) <= 1
    done = cli("chaos", "run", "mine:nap", "--worker", "mine:worker", cwd=tmp_path)
    assert (done.returncode, "greet fails without any fault: TypeError" in done.stderr) == (2, True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
async def test_an_interruption_leaves_no_process_and_no_file(tmp_path, stop):
    def children():
        return Path(f"/proc/{harness.pid}/task/{harness.pid}/children").read_text().split()

    def is_any_frozen():
        return any(") T " in Path(f"/proc/{pid}/stat").read_text() for pid in children())

    command = [*CLOCKFENCE, "chaos", "run", "leader-frozen"]
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **options) as harness:
        await until(is_any_frozen, "the freeze", within_s=90)
        started = children()
        harness.send_signal(stop)
        assert (b"Traceback" in harness.stderr.read(), harness.wait()) == (False, 128 + stop)
    assert len(started) == 7
    assert ([pid for pid in started if Path(f"/proc/{pid}").exists()], list(tmp_path.iterdir())) == ([], [])


def test_an_unknown_scenario_is_named_with_the_nearest():
    done = cli("chaos", "run", "leader-froze")
    assert (done.returncode, "Did you mean leader-frozen?" in done.stderr) == (2, True)


START, ACT, CALL = (Entry(11, kind, "job", 5, "a", "email", "key") for kind in ("started", "acting", "call"))


@pytest.mark.parametrize(
    ("promise", "ledger", "job", "faults"),
    [
        (None, [], {}, []),
        ("P1", [], {"due_s": 11.001}, []),
        ("P2", [], {"expires_s": 10.5}, []),
        ("P3", [], {}, [Fault("the clock is wrong", 10, 12, holds=True)]),
        ("P3", [], {"state": "EXPIRED", "expires_s": 999}, []),
        ("P4", [replace(START, run_id="stranger")], {}, []),
        ("P5", [replace(ACT, at_s=12, token=4, detail="other")], {}, []),
        ("P6", [replace(CALL, at_s=12)], {}, []),
        ("P6", [replace(ACT, at_s=12, token=6)], {}, []),
        ("P7", [], {"state": None}, []),
        ("P8", [], {"state": "READY"}, []),
    ],
)
def test_the_checker_objects_to_each_broken_promise(promise, ledger, job, faults):
    jobs = {"job": replace(Job("job", 10, state="SUCCEEDED"), **job)}
    history = History("<b>", 1, "sqlite", True, 0, 20, jobs=jobs, faults=faults, ledger=[START, ACT, CALL, *ledger])
    history.violations = check(history)
    assert {violation.promise for violation in history.violations} == {promise} - {None}
    assert "<b>" not in page([history])
