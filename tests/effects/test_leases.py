"""Named leases, against a real authority."""

import asyncio
import time

import pytest

from chaos.clock import until
from worker_sdk import ClockState, StaleToken, SyncClient
from worker_sdk.wire import authority_pb2 as api


def ask(client, holder, ttl_s=30):
    """One request for a place in the line, which is never repeated."""
    request = api.LeaseRequest(name="x", holder=holder, ttl_us=int(ttl_s * 1e6), hold_us=0)
    return client.calls.call("AcquireLease", request, api.LeaseResult)


async def test_waiters_are_served_in_order_with_rising_tokens_even_while_uncertain(either):
    authority, client = await either.authority(), either.client()
    either.shift_ntp(5)
    await authority.clock_is(ClockState.CLOCK_UNCERTAIN)
    turns = []

    async def take(number):
        async with client.lease("x") as lease:
            turns.append((number, lease.token))
            assert await client.is_current(lease.token, lease="x")

    async def has_queued(count):
        return (await client.status()).counts.get("lease_awaited", 0) == count

    async with client.lease("x") as first:
        waiters = []
        for number in range(4):
            waiters.append(asyncio.create_task(take(number)))
            await until(lambda number=number: has_queued(number + 2))
    await asyncio.gather(*waiters)
    tokens = [first.token, *(token for _, token in turns)]
    assert ([number for number, _ in turns], tokens) == ([0, 1, 2, 3], sorted(set(tokens)))
    assert not await client.is_current(tokens[-1], lease="x")


async def test_it_renews_itself_across_a_restart_and_a_wait_has_a_limit(stage):
    authority, client = await stage.authority(), stage.client()
    async with client.lease("short", ttl=1.5), client.lease("x", ttl=30) as lease:
        with pytest.raises(TimeoutError, match="was not free within 2 s"):
            await client.lease("short", wait=2).acquire()
    async with client.lease("x", ttl=30, wait=0) as lease:
        authority.kill()
        authority.start()
        assert await client.is_current(lease.token, lease="x")
        assert not await client.is_current(lease.token, fence_key="x")


async def test_a_lost_lease_cancels_its_block_and_raises(stage):
    authority, client = await stage.authority(), stage.client()

    async def hold():
        async with client.lease("x", ttl=1):
            authority.kill()
            await asyncio.Event().wait()

    with pytest.raises(StaleToken, match="'x' was lost"):
        await hold()


async def test_a_waiter_that_lapses_in_the_line_is_never_the_holder(client):
    async with client.lease("x"):
        await ask(client, "lapsed", ttl_s=0.1)
        since = time.monotonic()
        await ask(client, "patient")
        await until(lambda: time.monotonic() > since + 0.1)
    assert not (await ask(client, "lapsed")).token
    assert (await ask(client, "patient")).token


async def test_a_holder_that_returns_after_its_successor_cannot_renew(client):
    old = await until(lambda: granted(client, "old", 0.3))
    async with client.lease("x") as new:
        for token in (old, new.token):
            with pytest.raises(StaleToken):
                await client.calls.renew_lease(api.LeaseRequest(name="x", holder="old", token=token))


async def granted(client, holder, ttl_s):
    return (await ask(client, holder, ttl_s)).token


async def test_the_blocking_lease(stage, client):
    def blocking():
        with SyncClient(stage.address) as sync:
            with sync.lease("x") as lease:
                lease.check()
                assert sync.is_current(lease.token, lease="x")
            with pytest.raises(StaleToken):
                lease.check()

    await asyncio.to_thread(blocking)
