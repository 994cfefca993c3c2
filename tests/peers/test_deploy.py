"""Each deployment passes its validator, and its settings start a real authority, moved to loopback."""

import dataclasses
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from authority.cli import settings
from chaos.processes import Process, free_port
from chaos.programs import find_program
from chaos.stage import CLOCKFENCE
from tests.helpers import cli, status_where
from worker_sdk import Client

DEPLOY = Path(__file__).parents[2] / "deploy"


def passes(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


async def serves(stage, arguments, env=None, **access):
    listen, http = (f"127.0.0.1:{free_port()}" for _ in range(2))
    moved = ["--listen", listen, "--advertise", listen, "--http", http, "--store", stage.store, "--ntp-poll", "100ms"]
    moved += [
        "--alertmanager",
        f"http://{stage.provider.address}",
        *(f"--ntp={server.address}" for server in stage.ntp),
    ]
    stage.processes.append(Process("authority", [*CLOCKFENCE, *arguments, *moved], stage.folder, env))
    async with Client(listen, **access) as client:
        await status_where(client, lambda status: status.leading and status.clock.state == "TRUSTED")


def compose_config(**env):
    program = find_program("docker-compose", "docker-compose>=2")
    command = [program, "-f", DEPLOY / "compose.yaml", "config", "--format", "json"]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env)


async def test_compose(stage):
    assert "set NTP to your NTP servers" in compose_config(NTP="").stderr
    services = json.loads(compose_config(NTP="ntp1.internal").stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    await serves(stage, ["serve"], services["authority1"]["environment"])


async def test_kubernetes(stage, tmp_path, pki):
    documents = list(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))
    for document in documents:
        kubernetes_validate.validate(document, "1.33", strict=True)
    for folder in ("settings", "secret"):
        (tmp_path / folder).mkdir()
    text = documents[0]["data"]["clockfence.toml"]
    (tmp_path / "settings/clockfence.toml").write_text(text.replace("/etc/clockfence", str(tmp_path)))
    shutil.copy(pki / "server.pem", tmp_path / "secret/tls.crt")
    shutil.copy(pki / "server.key", tmp_path / "secret/tls.key")
    token = cli("token", "add", "me", "--role", "viewer", "--tokens", tmp_path / "secret/tokens.toml").stdout
    [container] = documents[2]["spec"]["template"]["spec"]["containers"]
    arguments = [word.replace("/etc/clockfence", str(tmp_path)).replace("$(POD)", "pod") for word in container["args"]]
    assert "choose one source of time" in cli(*arguments).stderr
    assert settings.load({"config": arguments[2], "ntp": ["ntp1.internal"]}, {}).listen.host == "0.0.0.0"
    await serves(stage, arguments, token=token, tls=pki / "ca.pem")


async def test_systemd(stage, tmp_path):
    unit = (DEPLOY / "clockfence.service").read_text()
    (tmp_path / "clockfence.service").write_text(unit.replace("/opt/clockfence/bin", str(Path(sys.executable).parent)))
    assert "clockfence.service" not in passes("systemd-analyze", "verify", tmp_path / "clockfence.service").stderr
    passes("systemd-analyze", "security", "--offline=true", "--threshold=25", tmp_path / "clockfence.service")
    command = re.search(r"ExecStart=(.*)", unit)[1].replace("/etc/clockfence", str(DEPLOY))
    await serves(stage, shlex.split(command)[1:])


def test_the_dockerfile_copies_what_exists():
    for sources in re.findall(r"(?m)^COPY (?!--from)(.*) \S+$", (DEPLOY / "Dockerfile").read_text()):
        assert all((DEPLOY.parent / source).exists() for source in sources.split())


@pytest.mark.parametrize("examples", [False, True])
def test_the_annotated_settings_name_every_setting_with_its_true_default(tmp_path, examples):
    text = (DEPLOY / "clockfence.toml").read_text()
    assert set(re.findall(r"(?m)^#? ?(\w+) = ", text)) == {
        field.name for field in dataclasses.fields(settings.Settings)
    }
    (path := tmp_path / "all.toml").write_text(re.sub(r"(?m)^# ?(?=\w+ = )" if examples else r"(?m)^#(?=\w)", "", text))
    loaded, usual = (
        settings.load({"config": file, "clock": "host"}, {}) for file in (path, DEPLOY / "clockfence.toml")
    )
    assert (loaded == usual) != examples
