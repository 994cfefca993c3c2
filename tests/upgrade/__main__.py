"""python -m tests.upgrade COMMIT

That release leaves runs waiting, in backoff and in doubt. This code's authority must finish them, once
with that release's worker and once with its own, paying each effect once and under its first key. That release's
authority must then refuse the store.
"""

import asyncio
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from chaos.clock import until
from chaos.processes import Process, free_port
from worker_sdk import Client

ROOT = Path(__file__).parents[2]
LEFT_AS = {"waiting": "WAITING", "backoff": "READY", "doubt": "IN_DOUBT", "fallback": "WAITING"}
_MAIN = "import sys; sys.path[:0] = sys.argv.pop(1).split(':'); from authority.cli.main import main; main()"


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.address = f"127.0.0.1:{free_port()}"
        self._processes = []

    def start(self, authority_code, worker_code):
        store = f"sqlite:{self.folder}/store.db"
        authority = self._start(authority_code, "serve", "--listen", self.address, "--store", store, "--clock", "host")
        self._start(worker_code, "worker", "handlers:worker", "--address", self.address)
        return authority

    def _start(self, code, *arguments):
        argv = [sys.executable, "-P", "-c", _MAIN, f"{code}:{Path(__file__).parent}", *arguments]
        self._processes.append(Process(arguments[0], argv, self.folder, {"UPGRADE_FOLDER": str(self.folder)}))
        return self._processes[-1]

    def stop(self):
        while self._processes:
            self._processes.pop().kill()


async def leave_runs(client):
    for action in LEFT_AS:
        await client.enqueue(action, id=action)
    await client.send_event("waiting", "early")

    async def are_left():
        runs = [await client.get_run(action) for action in LEFT_AS]
        waits = (await client.explain("waiting")).why
        return "event:go" in waits and all(run.attempt and run.state == LEFT_AS[run.id] for run in runs)

    await until(are_left, "the release to leave its runs")


async def finish_runs(client):
    await client.send_event("waiting", "go")
    await client.send_event("fallback", "go")
    await client.resolve("doubt", "deposit", performed=True)
    return [await client.wait(action, timeout=60) for action in LEFT_AS]


def problems(runs, ledger):
    keys, paid = defaultdict(set), Counter()
    for run_id, name, key, outcome in map(str.split, ledger.splitlines()):
        keys[run_id, name].add(key)
        paid[run_id, name] += outcome == "paid"
    if +paid != {(action, name): 1 for action in LEFT_AS for name in ("deposit", "rest")}:
        yield f"the payments were {dict(paid)}"
    yield from (f"{effect} had several keys" for effect, used in keys.items() if len(used) > 1)
    yield from (f"{run.id} ended {run.state}: {run.error}" for run in runs if run.state != "SUCCEEDED")


async def upgrade(release, worker_code):
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        try:
            async with Client(site.address, tls=False) as client:
                site.start(release, release)
                await leave_runs(client)
                site.stop()
                (site.folder / "upgraded").touch()
                site.start(ROOT, worker_code)
                found = list(problems(await finish_runs(client), (site.folder / "ledger").read_text()))
                site.stop()
                too_old = site.start(release, release)
                await until(lambda: "Upgrade clockfence" in too_old.output(), "the release to refuse the store")
                return found
        finally:
            site.stop()


def main(commit):
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        for name, worker_code in (("the release's worker", release), ("today's worker", ROOT)):
            if found := asyncio.run(upgrade(release, worker_code)):
                return f"With {name}: {'; '.join(found)}"
            print(f"The runs of {commit} finish with {name}.")
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
