"""Alerts from a real authority to a real socket."""

import asyncio
import json
import signal
import subprocess
import time
from datetime import datetime

import pytest

from chaos.clock import until
from chaos.proxy import Proxy
from chaos.stage import CLOCKFENCE
from tests.helpers import WireWorker, cli, connected, reaches, status_where
from worker_sdk import ClockState, Conflict, Retry


@pytest.mark.slow
async def test_a_start_pages_nobody_and_an_idle_flapping_clock_pages_once_by_true_time(stage, hook):
    authority = await stage.authority("--alert-webhook", hook.url, own_clock=True)
    assert hook.tries == 0
    authority.step_clock(3600)
    fired = await hook.gets("ClockUncertain")
    for step_s in (0, -3600, 0, 3600, 0):
        authority.step_clock(step_s)
        await authority.clock_is(ClockState.CLOCK_UNCERTAIN if step_s else ClockState.TRUSTED)
    resolved = await hook.gets("ClockUncertain", "resolved")
    assert (hook.alerts(), hook.bodies[0]["version"]) == ([fired, resolved], "4")
    assert "1 h ahead" in fired["annotations"]["summary"]
    assert fired["annotations"]["runbook"] == "docs/runbook.md#clockuncertain"
    assert abs(datetime.fromisoformat(fired["startsAt"]).timestamp() - time.time()) < 600


@pytest.mark.parametrize("trouble", ["hangs", "answers 500"])
@pytest.mark.slow
async def test_a_broken_webhook_holds_up_no_work_and_gets_the_alert_when_it_recovers(stage, hook, trouble):
    hook.status = 500
    if trouble == "hangs":
        hook.answering.clear()
    authority, client = await stage.authority("--alert-webhook", hook.url, own_clock=True), stage.client()
    stage.worker("w")
    await connected(client)
    authority.step_clock(3600)
    await until(lambda: hook.tries)
    authority.step_clock(0)
    assert (await client.wait((await client.enqueue("send")).run_id)).state == "SUCCEEDED"
    hook.status = 200
    hook.answering.set()
    await hook.gets("ClockUncertain")
    assert "secret-path" not in authority.output()


@pytest.mark.slow
async def test_an_alert_arrives_while_the_store_is_down(stage, hook, etcd):
    async with Proxy(etcd.addresses[0]) as link:
        await stage.authority("--store", f"etcd://{link.address}/alerts", "--alert-webhook", hook.url)
        link.cut()
        assert "no answer" in (await hook.gets("StoreUnavailable"))["annotations"]["summary"]


async def test_users_text_cannot_ping_a_channel(stage, hook):
    await stage.authority("--alert-slack", hook.url)
    stage.worker("w")
    await stage.client().enqueue("send", {"dawdle_s": "x"}, id="<!channel> @all", retry=Retry(max_attempts=1))
    [body] = await until(lambda: hook.bodies)
    assert body["text"].startswith("FIRING: RunsFailing")
    assert "&lt;!channel&gt; @\u200ball" in body["text"]


@pytest.mark.slow
async def test_an_override_runs_work_in_an_outage_shows_everywhere_and_expires(stage):
    authority, client = await stage.authority(own_clock=True), stage.client()
    stage.worker("w")
    for server in stage.ntp:
        server.silent = True
    await authority.clock_is(ClockState.CLOCK_UNCERTAIN)
    authority.step_clock(3600)
    with pytest.raises(Conflict, match="at least 1 h from the last time known"):
        await client.override_clock(60)
    authority.step_clock(0)
    assert cli("clock", "override", "--for", "30m", "--by", "sam", "--address", stage.address).returncode == 0
    assert (await client.wait((await client.enqueue("send")).run_id)).clock.source == "override"
    await status_where(client, lambda status: "ClockOverridden" in {alert.name for alert in status.alerts})
    assert "sam has overridden it" in cli("status", "--address", stage.address).stdout
    assert any(
        "audit" in line and "OverrideClock" in line and "sam" in line for line in authority.output().splitlines()
    )

    authority.step_clock(3600)
    assert (await client.clock()).state == "CLOCK_UNCERTAIN"
    authority.step_clock(0)
    assert (await client.override_clock(0.5)).state == "TRUSTED"
    assert (await authority.clock_is(ClockState.CLOCK_UNCERTAIN)).override_left is None


async def test_status_watch_prints_until_it_is_stopped(stage, client):
    command = [*CLOCKFENCE, "status", "--watch", "--json", "--address", stage.address]
    watch = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert json.loads(await watch.stdout.readline())["backlog"] == 0
    await client.enqueue("send")
    while json.loads(await watch.stdout.readline())["backlog"] == 0:
        pass
    watch.send_signal(signal.SIGINT)
    assert (await watch.stderr.read()).strip() == b""
    await watch.wait()


async def test_a_bad_source_a_contradiction_and_a_hold_are_each_reported(stage, hook):
    await stage.authority("--alert-webhook", hook.url)
    client, stage.ntp[0].offset_s = stage.client(), 60
    await client.enqueue("send", id="job")
    async with WireWorker(stage.address, ttl_s=0.5) as worker:
        begun = await worker.begin(lease := await worker.claim())
        await reaches(client, "job", "IN_DOUBT")
        await client.resolve("job", "email", performed=False)
        await worker.report(lease, begun)
    assert (await hook.gets("EffectContradicted"))["labels"]["run"] == "job"
    async with WireWorker(stage.address) as worker:
        worker._hello.highest_token = 10**9
        await worker.beat()
    assert "clockfence resume" in (await hook.gets("DispatchHeld"))["annotations"]["summary"]
    assert (await hook.gets("NtpSourceBad"))["labels"]["source"] == stage.ntp[0].address
