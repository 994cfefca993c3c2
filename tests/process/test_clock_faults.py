"""Real processes, with clocks stepped per process."""

import time

import pytest

from chaos.clock import until
from chaos.processes import Process, free_port
from chaos.stage import CLOCKFENCE
from tests.helpers import cli, connected, reaches
from worker_sdk import Client, ClockState, ClockUncertain, Worker

HOUR_S = 3600
YEAR_S = 365 * 24 * HOUR_S
TRUSTED, UNCERTAIN = ClockState


async def true_time_passes(moment):
    await until(lambda: time.time() > moment.timestamp() + 0.3)


async def test_a_step_of_the_authoritys_clock_holds_everything_until_it_returns(either):
    authority, client = await either.authority(own_clock=True), either.client()
    either.worker("w")
    await connected(client)
    await client.schedule(30 * 60, "send", id="later", expires_in=60)

    for step_s in (HOUR_S, -HOUR_S, 10 * YEAR_S):
        authority.step_clock(step_s)
        clock = await client.clock()
        assert (clock.state, clock.offset) == (UNCERTAIN, pytest.approx(step_s, abs=1))

        due = await client.schedule(0.1, "send")
        brief = await client.schedule(0.1, "send", expires_in=0.05)
        await true_time_passes(brief.next_at)
        for run_id in (due.run_id, brief.run_id, "later"):
            run = await client.get_run(run_id)
            assert (run.state, run.verdict, run.attempt) == ("READY", "CLOCK_UNCERTAIN", 0)

        authority.step_clock(0)
        assert (await client.wait(due.run_id)).state == "SUCCEEDED"
        assert (await client.wait(brief.run_id)).state == "EXPIRED"

    assert (await client.get_run("later")).verdict == "NOT_READY"
    assert len(either.provider.calls()) == 3
    assert "clock_uncertain" in authority.output()


@pytest.mark.slow
async def test_one_liar_changes_nothing_and_silence_is_uncertain(either):
    either.ntp[0].offset_s = HOUR_S
    authority, client = await either.authority(), either.client()
    either.worker("w")
    run = await client.wait((await client.schedule(0.5, "send")).run_id)
    assert either.provider.calls()[0].at_s >= run.not_before.timestamp()
    assert abs(run.not_before.timestamp() - time.time()) < 60
    assert [source.problem for source in (await client.clock()).sources] == ["it disagrees with the others", None, None]

    for server in either.ntp:
        server.silent = True

    async def blames_silence():
        """The sources' last samples do not all expire at once, so the first reason may be that they disagree."""
        return "time sources answered" in (await authority.clock_is(UNCERTAIN)).reason

    await until(blames_silence)
    with pytest.raises(ClockUncertain, match="relative time"):
        await client.schedule(60, "send")
    held = await client.enqueue("send", expires_in=60)
    assert (await client.get_run(held.run_id)).verdict == "CLOCK_UNCERTAIN"

    for server in either.ntp:
        server.silent = False
    assert (await client.wait(held.run_id)).state == "SUCCEEDED"


async def test_a_frozen_worker_is_refused_after_a_step_and_a_replacement(either):
    authority, client = await either.authority(own_clock=True), either.client()
    first = either.worker("first", lease_ttl_s=2)
    await client.enqueue("send", {"freeze": True}, id="job")
    await until(first.is_frozen)
    authority.step_clock(HOUR_S)
    assert (await client.clock()).state == UNCERTAIN
    authority.step_clock(0)
    either.worker("second")
    run = await client.wait("job")

    first.thaw()
    [refusal] = await until(lambda: either.provider.entries("refused"))
    assert (refusal.worker, refusal.detail) == ("first", "StaleToken")
    assert refusal.token < run.token
    assert [(call.worker, call.token) for call in either.provider.calls()] == [("second", run.token)]
    assert (run.state, run.attempt) == ("SUCCEEDED", 2)


