"""The commands that run until stopped: serve, dev and worker."""

import asyncio
import importlib
import logging
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from authority.cli import settings
from authority.cli.connecting import AddressOption, NamespaceOption
from worker_sdk import Worker
from worker_sdk.errors import ClockfenceError, InvalidRequest


def _flag(metavar: str, help: str, panel: str) -> object:
    return Option(metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


def serving(defaults: Mapping[str, object]) -> Callable[..., None]:
    def command(
        context: Context,
        listen: Annotated[str | None, _flag("HOST:PORT", "For gRPC. Default: 127.0.0.1:7420.", "Network")] = None,
        advertise: Annotated[
            str | None, _flag("HOST:PORT", "Where standbys send clients, if not --listen.", "Network")
        ] = None,
        http: Annotated[
            str | None,
            _flag("HOST:PORT", "For pages and probes. With the default --listen: 127.0.0.1:7421.", "Network"),
        ] = None,
        insecure: Annotated[
            bool | None, Option("--insecure", help="Listen beyond loopback, unprotected.", rich_help_panel="Network")
        ] = None,
        store: Annotated[
            str | None,
            _flag("URL", "sqlite:PATH, or etcd://HOST:PORT,.../PREFIX. Default: SQLite in ./.clockfence.", "Store"),
        ] = None,
        namespace: Annotated[
            list[str] | None, _flag("NAME", "Serve only this one; repeatable. Default: any.", "Store")
        ] = None,
        ntp: Annotated[
            list[str] | None, _flag("HOST", "An NTP server, with an optional :PORT; repeatable.", "Clock")
        ] = None,
        clock: Annotated[
            str | None,
            _flag("kernel|host", "Instead of NTP: the kernel's error bound, or the host, unverified.", "Clock"),
        ] = None,
        skew_budget: Annotated[
            str | None, _flag("DURATION", "How far off the host may be. Default: 500ms.", "Clock")
        ] = None,
        ntp_poll: Annotated[
            str | None, _flag("DURATION", "The time between NTP rounds. Default: 16s.", "Clock")
        ] = None,
        max_sample_age: Annotated[
            str | None, _flag("DURATION", "How long a sample counts. Default: 120s.", "Clock")
        ] = None,
        log_format: Annotated[str | None, _flag("text|json", "Default: text.", "Logs")] = None,
        log_level: Annotated[str | None, _flag("LEVEL", "debug, info (the default), warning or error.", "Logs")] = None,
        config: Annotated[
            Path | None, Option(metavar="FILE", help="TOML settings. Flags and CLOCKFENCE_* variables win.")
        ] = None,
    ) -> None:
        loaded = settings.load(context.params, defaults)
        from authority.cli.serving import serve  # The other commands start faster without it.

        asyncio.run(serve(loaded))

    return command


def worker(
    target: Annotated[str, Argument(metavar="MODULE:NAME", help="Where the Worker is, such as app:worker.")],
    address: AddressOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Run a Worker until SIGTERM or Ctrl-C, and then drain it.

    Example: clockfence worker app:worker
    """
    found = _import_worker(target)
    found.connection = found.connection.redirected(address, namespace)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    asyncio.run(found.run())


def _import_worker(target: str) -> Worker:
    module_name, _, name = target.partition(":")
    module_name = module_name.removesuffix(".py").replace("/", ".").lstrip(".")
    if not module_name or not name:
        raise InvalidRequest(f"{target!r} is not MODULE:NAME, such as app:worker")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise ClockfenceError(f"cannot import {module_name}: {type(error).__name__}: {error}{where}") from None
    found = getattr(module, name, None)
    if not isinstance(found, Worker):
        others = [key for key, value in vars(module).items() if isinstance(value, Worker)]
        raise InvalidRequest(f"{target} is not a Worker" + (f"; try {module_name}:{others[0]}" if others else ""))
    return found
