import pytest

from chaos.clock import until
from tests.docs.examples import example
from tests.docs.terminal import Terminal
from tests.helpers import listed, reaches
from worker_sdk import Worker


async def is_overdue(client, id):
    return "overdue" in (await client.explain(id)).why or None


@pytest.mark.slow
async def test_a_backup_is_restored_checked_and_resumed(stage, client, own_etcd):
    etcd = own_etcd()
    terminal = Terminal(stage, {"10.0.0.1:2379": etcd.addresses[0]})
    terminal.env["CLOCKFENCE_ADDRESS"] = stage.address
    await client.enqueue("job", id="due-again")
    await reaches(client, "due-again", "READY")
    ticking = await client.schedule_every(1, "job", id="tick")
    await client.schedule_every(1, "job", id="resting")
    await client.pause_schedule("resting")
    await terminal.run(example("backups.md", "clockfence backup"))
    assert (stage.folder / "monday.backup").stat().st_mode & 0o077 == 0

    stage.authorities.pop().kill()
    assert "Dispatch is held" in await terminal.run(example("backups.md", "clockfence restore"))
    await stage.authority("--store", etcd.url())
    terminal.env["CLOCKFENCE_ADDRESS"] = stage.address
    assert "due-again" in await terminal.run(example("backups.md", "run list"))

    await until(lambda: is_overdue(stage.client(), "resting"), "the schedules to be overdue")
    told = await terminal.run(example("backups.md", "clockfence resume"))
    assert "Skipped what tick owed" in told
    assert "resting is paused, and still owes" in told
    worker = Worker(stage.address)

    @worker.handler("job")
    async def job(run):
        return run.token

    async with worker:
        run = await reaches(stage.client(), "due-again", "SUCCEEDED")
    assert run.result > 10**15  # The Unix time in microseconds.
    runs = await listed(stage.client().get_runs(schedule_id="tick"))
    first = min(runs, key=lambda run: run.scheduled_at)
    assert first.state == "SKIPPED"
    assert (first.coalesced.first if first.coalesced else first.scheduled_at) == ticking.next_at
