"""A SQLite file in which bytes have changed."""

import asyncio

import pytest

from chaos.clock import until
from tests.helpers import cli
from worker_sdk import NotFound, Unavailable

MARK = b'{"cents":100150}'


@pytest.fixture
async def stopped(stage, client):
    """The file of an authority that has stopped."""
    await asyncio.gather(*(client.schedule(86400, "pay", {"cents": 100000 + n}, id=f"s{n}") for n in range(300)))
    await client.schedule(86400, "pay", "padding " * 1000 + "a large value", id="large")
    [authority] = stage.authorities
    authority.terminate()
    await until(lambda: authority.exit_code is not None)
    return stage.folder / "store.db"


async def test_a_changed_record_is_set_aside_and_not_served(stage, client, stopped):
    changed = stopped.read_bytes().replace(MARK, b'{"cents":900150}').replace(b"a large value", b"a LARGE value")
    stopped.write_bytes(changed)
    stage.authorities[0].start()
    assert (await client.get_schedule("s149")).payload == {"cents": 100149}
    assert await client.get_schedule("s150") is None
    assert ["s150" in line for line in (await client.status()).set_aside] == [True]
    with pytest.raises(NotFound, match="damaged"):
        await client.get_schedule("large")


async def test_a_corrupt_page_is_logged_once_and_named_to_callers(stage, client, stopped):
    good = stopped.read_bytes()
    page = good.index(MARK) // 4096 * 4096
    stopped.write_bytes(good[:page] + bytes(4096) + good[page + 4096 :])
    [authority] = stage.authorities
    authority.start()
    await until(lambda: "store_unavailable" in authority.output())
    client.calls.timeout_s = 2
    with pytest.raises(Unavailable, match="is damaged"):
        await client.get_schedule("s1")
    assert authority.output().count("store_unavailable") == 1
    assert "is damaged" in cli("backup", stage.folder / "backup", "--store", stage.store).stderr
