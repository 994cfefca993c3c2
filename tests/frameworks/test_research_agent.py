"""The example agent, with real processes on etcd."""

import asyncio
import os
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from chaos.clock import until
from tests.helpers import reaches

SUPPLIERS = 20


class Shop:
    """It gives half of its prices at once, and the rest when the test lets it."""

    def __init__(self):
        self.payments = []
        self.held = set()
        self.opened = asyncio.Event()

    async def price(self, request):
        supplier = int(request.match_info["supplier"])
        if supplier % 2:
            self.held.add(supplier)
            await self.opened.wait()
        return web.Response(text=str(700 - supplier))

    async def pay(self, request):
        self.payments.append(await request.json())
        return web.Response()


@pytest.fixture
async def shop():
    shop, app = Shop(), web.Application()
    app.add_routes([web.get("/prices/{supplier}", shop.price), web.post("/payments/{key}", shop.pay)])
    async with TestServer(app, host="127.0.0.1") as server:
        shop.url = str(server.make_url("")).rstrip("/")
        yield shop


@pytest.mark.timeout(300)
async def test_it_pays_once_and_its_reader_sees_each_item_once_while_a_leader_and_a_worker_die(
    stage, etcd, tmp_path, shop
):
    stage.store = etcd.url(tmp_path.name)
    leader, _ = await stage.authority(), await stage.authority()
    client, items = stage.client(), []

    def start_worker(name):
        return stage.worker(name, "examples.research_agent:worker", env={"TOOLS_URL": shop.url})

    async def read():
        async for item in client.stream("order"):
            items.append(item)

    first = start_worker("first")
    await client.enqueue("purchase", "pencils", id="order")
    reading = asyncio.create_task(read())
    await until(lambda: len(items) == len(shop.held) == SUPPLIERS // 2, "half of the prices", within_s=120)
    leader.kill()
    first.kill()
    start_worker("second")
    shop.opened.set()
    await until(lambda: {"approve": 681} in [item.value for item in items], "the request for approval", within_s=120)
    await reaches(client, "order", "WAITING")
    assert shop.payments == []
    await client.send_event("order", "approval", True)
    await reading

    values = [item.value for item in items]
    assert (await client.wait("order")).result == "Done: I have paid 681 cents"
    assert shop.payments == [{"cents": 681}]
    assert [item.offset for item in items] == list(range(1, len(items) + 1))
    assert sorted(value["supplier"] for value in values[:SUPPLIERS]) == list(range(SUPPLIERS))
    assert values[SUPPLIERS:] == [{"approve": 681}, "Done: ", "I ", "have ", "paid 681 cents"]
    assert len([run async for run in client.get_runs(action="quote")]) == SUPPLIERS


async def test_it_runs_as_written(stage, client):
    env = os.environ | {"CLOCKFENCE_ADDRESS": stage.address}
    example = await asyncio.create_subprocess_exec(
        sys.executable, "examples/research_agent.py", env=env, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await example.communicate()
    assert output.decode().endswith("Done: I have paid 1000 cents\n")
