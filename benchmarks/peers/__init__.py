"""Each product, behind the few calls that the shared workloads need."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

Jobs = Sequence[tuple[str, float]]
"""Names, each with its due time in Unix seconds."""


class Peer(ABC):
    """An instance lives in a worker process. Its handler does one thing: it notes that it ran, and when."""

    def __init__(self, folder: Path, address: str, options: dict[str, Any]) -> None:
        self.folder, self.address, self.options = folder, address, options
        self._starts = os.open(folder / "starts", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    @staticmethod
    def server(folder: Path, options: dict[str, Any]) -> AbstractContextManager[str]:
        """Runs in the driver, and gives the address."""
        return nullcontext("")

    def note(self, job: str) -> None:
        os.write(self._starts, f"{job} {time.time()}\n".encode())

    @abstractmethod
    async def connect(self, first: bool) -> None: ...

    @abstractmethod
    async def create(self, jobs: Jobs) -> None:
        """By the product's fastest durable way."""

    @abstractmethod
    async def work(self) -> None:
        """Start working in the background."""

    @abstractmethod
    async def completed(self) -> int:
        """By the product's store."""


def thousands(jobs: Jobs) -> Iterator[Jobs]:
    return (jobs[start : start + 1000] for start in range(0, len(jobs), 1000))