@pytest.mark.slow
async def test_a_step_of_a_workers_clock_changes_nothing(either):
    await either.authority()
    client, worker = either.client(), either.worker("w", lease_ttl_s=3, own_clock=True)
    await connected(client)
    for step_s in (HOUR_S, -HOUR_S, 10 * YEAR_S):
        job = await client.schedule(0.2, "send", {"dawdle_s": 1}, expires_in=30)
        await until(lambda job=job: either.provider.entries("started", job.run_id))
        worker.step_clock(step_s)
        run = await client.wait(job.run_id)
        assert (run.state, len(run.claims)) == ("SUCCEEDED", 1)
        [call] = either.provider.calls(run.id)
        assert call.at_s >= run.not_before.timestamp()

    worker.step_clock(-HOUR_S)
    late = await client.enqueue("send", {"dawdle_s": 1}, expires_in=0.8)
    assert (await client.wait(late.run_id)).state == "EXPIRED"
    assert not either.provider.calls(late.run_id)


@pytest.mark.slow
async def test_a_leap_of_every_source_stays_latched_across_a_restart(either):
    authority, client = await either.authority(own_clock=True), either.client()
    await client.schedule(HOUR_S, "send", id="later", expires_in=60)
    either.shift_ntp(YEAR_S)
    authority.step_clock(YEAR_S)

    async def latched():
        return (await client.clock()).latched

    await until(latched)
    await client.get_run("later")  # The batch that answers this has stored the latch.
    authority.kill()
    authority.start()
    asked = either.ntp[0].requests
    await until(lambda: either.ntp[0].requests > asked + 5)
    assert "leapt" in (await client.clock()).reason
    assert (await client.get_run("later")).state == "READY"

    assert cli("clock", "accept", "--address", authority.address).returncode == 0
    await reaches(client, "later", "EXPIRED")


async def test_the_host_source_catches_a_step_and_follows_once_it_is_steady(stage):
    authority, client = (
        await stage.authority("--clock", "host", "--max-sample-age", "9s", own_clock=True),
        stage.client(),
    )
    assert "unverified" in (await client.clock()).reason
    authority.step_clock(60)
    assert (await client.clock()).state == UNCERTAIN
    assert (await authority.clock_is(TRUSTED)).earliest.timestamp() > time.time() + 50


@pytest.mark.slow
async def test_dev_recovers_from_a_sleep_and_serve_stays_latched(stage):
    address = f"127.0.0.1:{free_port()}"
    argv = [*CLOCKFENCE, "dev", "--listen", address, "--store", f"sqlite:{stage.folder}/dev.db"]
    stage.processes.append(dev := Process("dev", argv, stage.folder, own_clock=True))
    serve = await stage.authority("--clock", "host", own_clock=True)

    async with Client(address) as client:

        async def dev_is_trusted():
            return (await client.clock()).state == TRUSTED

        async def serve_is_latched():
            return (await serve.clock_is(UNCERTAIN)).latched

        await until(dev_is_trusted)
        dev.step_clock(8 * HOUR_S)
        serve.step_clock(8 * HOUR_S)
        await until(dev_is_trusted)
        assert (await client.now()).timestamp() > time.time() + 7 * HOUR_S
        assert await until(serve_is_latched)


@pytest.mark.parametrize(("on_uncertain", "held"), [("hold", True), ("finish", False)])
async def test_an_effect_while_uncertain_waits_or_finishes(stage, on_uncertain, held):
    authority, client = await stage.authority(own_clock=True), stage.client()
    worker, sent = Worker(stage.address, lease_ttl=2), []

    @worker.handler("send")
    async def send(run):
        authority.step_clock(HOUR_S)
        await run.effect("email", lambda permit: sent.append(permit.token))

    async def is_held():
        return "effect is held" in (await client.explain("job")).why

    async with worker:
        await client.enqueue("send", id="job", on_uncertain=on_uncertain, expires_in=60)
        if held:
            await until(is_held)
            since = time.monotonic()
            await until(lambda: time.monotonic() > since + 2.5, "a whole TTL to pass")
            assert not sent
            authority.step_clock(0)
        run = await client.wait("job")
    assert (run.state, run.attempt, sent) == ("SUCCEEDED", 1, [run.token])
