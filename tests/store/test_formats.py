import asyncio
import json
import shutil
from datetime import datetime, timedelta

import pytest

from authority.core.storage.codec import FORMAT
from authority.node import backup
from authority.store.url import open_store
from authority.testing import Kit
from tests.store.format_fixture import FOLDER, contents, worker


def within(old, new):
    """Later versions may show more."""
    if isinstance(old, dict):
        return {key: within(value, new[key]) for key, value in old.items()}
    return [within(*pair) for pair in zip(old, new, strict=True)] if isinstance(old, list) else new


def opened(kit, path):
    kit._do(kit.world.kill_authority())
    kit.world.store = open_store(f"sqlite:{path}")
    kit._do(kit.world.start_authority())


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_store_of_every_format_opens_whole_and_its_work_goes_on(tmp_path, number):
    expected = json.loads((FOLDER / f"{number}.json").read_text())
    with Kit(datetime.fromisoformat(expected.pop("now"))) as kit:
        opened(kit, shutil.copy(FOLDER / f"{number}.db", tmp_path))
        client, found = kit.client, contents(kit.client)
        assert within(expected, found) == expected
        assert (found["runs"].keys(), client.status().set_aside) == (expected["runs"].keys(), ())
        assert not client.enqueue("job", id="tombstone").created

        kit.add_worker(worker)
        client.send_event("waiting", "approval", "yes")
        client.resolve("doubt", "send", performed=True)
        kit.advance(timedelta(days=3))
        for id in ("waiting", "doubt", "asleep", "later", "stowed", "running", "cron:2027-01-05T08:00:00Z"):
            assert client.get_run(id).state == "SUCCEEDED"
        assert client.get_run("later").token > expected["runs"]["running"]["token"]
        kit._do(kit.world.kill_authority())
        kit._do(kit.world.store.close())


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_backup_of_every_format_restores(tmp_path, number):
    async def restore(file):
        store = open_store(f"sqlite:{tmp_path}/store.db")
        await backup.restore(store, file, backup.check_file(file, "it"), replace=False, progress=lambda records: None)
        await store.close()

    expected = json.loads((FOLDER / f"{number}.json").read_text())
    with (FOLDER / f"{number}.backup").open("rb") as file:
        asyncio.run(restore(file))
    with Kit(datetime.fromisoformat(expected["now"])) as kit:
        opened(kit, tmp_path / "store.db")
        assert within(expected["schedules"], contents(kit.client)["schedules"]) == expected["schedules"]
        kit._do(kit.world.kill_authority())
        kit._do(kit.world.store.close())
