"""Handlers for tests that kill, freeze and redeploy real worker processes."""

import asyncio
import os
import signal
import urllib.error
import urllib.request

from chaos.mailer import worker
from chaos.provider import note
from worker_sdk import NotPerformed
from worker_sdk.fences import Fenced, PostgresFence, RedisFence, SqliteFence, fence_headers, raise_if_fenced


@worker.handler("die")
def die(run):
    def at(stage):
        if stage == run.payload["stage"] and len(run.client.get_run(run.id).claims) == 1:
            signal.raise_signal(signal.SIGKILL)

    def send(permit):
        at("after the intent")
        note("call", run, permit.idempotency_key)
        at("after the call")
        return "sent"

    def ask_provider(permit):
        note("asked", run)
        if run.payload["stage"] != "after the call":
            raise NotPerformed
        return "sent"

    at("before the intent")
    result = run.effect("email", send, reconcile=ask_provider if run.payload["reconcile"] else None)
    at("after the result")
    return result


@worker.handler("agent")
async def agent(run):
    async def think():
        await asyncio.sleep(0.05)

    async def act(turn):
        await asyncio.to_thread(note, "call", run, str(turn))
        await asyncio.sleep(0.05)

    for turn in range(20):
        await run.step(f"think-{turn}", think)
        await run.effect(f"act-{turn}", lambda permit, turn=turn: act(turn))
        if turn % 3 == 2 and os.environ["CHAOS_WORKER"] == f"v{turn // 3}" != "v5":
            await run.step(f"long-thought-{turn}", lambda: until_draining())


async def until_draining():
    while worker.healthy:  # noqa: ASYNC110
        await asyncio.sleep(0.01)


def write_through(kind, where, permit):
    if kind == "redis":
        import redis

        return RedisFence(redis.Redis.from_url(where)).run(permit, ("RPUSH", "writes", permit.token))
    if kind == "http":
        try:
            response = urllib.request.urlopen(urllib.request.Request(where, b"", fence_headers(permit)))
        except urllib.error.HTTPError as error:
            raise_if_fenced(error)
            raise
        return response.read().decode()
    fence = (SqliteFence if kind == "sqlite" else PostgresFence)(where)
    return fence.run(permit, lambda db: db.execute(f"INSERT INTO writes VALUES ({permit.token})").rowcount)


@worker.handler("fenced")
def fenced(run):
    def write(permit):
        if run.attempt == 1:
            signal.raise_signal(signal.SIGSTOP)
        try:
            return write_through(*run.payload, permit)
        except Fenced:
            note("fenced", run)
            raise

    run.effect("write", write, idempotent=True)
