"""The embedded store: one SQLite file, in WAL mode with full sync."""

import asyncio
import contextlib
import os
import shutil
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from authority.clock.units import Revision
from authority.store.contract import (
    NO_HEAD,
    UNDER,
    CommitLimits,
    Head,
    Page,
    Reader,
    StoreError,
    StoreFull,
    Usage,
    Writes,
)
from worker_sdk.errors import ClockfenceError

T = TypeVar("T")

_APPLICATION_ID = 0x436C6B46  # "ClkF"
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    PRAGMA application_id = {_APPLICATION_ID};
    CREATE TABLE IF NOT EXISTS heads (namespace TEXT PRIMARY KEY, revision INTEGER NOT NULL, value BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS records (
        namespace TEXT, key BLOB, value BLOB NOT NULL, PRIMARY KEY (namespace, key)
    ) WITHOUT ROWID;
    COMMIT;
"""
# Many rows per statement, because each statement must win the GIL back from the event loop.
_ROWS_PER_STATEMENT = 300


class SqliteStore:
    limits = CommitLimits(8000, 4_000_000)  # SQLite takes more, but a larger batch would stall the event loop.

    def __init__(self, path: str) -> None:
        self.name, self._path = f"sqlite:{path}", path
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, timeout=2, isolation_level=None, check_same_thread=False)
            self._prepare()
        except (OSError, sqlite3.Error) as error:
            raise ClockfenceError(f"cannot open the store {self.name}: {error}") from None
        self._thread = ThreadPoolExecutor(1, "sqlite")

    def _prepare(self) -> None:
        ours = self._db.execute("PRAGMA application_id").fetchone()[0] == _APPLICATION_ID
        if not ours and self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise sqlite3.DatabaseError("it is another program's database")
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            "PRAGMA cache_size = -65536; PRAGMA journal_size_limit = 134217728; PRAGMA wal_autocheckpoint = 20000;"
            + ("" if ours else _SCHEMA)
        )

    async def heads(self) -> dict[str, Head]:
        query = "SELECT namespace, revision, value FROM heads"
        return await self._run(lambda: {name: Head(*head) for name, *head in self._db.execute(query)})

    async def head(self, namespace: str) -> Head:
        return await self._run(lambda: self._head(namespace))

    async def commit(self, namespace: str, compared: Revision, head: bytes | None, writes: Writes) -> Head:
        return await self._run(lambda: self._commit(namespace, compared, head, writes))

    async def get(self, namespace: str, keys: Sequence[bytes]) -> list[bytes | None]:
        found = await self._run(lambda: self._get(namespace, keys))
        return [found.get(key) for key in keys]

    async def scan(self, namespace: str, start: bytes, stop: bytes, limit: int) -> Page:
        query = "SELECT key, value FROM records WHERE namespace = ? AND key >= ? AND key < ? ORDER BY key LIMIT ?"
        return await self._run(lambda: self._db.execute(query, (namespace, start, stop, limit)).fetchall())

    @contextlib.asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Reader]:
        reader = SqliteStore(self._path)
        try:
            await reader._run(lambda: reader._db.execute("BEGIN"))
            await reader.heads()  # The first read fixes what the transaction sees.
            yield reader
        finally:
            await reader.close()

    async def usage(self) -> Usage:
        return await self._run(self._usage)

    async def tidy(self, usage: Usage) -> None:
        pass  # SQLite reuses freed pages by itself.

    async def reclaim(self) -> None:
        await self._run(lambda: self._db.execute("PRAGMA wal_checkpoint(RESTART)").fetchall())

    async def close(self) -> None:
        await self._run(self._db.close)
        self._thread.shutdown()

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except (sqlite3.Error, OSError) as error:
            # A quota on the file or on its owner shows as a failed write.
            full = getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
            raise (StoreFull if full else StoreError)(f"{self.name}: {error}") from error

    def _usage(self) -> Usage:
        query = "SELECT * FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        [(count, free, size)] = self._db.execute(query).fetchall()
        return Usage((count - free) * size, count * size + shutil.disk_usage(os.path.dirname(self._path)).free)

    def _head(self, namespace: str) -> Head:
        rows = self._db.execute("SELECT revision, value FROM heads WHERE namespace = ?", (namespace,)).fetchall()
        return Head(*rows[0]) if rows else NO_HEAD

    def _commit(self, namespace: str, compared: Revision, head: bytes | None, writes: Writes) -> Head:
        with self._db:  # Commits, or rolls back on an error.
            self._db.execute("BEGIN IMMEDIATE")
            if (standing := self._head(namespace)).revision != compared:
                return standing
            if head is not None:
                standing = Head(Revision(compared + 1), head)
                self._db.execute("REPLACE INTO heads VALUES (?, ?, ?)", (namespace, *standing))
            deleted = [key for key, value in writes.items() if value is None]
            for keys in _chunks(deleted):
                self._db.execute(f"DELETE FROM records WHERE {_among(keys)}", (namespace, *keys))
            self._db.executemany(
                "DELETE FROM records WHERE namespace = ? AND key >= ? AND key < ?",
                [(namespace, key[:-1], key) for key in deleted if key.endswith(UNDER)],
            )
            for rows in _chunks([row for row in writes.items() if row[1] is not None]):
                self._db.execute(
                    f"REPLACE INTO records VALUES {','.join(['(?1,?,?)'] * len(rows))}",
                    [namespace, *(part for row in rows for part in row)],
                )
        return standing

    def _get(self, namespace: str, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        for some in _chunks(keys):
            found.update(self._db.execute(f"SELECT key, value FROM records WHERE {_among(some)}", (namespace, *some)))
        for some in _chunks([key for key in keys if key.endswith(UNDER)]):
            first = "SELECT value FROM records WHERE namespace = ?1 AND key >= column1 AND key < column2 ORDER BY key"
            query = f"SELECT column2, ({first} LIMIT 1) FROM (VALUES {','.join(['(?,?)'] * len(some))})"
            found.update(self._db.execute(query, [namespace, *(end for key in some for end in (key[:-1], key))]))
        return found


def _among(keys: Sequence[bytes]) -> str:
    return f"namespace = ? AND key IN ({','.join('?' * len(keys))})"


def _chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[i : i + _ROWS_PER_STATEMENT] for i in range(0, len(items), _ROWS_PER_STATEMENT))
