"""What things cost, counted in commits, reads and bytes."""

import asyncio
from unittest import mock

import pytest

from worker_sdk.wire import authority_pb2 as api

FAR_S = 90_000


def spy(kit, method):
    return mock.patch.object(kit.world.store, method, wraps=getattr(kit.world.store, method))


def keyed(kit, id):
    kit.client.schedule(FAR_S, "job", id=id, key=id)


def paused(kit, id):
    kit.client.schedule_every(FAR_S, "job", id=id)
    kit.client.pause_schedule(id)


def prioritised(kit, id):
    kit.client.schedule(FAR_S, "job", id=id, priority=5)


def waiting(kit, id):
    kit.client.enqueue("job", "wait", id=id, key=id)


def doubtful(kit, id):
    kit.client.enqueue("job", "doubt", id=id)


@pytest.mark.parametrize("make", [keyed, paused, prioritised, waiting, doubtful])
def test_a_new_leader_loads_no_work_that_is_not_due_soon(kit, hire, make):
    async def body(run):
        await run.effect("send", lambda permit: 1 / (run.payload == "wait"))
        await run.wait_for_event("approval")

    hire(body)
    kit.world.quota.resident = 4
    for number in range(30):
        make(kit, f"s{number}")
    kit.run_until_idle()

    kit.restart()

    assert len(kit.world.leader.state.schedules) <= 4
    assert len(list(kit.client.get_schedules(state="PAUSED" if make is paused else "ACTIVE"))) == 30


def test_reads_and_pending_waits_write_nothing(kit):
    kit.client.enqueue("job", id="unstaffed")

    async def wait_many():
        request = api.WaitRunRequest(id="unstaffed", hold_us=1000)
        return await asyncio.gather(*(kit.world.answer("WaitRun", request) for _ in range(50)))

    with spy(kit, "commit") as commit:
        assert len(kit._do(wait_many())) == 50
        kit.client.get_run("unstaffed")
        kit.client.explain("unstaffed")
        list(kit.client.get_schedules())

    assert [call.args for call in commit.call_args_list if call.args[2] is not None] == []


def test_a_run_with_many_waits_fetches_each_step_about_once(kit, hire):
    async def body(run):
        for number in range(40):
            await run.step(f"think{number}", lambda: "thought")
            await run.sleep(f"nap{number}", 1)

    fetched, answer = [], kit.world._gateway.invoke

    async def counting(caller, method, request):
        response = await answer(caller, method, request)
        if method == "ListSteps":
            fetched.extend(response.items)
        return response

    hire(body)
    kit.client.enqueue("job", id="agent")
    with mock.patch.object(kit.world._gateway, "invoke", counting):
        kit.advance(60)

    assert kit.client.get_run("agent").state == "SUCCEEDED"
    assert 80 <= len(fetched) <= 3 * 80
