"""When a heartbeat waits for others to share its commit."""

import asyncio
from unittest.mock import Mock

import pytest

from authority.clock.units import DAY_US, SECOND_US, Utc
from authority.testing.world import World


@pytest.fixture
async def leader():
    world = World(Utc(20_000 * DAY_US))
    await world.start_authority()
    await world.work(world.time.true)
    yield world.leader
    await world.close()


@pytest.mark.parametrize(
    ("workers", "may_wait_us", "waits"),
    [(100, SECOND_US // 10, True), (99, SECOND_US, False), (500, SECOND_US // 10 - 1, False)],
    ids=["a large fleet", "a small fleet", "a short lease"],
)
async def test_only_a_large_fleet_with_long_leases_gathers_heartbeats(leader, workers, may_wait_us, waits):
    for _ in range(workers):
        leader.attach(Mock(), Mock())
    tokens = asyncio.Queue()

    for _ in range(2):
        leader.post_heartbeat(Mock(apply=lambda tx: tokens.put_nowait(tx.token)), may_wait_us)

    assert leader.is_idle == waits
    assert await tokens.get() == await tokens.get()
