"""Replays with real processes: the agent example, a stalled authority, and the commands for a held run."""

import asyncio
import shlex
from pathlib import Path

import pytest
from aiohttp import web

from chaos.processes import free_port
from tests.helpers import WireWorker, cli, reaches
from worker_sdk import NotPerformed, Worker
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

pytestmark = pytest.mark.slow

EXAMPLE = (Path(__file__).parents[2] / "examples/agent_loop.py").read_text()


class Tools:
    """A provider that ignores idempotency keys, except to look a call up. The test decides each call's fate."""

    def __init__(self):
        self.url = f"http://127.0.0.1:{free_port()}"
        self.performed = []
        self.arrivals = asyncio.Queue()

    async def post(self, request):
        call = request.match_info["key"], (await request.json())["tool"]
        self.arrivals.put_nowait((call, answered := asyncio.get_running_loop().create_future()))
        if not await answered and request.transport:
            request.transport.abort()
        return web.Response(text="ok")

    async def get(self, request):
        return web.Response(text="ok", status=200 if request.match_info["key"] in dict(self.performed) else 404)


@pytest.fixture
async def tools():
    tools, app = Tools(), web.Application()
    app.add_routes([web.post("/calls/{key}", tools.post), web.get("/calls/{key}", tools.get)])
    await (runner := web.AppRunner(app, shutdown_timeout=0.1)).setup()
    await web.TCPSite(runner, "127.0.0.1", int(tools.url.rpartition(":")[2])).start()
    yield tools
    await runner.cleanup()


async def test_the_agent_pays_once_through_a_kill_a_lost_answer_and_a_deploy(stage, client, tools, tmp_path):
    def deploy(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        return stage.worker(name, f"{name}:worker", env={"TOOLS_URL": tools.url, "PYTHONPATH": str(tmp_path)})

    first = deploy("first", EXAMPLE)
    await client.enqueue("agent", "It never came.", id="job")
    _, answered = await tools.arrivals.get()
    first.kill()  # Its request is lost with it.
    answered.set_result(False)

    second = deploy("second", EXAMPLE)
    refund, answered = await tools.arrivals.get()
    tools.performed.append(refund)
    answered.set_result(False)  # The refund is paid, and the answer is lost.

    mail, answered = await tools.arrivals.get()
    tools.performed.append(mail)
    second.terminate()
    while (await client.status()).workers[0].slots:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    answered.set_result(True)

    renamed = EXAMPLE.replace('f"tool-{turn}"', 'f"call-{turn}"')
    third = deploy("third", renamed)
    assert (await client.wait("job")).held_at == "call-0"
    third.kill()

    deploy("fourth", renamed.replace("input=decision", 'input=decision, was=f"tool-{turn}"'))
    await client.retry_run("job")
    assert (await client.wait("job")).result == "I refunded the order and told the customer."
    assert [tool for _, tool in tools.performed] == ["refund", "send_mail"]
    assert tools.arrivals.empty()


@pytest.mark.parametrize(("stalled_pass", "paid"), [(1, ["transfer"]), (2, ["card"])])
async def test_a_stalled_authority_does_not_turn_a_timeout_into_two_payments(stage, client, stalled_pass, paid):
    worker, passes, payments = Worker(stage.address), [], []

    @worker.handler("job")
    async def handler(run):
        passes.append(run.token)
        is_stalled = len(passes) == stalled_pass
        if is_stalled:
            stage.authorities[0].freeze()
        try:
            await asyncio.wait_for(
                run.effect("card", lambda permit: payments.append("card")), 0.2 if is_stalled else 60
            )
            stage.authorities[0].thaw()
        except TimeoutError:
            stage.authorities[0].thaw()
            await run.effect("transfer", lambda permit: payments.append("transfer"))
        await run.sleep("cool-off", 0.5)

    async with worker:
        await client.enqueue(handler, id="job")
        assert (await client.wait("job")).state == "SUCCEEDED"
    assert payments == paid


async def test_the_commands_that_explain_prints_move_a_run_on(stage, client):
    worker, quotes = Worker(stage.address), []

    def quote():
        quotes.append("asked")
        if len(quotes) == 1:
            raise NotPerformed("closed", final=True)

    @worker.handler("job")
    def handler(run):
        receipt = run.effect("pay", lambda permit: object())
        try:
            run.step("quote", quote)
        finally:
            run.step("log", lambda: receipt["id"])

    async def run_cli(*arguments):
        done = await asyncio.to_thread(cli, *arguments, "--address", stage.address)
        assert done.returncode == 0, done.stderr
        return done.stdout

    async with worker:
        await client.enqueue(handler, id="job")
        await client.wait("job")
        story = await run_cli("run", "explain", "job")
        assert "NOT_PERFORMED, pinned" in story
        assert "in quote" in story
        await run_cli(*shlex.split(story.splitlines()[-1].replace("JSON", """'{"id": 1}'"""))[1:-2])
        await reaches(client, "job", "FAILED")
        await run_cli("run", "retry", "job", "--from-step", "quote")
        assert (await client.wait("job")).state == "SUCCEEDED"


async def test_a_worker_that_knows_no_pins_is_not_permitted_what_is_pinned(stage, client):
    await client.enqueue("send", id="job")
    async with WireWorker(stage.address) as worker:
        lease = await worker.claim()
        pin = work.PinFailure(name="email", kind=types.STEP_KIND_EFFECT, failure=types.Failure(cancelled=True))
        await worker.ask(lease, pin_failure=pin, order=work.Order(position=1))
        reply = await worker.begin(lease)
    assert reply.error.reason == types.REASON_STALE_TOKEN
    assert "Upgrade its SDK" in (await client.get_run("job")).error
