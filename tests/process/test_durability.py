import asyncio
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from chaos.clock import until
from tests.helpers import WireWorker, cli, connected, listed, reaches
from worker_sdk import Client, Retry, Worker
from worker_sdk.wire import types_pb2 as types


@pytest.mark.slow
async def test_killing_the_authority_at_boundaries_loses_and_doubles_nothing(either):
    authority, client = await either.authority(), either.client()
    either.worker("w")
    await connected(client)
    start = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=2)
    boundaries = [start + timedelta(milliseconds=200 * k) for k in range(25)]
    await client.schedule_every(
        0.2, "send", id="tick", missed="catch_up", start_at=start, end_at=boundaries[-1], retry=Retry(max_attempts=1)
    )
    for boundary, after_s in ((boundaries[1], 0), (boundaries[10], 0.003), (boundaries[19], 0.008)):
        await asyncio.sleep(boundary.timestamp() + after_s - time.time())
        authority.kill()
        authority.start()

    async def all_done():
        runs = await listed(client.get_runs(schedule_id="tick", state="SUCCEEDED"))
        return runs if len(runs) == len(boundaries) else None

    runs = await until(all_done)
    assert sorted(run.scheduled_at for run in runs) == boundaries
    calls = either.provider.calls()
    assert Counter(call.run_id for call in calls) == Counter(run.id for run in runs)
    tokens = [call.token for call in calls]
    assert tokens == sorted(set(tokens))


async def test_all_four_kinds_survive_a_kill(either):
    authority, client = await either.authority(), either.client()
    made = [
        await client.schedule(600, "a", {"z": 1, "a": [None]}),
        await client.schedule(datetime(2127, 1, 4, 9, tzinfo=UTC), "a"),
        await client.schedule("0 9 29 2 *", "a", zone="Europe/Berlin"),
        await client.schedule_every(timedelta(weeks=1), "a"),
    ]
    gone = await client.schedule(600, "a")
    assert await client.cancel_schedule(gone.id)
    before = await listed(client.get_schedules())
    authority.kill()
    authority.start()
    assert await listed(client.get_schedules()) == before
    assert {s.id: s.type for s in before} == dict(
        zip((s.id for s in made), ("delayed", "scheduled", "cron", "interval"), strict=True)
    )
    assert (await client.get_run(gone.run_id)).state == "CANCELLED"
    assert not await client.cancel_schedule(gone.id)


async def test_calls_retried_through_a_kill_make_one_run_each(either):
    authority, client = await either.authority(), either.client()

    async def produce(number):
        await asyncio.sleep(number / 1000)
        if number == 150:
            authority.kill()
            authority.start()
        return await client.enqueue("send", number)

    made = await asyncio.gather(*map(produce, range(300)))
    assert all(schedule.created for schedule in made)
    assert sorted(run.payload for run in await listed(client.get_runs())) == list(range(300))


async def test_the_same_delivery_twice_gives_one_effect(either):
    await either.authority()
    client, worker, sent = either.client(), Worker(either.address), []

    @worker.handler("send")
    async def send(run):
        await run.effect("email", lambda permit: sent.append(run.id))

    async with worker:
        executor = worker._running[0]
        deliver, seen = executor.delivered, []
        executor.delivered = lambda *delivery: (seen.append(delivery), deliver(*delivery), deliver(*delivery))
        await client.enqueue("send", id="job")
        await client.wait("job")
        await until(lambda: not executor.attempts)
        executor._over.clear()  # As if the copy came so late that only the authority can tell.
        deliver(*seen[0])
        await until(lambda: not executor.attempts)
        assert not (await client.enqueue("send", id="job")).created
    assert sent == ["job"]
    assert (await client.status()).counts["stale_token_refused"] == 1


async def test_the_authority_itself_refuses_a_second_permit_and_a_stale_token(either):
    await either.authority()
    client = either.client()
    await client.enqueue("send", id="job")
    async with WireWorker(either.address, ttl_s=2) as old, WireWorker(either.address) as new:
        stale = await old.claim()
        current = await new.claim()
        assert current.token > stale.token
        assert await old.beat(stale, slots=0) == []
        for lease in (stale, current):  # Knowing the new token does not help.
            assert (await old.begin(lease)).error.reason == types.REASON_STALE_TOKEN
        assert (await old.succeed(stale)).error.reason == types.REASON_STALE_TOKEN

        begun = await new.begin(current)
        assert begun.permit.idempotency_key
        assert "twice" in (await new.begin(current)).error.message
        assert (await new.begin(current, id=begun.id)).permit == begun.permit
        await new.report(current, begun, result_json="7")
        assert (await new.begin(current)).step.result_json == "7"
        await new.succeed(current)
    assert (await client.get_run("job")).state == "SUCCEEDED"


async def test_a_delivery_lost_with_its_stream_costs_no_attempt(stage, client):
    await client.enqueue("send", id="job", retry=Retry(max_attempts=1))
    for _ in range(2):
        async with WireWorker(stage.address, secret="the same process again") as worker:
            await worker.claim()
    run = await client.get_run("job")
    assert (run.state, run.attempt, len(run.claims)) == ("RUNNING", 1, 2)


async def test_a_second_authority_stands_by_and_a_deposed_one_grants_nothing(either):
    first, second = await either.authority(), await either.authority()
    client = either.client()
    async with Client(second.address) as at_standby:
        assert not (await at_standby.status()).leading
        await at_standby.schedule(600, "send", id="via-standby")
    first.freeze()
    await client.enqueue("send", id="job")
    first.thaw()
    either.worker("w")
    assert (await reaches(client, "job", "SUCCEEDED")).authority_version == 2
    async with Client(first.address) as at_old:
        assert not (await at_old.status()).leading
        assert not (await at_old.enqueue("send", id="job")).created
    assert len(either.provider.calls()) == 1
    assert await client.get_schedule("via-standby")


async def test_two_on_one_port_is_an_error_that_deposes_nobody(stage, client):
    done = cli("serve", "--listen", stage.address, "--store", stage.store, "--clock", "host")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "cannot listen" in done.stderr
    assert (await client.status()).authority_version == 1


async def test_a_frozen_authority_lapses_no_live_workers_lease(stage):
    authority, client = await stage.authority(), stage.client()
    await client.enqueue("send", id="job")
    async with WireWorker(stage.address, ttl_s=1) as worker:
        lease = await worker.claim()
        authority.freeze()
        renewed = asyncio.create_task(worker.beat(lease))
        await asyncio.sleep(1.3)
        authority.thaw()
        assert await renewed == [lease]


async def test_a_declined_run_is_as_good_as_new(stage, client):
    await client.enqueue("send", "old", id="job", key="k")
    async with WireWorker(stage.address) as worker:
        await worker.ask(await worker.claim(), finish={"ending": "ENDING_DECLINED"})
    await client.pause_schedule("job")
    await client.enqueue("send", "new", id="job", key="other", replace=True)
    await client.enqueue("send", id="next", key="k")
    stage.worker("w")
    await client.wait("next")
    assert [(run.id, run.payload) for run in await listed(client.get_runs(state="READY"))] == [("job", "new")]
