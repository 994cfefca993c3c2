"""The `clockfence` command. It exits 0 on success, 1 on a refusal or failure, and 2 on bad usage."""

import sys
from importlib import metadata
from typing import Annotated

from typer import Exit, Option, Typer

from authority.cli import backups, mcp, output, runs, schedules, serve, status, tokens, upcoming, worker
from authority.store.contract import StoreError
from worker_sdk.errors import ClockfenceError, InvalidRequest

app = Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(metadata.version("clockfence"))
        raise Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Runs scheduled work never early, never expired, and never twice."""


app.command(
    "serve",
    help="Run an authority.\n\nExample: clockfence serve --ntp ntp1.internal --ntp ntp2.internal --ntp ntp3.internal",
)(serve.serving({}))
app.command("dev", help="Run an authority for development: SQLite in ./.clockfence, and this host's clock.")(
    serve.serving({"clock": "host"})
)
app.command()(worker.worker)
app.command()(status.status)
app.command("next")(upcoming.next_times)
app.command()(mcp.mcp)
app.command()(backups.backup)
app.command()(backups.restore)
app.command()(backups.resume)
app.add_typer(tokens.app, name="token")
app.add_typer(schedules.app, name="schedule")
app.add_typer(runs.app, name="run")
app.add_typer(status.clock_app, name="clock")


def main() -> None:
    # Other packages add their commands here, so that the authority never imports them.
    for entry in metadata.entry_points(group="clockfence.commands"):
        if isinstance(command := entry.load(), Typer):
            app.add_typer(command, name=entry.name)
        else:
            app.command(entry.name)(command)
    try:
        app(prog_name="clockfence")
    except (ClockfenceError, StoreError) as error:
        output.fail(str(error))
        sys.exit(2 if isinstance(error, InvalidRequest) else 1)
