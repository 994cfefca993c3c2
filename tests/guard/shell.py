"""Starts `clockfence guard` and `clockfence lease` as a shell would."""

import asyncio
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from chaos.clock import until
from chaos.stage import CLOCKFENCE


class Done(NamedTuple):
    status: int
    out: str
    err: str


class Shell:
    def __init__(self, stage):
        self._stage = stage
        self.started = []

    def start(self, *arguments, address=None, prefix=(), **options):
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("CLOCKFENCE", "GRPC"))}
        environment["CLOCKFENCE_ADDRESS"] = address or self._stage.address
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*prefix, *CLOCKFENCE, *arguments], env=environment, cwd=self._stage.folder, text=True, **pipes, **options
        )
        self.started.append(process)
        return process

    async def finish(self, process, input=""):
        """Its streams close only once every process that has them has ended."""
        out, err = await asyncio.to_thread(process.communicate, input, 100)
        return Done(process.returncode, out, err)

    async def run(self, *arguments, input="", **options):
        return await self.finish(self.start(*arguments, **options), input)

    async def first_line(self, process):
        return (await asyncio.to_thread(process.stdout.readline)).strip()

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()
            for stream in (process.stdin, process.stdout, process.stderr):
                stream.close()


def is_running(pid):
    """An orphan may stay a zombie, where the first process reaps none."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


async def all_gone(pids):
    await until(lambda: not any(map(is_running, pids)), "the command to end")
