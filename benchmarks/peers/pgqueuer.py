import asyncio
import time
from datetime import timedelta
from typing import Any

import asyncpg
from pgqueuer import AsyncpgDriver, PgQueuer, Queries

from benchmarks.peers import Jobs, Peer, thousands
from benchmarks.peers.postgres import analyze, postgres


class Contender(Peer):
    server = staticmethod(postgres)

    async def connect(self, first: bool) -> None:
        self._db = await asyncpg.connect(self.address)
        self._queries = Queries(AsyncpgDriver(self._db))
        if first:
            await self._queries.install()

    async def create(self, jobs: Jobs) -> None:
        for some in thousands(jobs):
            now_s = time.time()  # It takes delays, not dates.
            delays = [timedelta(seconds=due_s - now_s) for _, due_s in some]
            await self._queries.enqueue(
                ["job"] * len(some), [name.encode() for name, _ in some], [0] * len(some), delays
            )

    async def work(self) -> None:
        analyze(self.address)
        queue = PgQueuer(AsyncpgDriver(await asyncpg.connect(self.address)))

        async def handle(job: Any) -> None:
            self.note(job.payload.decode())

        queue.entrypoint("job")(handle)
        self._working = asyncio.create_task(queue.run(batch_size=self.options["batch_size"]))

    async def completed(self) -> int:
        return int(await self._db.fetchval("SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'"))
