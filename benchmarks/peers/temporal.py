import asyncio
import contextlib
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.peers import Jobs, Peer
from chaos.clock import until
from chaos.processes import Process, free_port
from chaos.programs import find_program

_QUEUE = "jobs"
_AT_ONCE = 50


@workflow.defn
class Job:
    @workflow.run  # type: ignore[untyped-decorator]
    async def run(self, name: str) -> None:
        await workflow.execute_local_activity("note", name, start_to_close_timeout=timedelta(minutes=1))


class Contender(Peer):
    """Its development server: one shard on SQLite, which says little of a cluster."""

    @staticmethod
    @contextlib.contextmanager
    def server(folder: Path, options: dict[str, Any]) -> Iterator[str]:
        port = free_port()
        flags: dict[str, list[object]] = {
            "ip": ["127.0.0.1"],
            "port": [port],
            "db-filename": [folder / "temporal.db"],
            "sqlite-pragma": ["journal_mode=WAL", "synchronous=FULL"],
            "dynamic-config-value": ["frontend.enableServerVersionCheck=false"],  # It would call its makers.
        }
        argv = [find_program("temporal", "temporalio-cli=1.7.0"), "server", "start-dev", "--headless"]
        argv += [f"--{flag}={value}" for flag, values in flags.items() for value in values]
        process = Process("temporal", argv, folder, env={"TEMPORAL_VERSION_CHECK_DISABLED": "1"})
        try:
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()

    async def connect(self, first: bool) -> None:
        async def is_up() -> bool:
            with contextlib.suppress(Exception):
                self._client = await Client.connect(self.address)
                return await self.completed() == 0
            return False

        await until(is_up, "Temporal to start")

    async def create(self, jobs: Jobs) -> None:
        for start in range(0, len(jobs), _AT_ONCE):
            await asyncio.gather(*(self._start(*job) for job in jobs[start : start + _AT_ONCE]))

    async def _start(self, name: str, due_s: float) -> None:
        delay = timedelta(seconds=due_s - time.time())
        await self._client.start_workflow(Job.run, name, id=name, task_queue=_QUEUE, start_delay=delay)

    async def work(self) -> None:
        async def note(name: str) -> None:
            self.note(name)

        worker = Worker(
            self._client,
            task_queue=_QUEUE,
            workflows=[Job],
            activities=[activity.defn(note)],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_workflow_tasks=200,
            max_concurrent_local_activities=200,
            max_concurrent_workflow_task_polls=16,
        )
        self._working = asyncio.create_task(worker.run())

    async def completed(self) -> int:
        return int((await self._client.count_workflows("ExecutionStatus = 'Completed'")).count)
