"""Opening a SQLite file that is new, or is not Clockfence's."""

import asyncio
import contextlib
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from authority.store.url import open_store
from worker_sdk import ClockfenceError

OPENERS = 4


async def heads_of(url):
    async with contextlib.AsyncExitStack() as stack:
        store = open_store(url)
        stack.push_async_callback(store.close)
        return await store.heads()


@pytest.mark.slow
def test_authorities_that_create_one_file_together_all_open_it(tmp_path):
    together = threading.Barrier(OPENERS)

    def open_with_the_others(url):
        together.wait()
        return asyncio.run(heads_of(url))

    with ThreadPoolExecutor(OPENERS) as pool:
        for number in range(60):
            urls = [f"sqlite:{tmp_path}/{number}.db"] * OPENERS
            assert list(pool.map(open_with_the_others, urls)) == [{}] * OPENERS


def test_another_programs_database_is_refused_and_left_as_it_was(tmp_path):
    path = tmp_path / "app.db"
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE orders (id)")
    before = path.read_bytes()
    with pytest.raises(ClockfenceError, match="another program's database"):
        open_store(f"sqlite:{path}")
    assert path.read_bytes() == before
