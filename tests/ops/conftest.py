import asyncio

import pytest
from aiohttp import web

from chaos.clock import until
from chaos.processes import free_port


class Hook:
    def __init__(self):
        self.url = f"http://127.0.0.1:{free_port()}/secret-path"
        self.bodies, self.tries = [], 0
        self.status, self.answering = 200, asyncio.Event()
        self.answering.set()

    async def take(self, request):
        self.tries += 1
        body, status = await request.json(), self.status
        await self.answering.wait()
        if status == 200:
            self.bodies.append(body)
        return web.Response(status=status)

    def alerts(self, name=None):
        every = [alert for body in self.bodies for alert in body["alerts"]]
        return [alert for alert in every if name in (None, alert["labels"]["alertname"])]

    async def gets(self, name, status="firing"):
        return (await until(lambda: [alert for alert in self.alerts(name) if alert["status"] == status], name))[0]


@pytest.fixture
async def hook():
    hook, app = Hook(), web.Application()
    app.router.add_post("/secret-path", hook.take)
    await (runner := web.AppRunner(app, shutdown_timeout=0.1)).setup()
    await web.TCPSite(runner, "127.0.0.1", int(hook.url.split(":")[2].partition("/")[0])).start()
    yield hook
    await runner.cleanup()
