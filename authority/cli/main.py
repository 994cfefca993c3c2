"""The `clockfence` command. It exits 0 on success, 1 on a refusal or failure, and 2 on bad usage."""

import pkgutil
import sys
from importlib import metadata
from typing import Annotated

from typer import Exit, Option, Typer

from authority.cli.notices import tell
from authority.store.contract import StoreError
from worker_sdk.errors import ClockfenceError, InvalidRequest

# Only the command that is called for is imported. All of them together would take most of a second.
_COMMANDS = {
    "serve": "authority.cli.serve:serve",
    "dev": "authority.cli.serve:dev",
    "guard": "authority.cli.guarding:guard",
    "lease": "authority.cli.guarding:lease",
    "worker": "authority.cli.worker:worker",
    "status": "authority.cli.status:status",
    "next": "authority.cli.upcoming:next_times",
    "mcp": "authority.cli.mcp:mcp",
    "backup": "authority.cli.backups:backup",
    "restore": "authority.cli.backups:restore",
    "resume": "authority.cli.backups:resume",
    "token": "authority.cli.tokens:app",
    "schedule": "authority.cli.schedules:app",
    "run": "authority.cli.runs:app",
    "clock": "authority.cli.status:clock_app",
}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(metadata.version("clockfence"))
        raise Exit


def _root(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Runs scheduled work never early, never expired, and never twice."""


def build_app(wanted: str = "") -> Typer:
    """With only the command `wanted`, if there is such a command, and else with all."""
    app = Typer(
        no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_root)
    if wanted in _COMMANDS:
        chosen = {wanted: _COMMANDS[wanted]}
    else:
        # Other packages add their commands here, so that the authority never imports them.
        chosen = _COMMANDS | {entry.name: entry.value for entry in metadata.entry_points(group="clockfence.commands")}
    for name, place in chosen.items():
        command = pkgutil.resolve_name(place)
        if isinstance(command, Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=getattr(command, "parser", None))(command)
    return app


def main() -> None:
    try:
        build_app(*sys.argv[1:2])(prog_name="clockfence")
    except (ClockfenceError, StoreError) as error:
        tell(str(error))
        sys.exit(2 if isinstance(error, InvalidRequest) else 1)
