"""`clockfence worker`: one worker in this process, or several under a supervisor."""

import asyncio
import logging
import sys
from typing import Annotated

from typer import Argument, Exit, Option

from authority.cli import supervised, supervisor
from authority.cli.connecting import AddressOption, NamespaceOption
from worker_sdk import RunIdFilter, Worker
from worker_sdk.loading import load_worker

_LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s [%(run_id)s]: %(message)s"


def worker(
    target: Annotated[str, Argument(metavar="MODULE:NAME", help="Where the Worker is, such as app:worker.")],
    address: AddressOption = None,
    namespace: NamespaceOption = None,
    processes: Annotated[
        int | None, Option(min=1, max=256, metavar="N", help="Run N workers, and replace any that dies or is stuck.")
    ] = None,
    reload: Annotated[
        bool, Option("--reload", help="For development: restart when a Python file under this folder changes.")
    ] = False,
    supervisor_fd: Annotated[int | None, Option(hidden=True)] = None,
) -> None:
    """Run a Worker until SIGTERM or Ctrl-C, and then drain it.

    Example: clockfence worker app:worker --processes 4
    """

    def load() -> Worker:
        found = load_worker(target)
        found.connection = found.connection.redirected(address, namespace)
        _configure_logging()  # After the import, so that the application's own set-up wins.
        return found

    if supervisor_fd is not None:
        supervised.work(load, supervisor_fd)
    elif processes is None and not reload:
        asyncio.run(load().run())
    else:
        _configure_logging()
        flags = [f"--{name}={value}" for name, value in (("address", address), ("namespace", namespace)) if value]
        command = [sys.executable, "-m", "authority", "worker", target, *flags]
        raise Exit(asyncio.run(supervisor.Supervisor(command, processes or 1, reload).run()))


def _configure_logging() -> None:
    """Standard error gets only warnings and errors, so that a healthy worker leaves it empty."""
    news = logging.StreamHandler(sys.stdout)
    news.addFilter(lambda record: record.levelno < logging.WARNING)
    problems = logging.StreamHandler(sys.stderr)
    problems.setLevel(logging.WARNING)
    for handler in (news, problems):
        handler.addFilter(RunIdFilter())
    logging.basicConfig(level=logging.INFO, format=_LOG_FORMAT, handlers=[news, problems])
