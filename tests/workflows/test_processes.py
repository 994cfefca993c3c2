"""Workflows on real stores, through a backup and a restore."""

import pytest

from tests.helpers import cli, listed, reaches
from worker_sdk import ChildFailed, DoNotRetry, Per, Worker

pytestmark = pytest.mark.slow


async def test_a_workflow_in_flight_survives_a_backup_and_a_restore(either, tmp_path):
    stage, cleaned = either, []
    first = await stage.authority()

    def hire():
        worker = Worker(stage.address)
        worker.handler("clean_up")(lambda run: cleaned.append(run.payload["effects"][0]["result"]))

        @worker.handler("child", rate_limit=Per("tenant", (100, 60)), on_failure="clean_up")
        async def child(run):
            await run.effect("reserve", lambda permit: "r" * 3000)
            if run.payload and await run.wait_for_event("verdict") == "fail":
                raise DoNotRetry
            return "c" * 3000

        @worker.handler("parent")
        async def parent(run):
            if run.payload:
                return await run.receive("chat")
            await run.throttle("turn", key="model", limit=(1, 3600))
            quick, slow = [await run.spawn(id, "child", id == "slow", id=id) for id in ("quick", "slow")]
            await run.emit("spawned")
            with pytest.raises(ChildFailed):
                await slow.result()
            await run.emit([len(await quick.result()), await run.receive("chat")])
            return await run.continue_as_new("again")

        return worker

    client = stage.client()
    async with hire():
        await client.enqueue("parent", id="parent")
        for id, state in (("quick", "SUCCEEDED"), ("slow", "WAITING"), ("parent", "WAITING")):
            await reaches(client, id, state)
        await client.send("parent", "chat", "first", id="m1")
        await client.send("parent", "chat", "m" * 3000)
    assert cli("backup", tmp_path / "backup", "--address", stage.address).returncode == 0
    first.kill()
    stage.authorities.remove(first)
    stage.store = f"sqlite:{tmp_path / 'restored.db'}"
    assert cli("restore", tmp_path / "backup", "--store", stage.store).returncode == 0
    await stage.authority()
    client = stage.client()
    await client.resume_dispatch()
    await client.send("parent", "chat", "a repeat", id="m1")
    await client.send_event("slow", "verdict", "fail")
    async with hire():
        assert [item.value for item in await listed(client.stream("parent"))] == ["spawned", [3000, "first"]]
        await client.wait((await client.get_run("slow")).failure_run_id)
    assert (await client.get_run("parent")).result == "m" * 3000
    assert cleaned == ["r" * 3000]
