import asyncio
from datetime import UTC, datetime
from itertools import groupby

from procrastinate import App, PsycopgConnector

from benchmarks.peers import Jobs, Peer
from benchmarks.peers.postgres import analyze, postgres


class Contender(Peer):
    server = staticmethod(postgres)

    async def connect(self, first: bool) -> None:
        async def handle(name: str) -> None:
            self.note(name)

        self._app = App(connector=PsycopgConnector(conninfo=self.address, min_size=8, max_size=8))
        self._task = self._app.task(name="job")(handle)
        await self._app.open_async()
        if first:
            await self._app.schema_manager.apply_schema_async()

    async def create(self, jobs: Jobs) -> None:
        for due_s, together in groupby(jobs, key=lambda job: job[1]):
            deferrer = self._task.configure(schedule_at=datetime.fromtimestamp(due_s, UTC))
            await deferrer.batch_defer_async(*({"name": name} for name, _ in together))

    async def work(self) -> None:
        analyze(self.address)
        settings = {"concurrency": 16, "fetch_job_polling_interval": 0.02, "install_signal_handlers": False}
        self._working = asyncio.create_task(self._app.run_worker_async(**settings))

    async def completed(self) -> int:
        query = "SELECT count(*) FROM procrastinate_jobs WHERE status = 'succeeded'"
        return int((await self._app.connector.execute_query_one_async(query))["count"])
