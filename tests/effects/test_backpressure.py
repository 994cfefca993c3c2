import asyncio

from tests.helpers import seconds
from worker_sdk import Retry, Worker


def test_a_concurrency_limit_holds_across_workers(kit, hire):
    running, peak = set(), []

    async def body(run):
        running.add(run.id)
        await run.client.get_run(run.id)
        peak.append(len(running))
        running.remove(run.id)

    worker = Worker()
    worker.handler("job", concurrency=3)(body)
    for _ in range(3):
        kit.add_worker(worker)
    for _ in range(30):
        kit.client.enqueue("job")
    kit.run_until_idle()
    assert (len(peak), max(peak)) == (30, 3)


def test_a_rate_limit_holds_across_workers_and_a_restart(kit, hire):
    fleet = [hire(rate_limit=(4, 60)) for _ in range(2)]
    for _ in range(10):
        kit.client.enqueue("job")
    kit.advance(30)
    kit.restart()
    kit.advance(300)
    assert sorted(seconds(run.started_at) for seen in fleet for run in seen) == [0] * 4 + [60] * 4 + [120] * 2


def test_a_handlers_retry_is_the_default_for_schedules_without_one(kit, hire):
    async def body(run):
        raise ValueError

    hire(body, retry=Retry(5))
    for id, retry in (("default", None), ("own", Retry(2))):
        kit.client.enqueue("job", id=id, retry=retry)
    kit.advance(60)
    assert [kit.client.get_run(id).attempt for id in ("default", "own")] == [5, 2]


def test_one_actions_backlog_does_not_starve_another(kit):
    worker, order = Worker(concurrency=1), []

    async def handler(run):
        order.append(run.action)

    async def flood():
        await asyncio.gather(*(kit.client._inner.enqueue("bulk") for _ in range(500)))

    for action in ("bulk", "urgent"):
        worker.handler(action)(handler)
    kit._do(flood())
    for _ in range(3):
        kit.client.enqueue("urgent")
    kit.add_worker(worker)
    kit.run_until_idle()
    assert order[:6].count("urgent") == 3


def test_a_key_keeps_its_order_through_retries_waits_doubt_and_a_restart(kit, hire):
    log = []

    async def body(run):
        if run.id == "0" and run.attempt == 1:
            raise OSError
        if run.id == "1":
            await run.sleep("nap", 50)
        if run.id == "2":
            await run.effect("e", lambda permit: 1 / 0)
        log.append((run.id, run.token, run.fence_key))

    hire(body)
    for id in "0123":
        kit.client.enqueue("job", id=id, key="account")
    kit.advance(20)
    kit.restart()
    kit.advance(100)
    kit.restart()
    kit.run_until_idle()
    assert [id for id, _, _ in log] == ["0", "1"]
    kit.client.resolve("2", "e", performed=True)
    kit.run_until_idle()
    ids, tokens, keys = zip(*log, strict=True)
    assert (ids, list(tokens), set(keys)) == (tuple("0123"), sorted(set(tokens)), {"account"})
