"""What every command that talks to an authority shares."""

import asyncio
import functools
import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any, TypeVar

from typer import Option

from authority.cli import output
from worker_sdk import Client
from worker_sdk.values import seconds

T = TypeVar("T")

_PANEL = "Connection"
_SCREENFUL = 100

AddressOption = Annotated[
    str | None,
    Option(
        metavar="HOST:PORT",
        help="Several take commas. Default: $CLOCKFENCE_ADDRESS, or 127.0.0.1:7420.",
        rich_help_panel=_PANEL,
    ),
]
NamespaceOption = Annotated[
    str | None, Option(metavar="NAME", help="Default: $CLOCKFENCE_NAMESPACE, or default.", rich_help_panel=_PANEL)
]
LabelOption = Annotated[list[str] | None, Option("--label", metavar="NAME=VALUE", help="Repeatable.")]
ActionOption = Annotated[str | None, Option(metavar="NAME", help="Only this action.")]
LimitOption = Annotated[int | None, Option(min=1, metavar="N", help="Default: 100 on a terminal, else all.")]
DryRunOption = Annotated[bool, Option("--dry-run", help="Show what would change, and change nothing.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
_Patience = Annotated[str, Option(metavar="DURATION", help="How long to look for a leader.", rich_help_panel=_PANEL)]


def client_command(command: Callable[..., Awaitable[output.Answer]]) -> Callable[..., None]:
    """Make a command of a coroutine that takes a Client first, and returns what to print."""

    def shared(
        *,
        as_json: JsonOption = False,
        address: AddressOption = None,
        namespace: NamespaceOption = None,
        connect_timeout: _Patience = "5s",
    ) -> Client:
        return Client(address, namespace=namespace, timeout=seconds(connect_timeout, "--connect-timeout"))

    extra = inspect.signature(shared).parameters

    async def connect_and_run(arguments: dict[str, Any]) -> None:
        as_json = arguments["as_json"]
        async with shared(**{name: arguments.pop(name) for name in extra}) as client:
            await (await command(client, **arguments)).print_live(as_json)

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        asyncio.run(connect_and_run(arguments))

    parameters = [*list(inspect.signature(command).parameters.values())[1:], *extra.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


async def first(items: AsyncIterator[T], limit: int | None) -> list[T]:
    """Says so if there are more."""
    limit = limit or (_SCREENFUL if sys.stdout.isatty() else None)
    taken: list[T] = []
    async for item in items:
        if len(taken) == limit:
            print(f"These are the first {limit:,}. Raise --limit for more.", file=sys.stderr)
            break
        taken.append(item)
    return taken
