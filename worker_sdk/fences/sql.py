"""The token check, the idempotency claim and the user's write, in one SQL transaction."""

import contextlib
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar

from worker_sdk.errors import ClockfenceError, NotPerformed
from worker_sdk.fences._ticket import Holder, Ticket
from worker_sdk.values import Duration, decode_json, duration_us, encode_json

_TABLES = (
    "clockfence_tokens (fence_key TEXT PRIMARY KEY, token BIGINT NOT NULL, seen_at_s BIGINT NOT NULL)",
    "clockfence_effects (idempotency_key TEXT PRIMARY KEY, result TEXT NOT NULL, seen_at_s BIGINT NOT NULL)",
)


class _SqlFence(ABC):
    _DIALECT: ClassVar[dict[str, str]]

    def __init__(self, scope: str) -> None:
        self._scope = scope
        self._has_tables = False

    def run(self, holder: Holder, write: Callable[[Any], Any], *, part: str = "") -> Any:
        """Call `write(connection)` inside the transaction, and return its JSON result. It must not commit.

        Raises `Fenced` for a stale token. For a permit that has been here before, returns the first result;
        so an effect that makes several calls must give each a `part` of its own.
        """
        ticket = Ticket.of(holder, self._scope, part)
        with self.transaction() as db:
            ticket.check(self.admit(db, ticket))
            if ticket.idempotency_key is None:
                return write(db)
            if (text := self.recall(db, ticket.idempotency_key)) is None:
                try:
                    text = encode_json(write(db), "the result of a fenced write")
                except Exception as error:
                    if part:
                        raise  # Another part may have been written.
                    final = isinstance(error, ClockfenceError) or getattr(error, "final", False)
                    raise NotPerformed(f"{error!r}. The write was rolled back", final=final) from error
                self.remember(db, ticket.idempotency_key, text)
            return decode_json(text)

    def release(self, idempotency_key: str) -> None:
        """Forget what was done under this key, so that it may be done again."""
        with self.transaction() as db:
            query = "DELETE FROM clockfence_effects WHERE substr(idempotency_key || ' ', 1, {_}) = {_}"
            self._execute(db, query, len(idempotency_key) + 1, f"{idempotency_key} ")

    def prune(self, older_than: Duration) -> None:
        """Forget old keys, by the database's clock. A worker frozen for longer would no longer be stopped."""
        age_s = duration_us(older_than, "older_than") // 1_000_000
        with self.transaction() as db:
            for table in ("clockfence_tokens", "clockfence_effects"):
                self._execute(db, f"DELETE FROM {table} WHERE seen_at_s <= {{now}} - {{_}}", age_s)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Any]:
        if not self._has_tables:
            with self._begin() as db:
                self._execute(db, "{lock}")
                for table in _TABLES:
                    db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            self._has_tables = True
        with self._begin() as db:
            yield db

    def admit(self, db: Any, ticket: Ticket) -> int:
        """Returns the highest token for the key. Its row stays locked, so holders pass one at a time."""
        upsert = (
            "INSERT INTO clockfence_tokens VALUES ({_}, {_}, {now}) ON CONFLICT (fence_key) DO UPDATE "
            "SET token = {max}(clockfence_tokens.token, excluded.token), seen_at_s = excluded.seen_at_s"
        )
        self._execute(db, upsert, ticket.fence_key, ticket.token)
        return int(self._one(db, "SELECT token FROM clockfence_tokens WHERE fence_key = {_}", ticket.fence_key))

    def recall(self, db: Any, key: str) -> Any:
        return self._one(db, "SELECT result FROM clockfence_effects WHERE idempotency_key = {_}", key)

    def remember(self, db: Any, key: str, text: str) -> None:
        self._execute(db, "INSERT INTO clockfence_effects VALUES ({_}, {_}, {now})", key, text)

    def forget(self, db: Any, key: str) -> None:
        self._execute(db, "DELETE FROM clockfence_effects WHERE idempotency_key = {_}", key)

    def _one(self, db: Any, query: str, *values: object) -> Any:
        row = self._execute(db, query, *values).fetchone()
        return None if row is None else next(iter(row.values() if isinstance(row, dict) else row))

    def _execute(self, db: Any, query: str, *values: object) -> Any:
        return db.execute(query.format_map(self._DIALECT), values)

    @abstractmethod
    def _begin(self) -> AbstractContextManager[Any]: ...


class SqliteFence(_SqlFence):
    """Each call opens a connection of its own, so threads may share the fence."""

    _DIALECT: ClassVar = {"_": "?", "max": "max", "now": "CAST(strftime('%s') AS INTEGER)", "lock": "SELECT 1"}

    def __init__(self, path: str | Path, *, scope: str = "default") -> None:
        super().__init__(scope)
        self._path = path

    @contextlib.contextmanager
    def _begin(self) -> Iterator[sqlite3.Connection]:
        with contextlib.closing(sqlite3.connect(self._path, timeout=30, isolation_level=None)) as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db


class PostgresFence(_SqlFence):
    """`connect` is a connection string, or a function such as a psycopg pool's `connection`."""

    _DIALECT: ClassVar = {
        "_": "%s",
        "max": "GREATEST",
        "now": "floor(extract(epoch FROM now()))::bigint",
        "lock": "SELECT pg_advisory_xact_lock(hashtext('clockfence'))",  # CREATE IF NOT EXISTS can race.
    }

    def __init__(
        self,
        connect: str | Callable[[], AbstractContextManager[Any]],
        *,
        scope: str = "default",
        idle_timeout: Duration = 10,
    ) -> None:
        super().__init__(scope)
        self._connect = _psycopg(connect) if isinstance(connect, str) else connect
        self._idle_ms = str(duration_us(idle_timeout, "idle_timeout") // 1000)

    @contextlib.contextmanager
    def _begin(self) -> Iterator[Any]:
        with self._connect() as db, db.transaction():
            # A holder that freezes in here must not keep the row from its successor.
            db.execute("SELECT set_config('idle_in_transaction_session_timeout', %s, true)", (self._idle_ms,))
            yield db


def _psycopg(conninfo: str) -> Callable[[], AbstractContextManager[Any]]:
    try:
        import psycopg
    except ImportError:
        raise ClockfenceError("PostgresFence needs psycopg: install Clockfence with its `postgres` extra") from None
    return lambda: psycopg.connect(conninfo)
