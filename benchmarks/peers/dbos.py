import asyncio
import time

import sqlalchemy
from dbos import DBOS, DBOSClient

from benchmarks.peers import Jobs, Peer
from benchmarks.peers.postgres import analyze, postgres


class Contender(Peer):
    """Each workflow has one step. Its API blocks, and must not be called on an event loop."""

    server = staticmethod(postgres)

    async def connect(self, first: bool) -> None:
        await asyncio.to_thread(self._launch)

    def _launch(self) -> None:
        settings = {"name": "bench", "system_database_url": self.address, "application_version": "1"}
        DBOS(config=settings | {"enable_otlp": False, "log_level": "WARNING", "max_executor_threads": 4})

        def note(name: str) -> None:
            self.note(name)

        def job(name: str) -> None:
            step(name)

        step = DBOS.step(name="note")(note)
        DBOS.workflow(name="job")(job)
        DBOS.launch()
        self._engine = sqlalchemy.create_engine(self.address.replace("postgresql:", "postgresql+psycopg:"))
        self._client = DBOSClient(system_database_url=self.address, application_name="bench")

    async def create(self, jobs: Jobs) -> None:
        await asyncio.to_thread(self._enqueue, jobs)

    def _enqueue(self, jobs: Jobs) -> None:
        with self._engine.begin() as transaction:
            for name, due_s in jobs:
                options = {"workflow_name": "job", "queue_name": "jobs", "delay_seconds": max(0, due_s - time.time())}
                self._client.enqueue_in_transaction(transaction, options, name)

    async def work(self) -> None:
        analyze(self.address)
        await asyncio.to_thread(DBOS.register_queue, "jobs", polling_interval_sec=0.02)

    async def completed(self) -> int:
        with self._engine.connect() as db:
            return int(db.scalar(sqlalchemy.text("SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'")))
