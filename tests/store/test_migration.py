"""A store of format 1 is converted whole, however often the authority dies meanwhile."""

import contextlib
import itertools
import json
import sqlite3
from datetime import datetime
from unittest import mock

import pytest

from authority.core.storage import migration
from authority.node.heads import UnusableStore, decode_head
from authority.store.contract import CommitLimits
from authority.store.url import open_store
from authority.store.wire import records_pb2 as stored
from authority.testing import Kit
from tests.store.format_fixture import FOLDER, contents, records_of_format
from tests.store.test_formats import within


class Died(BaseException):
    pass


class DyingStore:
    """Its authority dies just after each commit that writes records. Its limits make those commits small."""

    limits = CommitLimits(2, 10**6)

    def __init__(self, store):
        self._store = store

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def commit(self, namespace, compared, head, writes):
        landed = await self._store.commit(namespace, compared, head, writes)
        if writes:
            raise Died
        return landed


async def store_of_format_1(url):
    with contextlib.closing(sqlite3.connect(f"file:{FOLDER}/1.db?immutable=1", uri=True)) as db:
        [(revision, value)] = db.execute("SELECT revision, value FROM heads")
    head, store, compared = stored.Head.FromString(value), open_store(url), 0
    head.token_base += revision  # Tokens go on from where they were, though this store counts from the start.
    records = iter(records_of_format(1))
    while some := dict(itertools.islice(records, 100)):
        compared = (await store.commit("default", compared, head.SerializeToString(), some)).revision
    return store


def test_a_migration_that_is_killed_after_every_commit_loses_nothing(store_url):
    expected = json.loads((FOLDER / "1.json").read_text())
    with Kit(datetime.fromisoformat(expected.pop("now"))) as kit:
        kit._do(kit.world.kill_authority())
        store = kit._do(store_of_format_1(store_url))

        def is_migrated():
            head = stored.Head.FromString(kit._do(store.head("default")).value)
            return head.format > 1 and not head.migrating

        deaths = 0
        kit.world.store = DyingStore(store)
        while not is_migrated():
            try:
                kit._do(kit.world.start_authority())
            except Died:
                deaths += 1
        kit._do(kit.world.kill_authority())
        kit.world.store = store
        kit._do(kit.world.start_authority())

        assert deaths >= 3
        assert within(expected, contents(kit.client)) == expected
        for prefix in (migration.OLD_RECORDS, migration.OLD_INDEX):
            assert kit._do(store.scan("default", prefix, prefix + b"\xff", 1)) == []
        kit._do(kit.world.kill_authority())
        kit._do(store.close())


def test_an_authority_that_is_too_old_for_a_store_says_so(kit):
    head = kit._do(kit.world.store.head("default"))

    with mock.patch("authority.node.heads.FORMAT", 1), pytest.raises(UnusableStore, match=r"has format 2.*Upgrade"):
        decode_head(head, "the store")


def test_a_schedule_can_cancel_the_run_that_format_1_left_under_its_former_task_id(kit, hire):
    async def nap(run):
        await run.sleep("nap", 10**6)

    hire(nap)
    kit.client.enqueue("job", id="report", task_id="old")
    kit.run_until_idle()
    kit.world.leader.state.head.migrating = True
    with mock.patch("authority.core.model.schedule.Schedule.add_former_task"):
        kit.client.schedule(10**6, "job", id="report", replace=True)
    kit.world.quota.resident = 0
    kit.restart()

    kit.client.cancel_schedule("report")

    assert kit.client.get_run("old").state == "CANCELLED"
