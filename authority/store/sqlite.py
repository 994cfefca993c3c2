"""The embedded store: one SQLite file, in WAL mode with full sync.

SQLite does not notice a changed byte, so each row has a checksum. Rows from format 1 get theirs when next written.
"""

import asyncio
import contextlib
import os
import shutil
import sqlite3
import zlib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from authority.clock.units import Revision
from authority.store.contract import (
    DAMAGED,
    NO_HEAD,
    UNDER,
    CommitLimits,
    Head,
    Page,
    Reader,
    StoreDamaged,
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
_WAL_TRIES = 5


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
        self._has_checksums = False
        self._thread = ThreadPoolExecutor(1, "sqlite")

    def _prepare(self) -> None:
        # One statement reads both facts, because another authority may be creating the tables at this moment.
        query = "SELECT application_id, EXISTS (SELECT 1 FROM sqlite_master) FROM pragma_application_id"
        [(application_id, has_tables)] = self._db.execute(query).fetchall()
        ours = application_id == _APPLICATION_ID
        if has_tables and not ours:
            raise sqlite3.DatabaseError("it is another program's database")
        self._switch_to_wal()
        self._db.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            "PRAGMA cache_size = -65536; PRAGMA journal_size_limit = 134217728; PRAGMA wal_autocheckpoint = 20000;"
            + ("" if ours else _SCHEMA)
        )

    def _switch_to_wal(self) -> None:
        """If two connections switch a new file at once, SQLite refuses one of them without waiting for the lock."""
        for tries_left in reversed(range(_WAL_TRIES)):
            try:
                self._db.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or not tries_left:
                    raise
            self._db.executescript("BEGIN IMMEDIATE; ROLLBACK;")  # This does wait, until the other has finished.

    async def heads(self) -> dict[str, Head]:
        return await self._run(lambda: {row[0]: _head_of(*row) for row in self._db.execute("SELECT * FROM heads")})

    async def head(self, namespace: str) -> Head:
        return await self._run(lambda: self._head(namespace))

    async def commit(self, namespace: str, compared: Revision, head: bytes | None, writes: Writes) -> Head:
        return await self._run(lambda: self._commit(namespace, compared, head, writes))

    async def get(self, namespace: str, keys: Sequence[bytes]) -> list[bytes | None]:
        found = await self._run(lambda: self._get(namespace, keys))
        return [found.get(key) for key in keys]

    async def scan(self, namespace: str, start: bytes, stop: bytes, limit: int) -> Page:
        query = "SELECT * FROM records WHERE namespace = ? AND key >= ? AND key < ? ORDER BY key LIMIT ?"
        rows = await self._run(lambda: self._db.execute(query, (namespace, start, stop, limit)).fetchall())
        return [(row[1], _value_of(*row)) for row in rows]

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
            code = getattr(error, "sqlite_errorcode", 0)
            if code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise StoreDamaged(f"{self.name} is damaged: {error}. Restore a backup into a new file") from error
            # A quota on the file or on its owner shows as a failed write.
            full = code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
            raise (StoreFull if full else StoreError)(f"{self.name}: {error}") from error

    def _usage(self) -> Usage:
        query = "SELECT * FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        [(count, free, size)] = self._db.execute(query).fetchall()
        return Usage((count - free) * size, count * size + shutil.disk_usage(os.path.dirname(self._path)).free)

    def _head(self, namespace: str) -> Head:
        rows = self._db.execute("SELECT * FROM heads WHERE namespace = ?", (namespace,)).fetchall()
        return _head_of(*rows[0]) if rows else NO_HEAD

    def _commit(self, namespace: str, compared: Revision, head: bytes | None, writes: Writes) -> Head:
        with self._db:  # Commits, or rolls back on an error.
            self._db.execute("BEGIN IMMEDIATE")
            if (standing := self._head(namespace)).revision != compared:
                return standing
            if head is not None:
                self._add_checksum_columns()
                standing = Head(Revision(compared + 1), head)
                checksum = _checksum(str(standing.revision).encode(), head)
                self._db.execute("REPLACE INTO heads VALUES (?, ?, ?, ?)", (namespace, *standing, checksum))
            deleted = [key for key, value in writes.items() if value is None]
            for keys in _chunks(deleted):
                self._db.execute(f"DELETE FROM records WHERE {_among(keys)}", (namespace, *keys))
            self._db.executemany(
                "DELETE FROM records WHERE namespace = ? AND key >= ? AND key < ?",
                [(namespace, key[:-1], key) for key in deleted if key.endswith(UNDER)],
            )
            for rows in _chunks(
                [(key, value, _checksum(key, value)) for key, value in writes.items() if value is not None]
            ):
                self._db.execute(
                    f"REPLACE INTO records VALUES {','.join(['(?1,?,?,?)'] * len(rows))}",
                    [namespace, *(part for row in rows for part in row)],
                )
        self._has_checksums |= head is not None
        return standing

    def _add_checksum_columns(self) -> None:
        """This waits for the first commit, so that reading a store of format 1 leaves it as it was."""
        query = "SELECT 1 FROM pragma_table_info('heads') WHERE name = 'checksum'"
        if not self._has_checksums and not self._db.execute(query).fetchall():
            self._db.execute("ALTER TABLE heads ADD COLUMN checksum INTEGER")
            self._db.execute("ALTER TABLE records ADD COLUMN checksum INTEGER")

    def _get(self, namespace: str, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        for some in _chunks(keys):
            rows = self._db.execute(f"SELECT * FROM records WHERE {_among(some)}", (namespace, *some))
            found.update((row[1], _value_of(*row)) for row in rows)
        for some in _chunks([key for key in keys if key.endswith(UNDER)]):
            first = "SELECT key FROM records WHERE namespace = ?1 AND key >= column1 AND key < column2 ORDER BY key"
            ranges = ",".join(f"(?{2 * n + 2},?{2 * n + 3})" for n in range(len(some)))
            query = (
                f"SELECT column2, records.* FROM (VALUES {ranges}) "
                f"CROSS JOIN records ON namespace = ?1 AND key = ({first} LIMIT 1)"
            )
            rows = self._db.execute(query, [namespace, *(end for key in some for end in (key[:-1], key))])
            found.update((asked, _value_of(*row)) for asked, *row in rows)
        return found


def _checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))


def _value_of(namespace: str, key: Any, value: Any, checksum: int | None = None) -> bytes:
    if type(key) is not bytes or type(value) is not bytes:
        return DAMAGED
    return value if checksum is None or checksum == _checksum(key, value) else DAMAGED + value


def _head_of(namespace: str, revision: Revision, value: bytes, checksum: int | None = None) -> Head:
    return Head(revision, _value_of(namespace, str(revision).encode(), value, checksum))


def _among(keys: Sequence[bytes]) -> str:
    return f"namespace = ? AND key IN ({','.join('?' * len(keys))})"


def _chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[i : i + _ROWS_PER_STATEMENT] for i in range(0, len(items), _ROWS_PER_STATEMENT))
