import json
import subprocess
from pathlib import Path

import aiohttp

from chaos.clock import until
from chaos.processes import Process, free_port
from tests.helpers import http_get

DEPLOY = Path(__file__).parents[2] / "deploy"


async def test_a_stepped_clock_reaches_alertmanager_and_resolves_there(stage, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    flags = [
        f"--config.file={DEPLOY}/alertmanager.yml",
        f"--storage.path={tmp_path}",
        f"--web.listen-address={address}",
    ]
    # By default it would gossip with peers on every interface.
    stage.processes.append(
        Process("alertmanager", ["prometheus-alertmanager", *flags, "--cluster.listen-address="], tmp_path)
    )
    authority = await stage.authority("--alertmanager", f"http://{address}", own_clock=True)

    async def active_are(*names):
        try:
            alerts = json.loads((await http_get(address, "/api/v2/alerts"))[1])
        except aiohttp.ClientError:
            return False
        return [alert["labels"]["alertname"] for alert in alerts] == list(names)

    authority.step_clock(-3600)
    await until(lambda: active_are("ClockUncertain"))
    authority.step_clock(0)
    await until(active_are)


def test_the_rules_and_both_configurations_pass_their_own_tools():
    for command in (
        "promtool test rules rules.test.yml",
        "promtool check config prometheus.yml",
        "amtool check-config ../alertmanager.yml",
    ):
        done = subprocess.run(command.split(), cwd=DEPLOY / "prometheus", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
