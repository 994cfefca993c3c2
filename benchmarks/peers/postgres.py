"""A private PostgreSQL on loopback, with fsync and synchronous commits on, as they are by default."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from chaos.processes import MissingTool, free_port


@contextlib.contextmanager
def postgres(folder: Path, options: dict[str, Any]) -> Iterator[str]:
    found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    if found is None:
        raise MissingTool("the peers need a PostgreSQL server: put its pg_ctl on PATH")
    (data := folder / "postgres").mkdir()
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    if user:
        folder.chmod(0o755)
        shutil.chown(data, user)

    def control(*arguments: str) -> None:
        subprocess.run(
            [found, "-s", "-D", data, *arguments], user=user, cwd=data, check=True, stdout=subprocess.DEVNULL
        )

    control("init", "-o", "-U bench -A trust -E UTF8")
    settings = f"-p {(port := free_port())} -h 127.0.0.1 -k '' -c shared_buffers=256MB"
    control("start", "-l", str(data / "log"), "-o", settings)
    try:
        yield f"postgresql://bench@127.0.0.1:{port}/postgres"
    finally:
        control("stop", "-m", "immediate")


def analyze(address: str) -> None:
    """A database that had been up for longer would have statistics on its new rows."""
    import psycopg

    with psycopg.connect(address, autocommit=True) as db:
        db.execute("ANALYZE")
