from datetime import UTC, datetime
from typing import Any

import sqlalchemy
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler

from benchmarks.peers import Jobs, Peer

_peers: list[Peer] = []


def handle(name: str) -> None:
    """A stored job can only name a function of a module."""
    _peers[0].note(name)


class Contender(Peer):
    """On SQLite, with WAL and full sync. It keeps no outcome: a job counts as complete once it is deleted."""

    async def connect(self, first: bool) -> None:
        def be_durable(db: Any, record: object) -> None:
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")

        _peers.append(self)
        self._engine, self._created = sqlalchemy.create_engine(f"sqlite:///{self.folder}/jobs.db"), 0
        sqlalchemy.event.listen(self._engine, "connect", be_durable)
        stores = {"default": SQLAlchemyJobStore(engine=self._engine)}
        self._scheduler = BackgroundScheduler(jobstores=stores, job_defaults={"misfire_grace_time": None}, timezone=UTC)
        self._scheduler.start(paused=True)

    async def create(self, jobs: Jobs) -> None:
        for name, due_s in jobs:
            self._scheduler.add_job(handle, "date", [name], run_date=datetime.fromtimestamp(due_s, UTC))
        self._created += len(jobs)

    async def work(self) -> None:
        self._scheduler.resume()

    async def completed(self) -> int:
        with self._engine.connect() as db:
            return self._created - int(db.scalar(sqlalchemy.text("SELECT count(*) FROM apscheduler_jobs")))
