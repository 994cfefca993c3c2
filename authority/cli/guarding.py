"""The commands that wrap another: guard, and lease."""

import asyncio
import logging
import shlex
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from typer import Argument, Exit, Option
from typer.core import TyperCommand

from authority.cli import parsing
from authority.cli.connecting import AddressOption, LabelOption, NamespaceOption, PatienceOption
from authority.cli.notices import tell
from authority.cli.wrapping.command import Command, Tenure
from worker_sdk import Client, ClockfenceError, Duplicate, InDoubt, InvalidRequest, NotPerformed, Permit, Run
from worker_sdk.options import GuardOptions
from worker_sdk.values import seconds

_TEMPFAIL = 75  # EX_TEMPFAIL, of sysexits.h.
_EFFECT = "command"

_CommandArgument = Annotated[list[str], Argument(metavar="-- COMMAND...", show_default=False)]
_TtlOption = Annotated[str, Option(metavar="DURATION", help="How long the lease outlasts its last renewal.")]


class _WrapperParser(TyperCommand):
    """Without `--`, we would take the command's options for our own. Without a name, we would take its first word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)
        rest = super().parse_args(ctx, args)
        if "--" not in given or given[given.index("--") + 1 :] != list(ctx.params["command"]):
            raise InvalidRequest(f"give one name, and put -- before the command: {ctx.command_path} NAME -- COMMAND...")
        return rest


def guard(
    name: Annotated[str, Argument(metavar="NAME", show_default=False)],
    command: _CommandArgument,
    cron: Annotated[str | None, Option(metavar="EXPR", help="Run once for each boundary, and expect each.")] = None,
    zone: Annotated[str | None, Option(metavar="NAME", help="For --cron or --due. Default: UTC.")] = None,
    due: Annotated[str | None, Option(metavar="INSTANT", help="Run once, and not before this.")] = None,
    expires_in: Annotated[str | None, Option(metavar="DURATION", help="Do not start later than this.")] = None,
    key: Annotated[str | None, Option("--key", metavar="KEY", help="Runs with one key never overlap.")] = None,
    idempotent: Annotated[bool, Option("--idempotent", help="After a failure, let the next trigger try.")] = False,
    wait: Annotated[str, Option(metavar="DURATION", help="How long to wait until it is due, or may start.")] = "5s",
    ttl: _TtlOption = "15s",
    label: LabelOption = None,
    quiet: Annotated[bool, Option("--quiet", help="Say nothing about a duplicate.")] = False,
    address: AddressOption = None,
    namespace: NamespaceOption = None,
    connect_timeout: PatienceOption = "5s",
) -> None:
    """Run a command never early and at most once, however often and on however many hosts it is triggered.

    It exits with the command's status. If that was not run, it exits 0 for a duplicate and 75 for another refusal.

    Example: clockfence guard digest --cron "0 9 * * *" --zone Europe/Berlin -- ./send-digest
    """
    if cron is not None and due is not None:
        raise InvalidRequest("give either --cron or --due, not both")
    ttl_s = seconds(ttl, "--ttl")
    options = GuardOptions(
        cron=cron,
        zone=zone,
        due=parsing.moment(due, "--due", zone),
        expires_in=None if expires_in is None else seconds(expires_in, "--expires-in"),
        key=key,
        labels=parsing.labels(label),
        wait=seconds(wait, "--wait"),
        ttl=ttl_s,
        version="shell",  # The code is ours, and always makes the same one call.
    )
    client = Client(address, namespace=namespace, timeout=seconds(connect_timeout, "--connect-timeout"))
    _wrap(command, client, _Guarded(client, name, options, ttl_s, idempotent, quiet).work)


class _Guarded:
    def __init__(
        self, client: Client, name: str, options: GuardOptions, ttl_s: float, idempotent: bool, quiet: bool
    ) -> None:
        self._client = client
        self._guard = client.guard(name, **options)
        self._ttl_s = ttl_s
        self._idempotent = idempotent
        self._quiet = quiet
        self._run: Run | None = None

    async def work(self, command: Command) -> None:
        try:
            async with self._guard as run:
                self._run = run
                await run.effect(_EFFECT, self._effect(run, command), idempotent=self._idempotent)
            if command.status is None:
                raise Duplicate(f"an earlier trigger has run the command of {run.id!r}")
        except Duplicate as duplicate:
            if not self._quiet:
                tell(f"not run: {duplicate}")
        except (ClockfenceError, NotPerformed) as error:
            if command.status is None:
                raise
            tell(self._aftermath(command, error))

    def _effect(self, run: Run, command: Command) -> Callable[[Permit], Awaitable[None]]:
        attempt = run._attempt
        tenure = Tenure(self._ttl_s, lambda: attempt.lease_until, start_by=attempt.fresh_until)

        async def perform(permit: Permit) -> None:
            variables = {
                "CLOCKFENCE_FENCING_TOKEN": str(permit.token),
                "CLOCKFENCE_RUN_ID": permit.run_id,
                "CLOCKFENCE_IDEMPOTENCY_KEY": permit.idempotency_key,
            }
            if await command.run(variables, tenure):
                # Nobody knows how far a command got. Only one that may be repeated can count as not done.
                failure = NotPerformed if self._idempotent else ChildProcessError
                raise failure(_ending(command))

        return perform

    def _aftermath(self, command: Command, error: Exception) -> str:
        assert self._run is not None
        namespace = self._client.calls.connection.namespace
        where = "" if namespace == "default" else f" --namespace {namespace}"
        explain = f"clockfence run explain{where} {shlex.quote(self._run.id)}"
        if not command.status:
            return f"the command succeeded, but that may not be on record: {error}. Run: {explain}"
        if self._idempotent:
            return f"{_ending(command)}. The next trigger of this run may try again"
        state = "is in doubt" if isinstance(error, InDoubt) else "will not be repeated"
        return f"{_ending(command)}, and may have done part of its work. The run {state}. Run: {explain}"


def _ending(command: Command) -> str:
    if command.was_stopped:
        return "the command was stopped because its lease was lost"
    return f"the command exited with status {command.status}"


def lease(
    name: Annotated[str, Argument(metavar="NAME", show_default=False)],
    command: _CommandArgument,
    ttl: _TtlOption = "15s",
    wait: Annotated[str | None, Option(metavar="DURATION", help="For its turn. Default: for ever.")] = None,
    address: AddressOption = None,
    namespace: NamespaceOption = None,
    connect_timeout: PatienceOption = "5s",
) -> None:
    """Run a command while holding a named lease: flock across hosts, with a fencing token.

    It exits with the command's status, or 75 if that was not run.

    Example: clockfence lease migrations --wait 10m -- ./manage.py migrate
    """
    ttl_s = seconds(ttl, "--ttl")
    client = Client(address, namespace=namespace, timeout=seconds(connect_timeout, "--connect-timeout"))
    held = client.lease(name, ttl_s, wait=None if wait is None else seconds(wait, "--wait"))

    async def work(wrapped: Command) -> None:
        await held.acquire()
        try:
            await wrapped.run({"CLOCKFENCE_FENCING_TOKEN": str(held.token)}, Tenure(ttl_s, lambda: held._until))
        finally:
            await held.release(check=False)
        if wrapped.was_stopped:
            tell(_ending(wrapped))

    _wrap(command, client, work)


guard.parser = lease.parser = _WrapperParser  # type: ignore[attr-defined]


def _wrap(arguments: list[str], client: Client, work: Callable[[Command], Awaitable[None]]) -> None:
    logging.getLogger("clockfence").addHandler(logging.NullHandler())  # Standard error belongs to the command.
    raise Exit(asyncio.run(_exit_status(Command(arguments), client, work)))


async def _exit_status(command: Command, client: Client, work: Callable[[Command], Awaitable[None]]) -> int:
    try:
        async with command, client:
            await work(command)
    except asyncio.CancelledError:
        if command.interruption is None:
            raise
    except InvalidRequest:
        raise
    except (ClockfenceError, NotPerformed, TimeoutError) as refusal:
        tell(f"not run: {str(refusal) or 'no answer came in time'}")
        return command.interruption or _TEMPFAIL
    return command.interruption or command.status or 0
