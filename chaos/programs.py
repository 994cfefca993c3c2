"""Finds a program on PATH, or else fetches conda-forge's build into a cache."""

import asyncio
import fcntl
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from chaos.processes import INSTALL_EXTRA, MissingTool


def find_program(name: str, package: str, remedy: str = "Put it on PATH") -> str:
    try:
        return shutil.which(name) or str(fetch(package) / "bin" / name)
    except Exception as error:
        raise MissingTool(
            f"{name} is not on PATH, and conda-forge's could not be fetched ({error}). {remedy}, or {INSTALL_EXTRA} "
            "and go online"
        ) from None


def fetch(package: str) -> Path:
    """The folder that it is installed in."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "clockfence"
    cache.mkdir(parents=True, exist_ok=True)
    folder = cache / re.sub(r"\W+", "-", package)
    with (cache / "lock").open("w") as lock, ThreadPoolExecutor(1) as thread:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "fetched").exists():
            thread.submit(asyncio.run, _install(package, folder)).result()
            (folder / "fetched").touch()
    return folder


async def _install(package: str, folder: Path) -> None:
    import rattler

    packages = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, folder, cache_dir=folder.parent / "packages", show_progress=False)
