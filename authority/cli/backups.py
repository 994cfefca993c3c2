"""`clockfence backup`, `restore` and `resume`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from typer import Argument, Option

from authority.cli import salvaging
from authority.cli.connecting import JsonOption, client_command
from authority.cli.output import Answer
from authority.node import backup as files
from authority.store.url import open_store
from authority.store.wire import records_pb2 as stored
from worker_sdk import Client, ClockfenceError, Schedule, ScheduleState
from worker_sdk.wire import authority_pb2 as api

_SAY_EVERY = 100_000


@client_command
async def backup(
    client: Client,
    file: Annotated[Path, Argument(metavar="FILE")],
    store: Annotated[str | None, Option(metavar="URL", help="Read this store, without an authority.")] = None,
    only: Annotated[bool, Option("--only", help="Just the one --namespace, not all.")] = False,
    salvage: Annotated[
        bool, Option("--salvage", help="Save what can be read of a damaged SQLite --store, and say what is lost.")
    ] = False,
) -> Answer:
    """Save the store as it is at one moment. Work goes on meanwhile.

    Example: clockfence backup monday.backup
    """
    namespace = client.calls.connection.namespace if only else None
    if salvage:
        with _progress("Salvaging") as progress:
            return await salvaging.salvage(file, store, namespace, progress)
    async with contextlib.AsyncExitStack() as stack:
        source: AsyncIterator[stored.BackupPage]
        if store is None:
            parts = client.calls.download("Backup", api.BackupRequest(this_namespace_only=only), api.BackupPart)
            source = (stored.BackupPage.FromString(part.page) async for part in parts)
        else:
            stack.push_async_callback((opened := open_store(store, must_exist=True)).close)
            pages = files.read_store(opened, namespace)
            source = await stack.enter_async_context(contextlib.aclosing(pages))
        contents = await files.write_file(file, source, stack.enter_context(_progress("Saving")))
    return _summary("Saved", contents, f"to {file}.")


def restore(
    file: Annotated[Path, Argument(metavar="FILE")],
    store: Annotated[str, Option(metavar="URL", envvar="CLOCKFENCE_STORE", help="Of any kind.")],
    replace: Annotated[bool, Option("--replace", help="Lose what the store has in these namespaces.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Put a backup into a store. Dispatch is then held until `clockfence resume`.

    Example: clockfence restore monday.backup --store etcd://10.0.0.1:2379
    """
    contents = asyncio.run(_restore(file, store, replace))
    advice = "Dispatch is held: what ran after the backup will run again. Check that, then run `clockfence resume`"
    skipping = "If recurring schedules ran after the backup, add --skip-missed."
    each = "." if list(contents.heads) == ["default"] else " for each --namespace."
    reasons = {name: stored.Head.FromString(head.value).held for name, head in contents.heads.items()}
    salvaged = [f"In {name}, {why}." for name, why in reasons.items() if why.startswith(files.SALVAGED)]
    _summary("Restored", contents, f"from {file}.", *salvaged, advice + each, skipping).print(as_json)


async def _restore(file: Path, url: str, replace: bool) -> files.Contents:
    async with contextlib.AsyncExitStack() as stack:
        try:
            raw = stack.enter_context(file.open("rb"))
        except OSError as error:
            raise ClockfenceError(f"cannot read {file}: {error.strerror}") from None
        contents = files.check_file(raw, str(file))
        stack.push_async_callback((store := open_store(url)).close)
        progress = stack.enter_context(_progress("Restoring", contents.records))
        await files.restore(store, raw, contents, replace=replace, progress=progress)
        return contents


@client_command
async def resume(
    client: Client,
    skip_missed: Annotated[
        bool, Option("--skip-missed", help="First record what recurring schedules owe as skipped: it may have run.")
    ] = False,
) -> Answer:
    """Dispatch again after a restore or a rewind. What the store has forgotten may run a second time.

    Example: clockfence resume --namespace mail
    """
    overdue = await _overdue_schedules(client) if skip_missed else []
    active = [schedule.id for schedule in overdue if schedule.state is ScheduleState.ACTIVE]
    # The authority skips an active schedule's boundaries only while dispatch is held.
    await asyncio.gather(*(client.resume_schedule(id, skip_missed=True) for id in active))
    if not await client.resume_dispatch():
        return Answer({"resumed": False}, "Dispatch was not held.")
    data = {"resumed": True, "overdue": overdue} if skip_missed else {"resumed": True}
    return Answer(data, *map(_what_became_of, overdue), "Dispatch is resumed.")


async def _overdue_schedules(client: Client) -> list[Schedule]:
    """The recurring ones, active or paused."""
    return [schedule async for schedule in client.get_schedules(end=await client.now()) if not schedule.run_id]


def _what_became_of(overdue: Schedule) -> str:
    since = f"{overdue.next_at:%Y-%m-%dT%H:%M:%SZ}"
    if overdue.state is ScheduleState.ACTIVE:
        return f"Skipped what {overdue.id} owed from {since}."
    return f"{overdue.id} is paused, and still owes from {since}. If that has run, resume it with --skip-missed."


def _summary(verb: str, contents: files.Contents, where: str, *more: str) -> Answer:
    data = {"records": contents.records, "namespaces": list(contents.heads), "damaged": contents.damaged}
    if contents.damaged:
        more = (f"Of those, {contents.damaged:,} had failed their checksum, and will not be served.", *more)
    return Answer(data, f"{verb} {contents.records:,} records of {', '.join(contents.heads)} {where}", *more)


@contextlib.contextmanager
def _progress(doing: str, total: int | None = None) -> Iterator[files.Progress]:
    """A bar on a terminal; elsewhere, a line now and then."""
    console = Console(stderr=True)
    columns = (TextColumn(doing), BarColumn(), TextColumn("{task.completed:,} records"), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(doing, total=total)

        def advance(records: int) -> None:
            bar.advance(task, records)
            if not console.is_terminal and (done := int(bar.tasks[0].completed)) % _SAY_EVERY < records:
                console.print(f"{doing}: {done:,} records")

        yield advance
