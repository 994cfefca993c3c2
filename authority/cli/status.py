"""The commands about the authority itself: status, and clock."""

from typing import Annotated

from typer import Option, Typer

from authority.cli import clock_check
from authority.cli.connecting import client_command
from authority.cli.output import Answer, Watch, counted, facts, milliseconds, size, table
from worker_sdk import Client, Status, Unavailable
from worker_sdk.status import WorkerStatus
from worker_sdk.values import seconds

clock_app = Typer(help="Check this host's clock, or steer the authority's trust in its own.", no_args_is_help=True)
clock_app.command()(clock_check.check)


@client_command
async def status(
    client: Client, watch: Annotated[bool, Option("--watch", help="Keep it up to date, until Ctrl-C.")] = False
) -> Answer:
    """Show the clock, the leader, the store, the workers, the backlog and the alerts.

    Example: clockfence status --watch
    """

    async def look() -> Answer:
        try:
            return describe(await client.status())
        except Unavailable as error:
            return Answer({"error": str(error)}, str(error))

    return Watch(look) if watch else describe(await client.status())


def describe(status: Status) -> Answer:
    clock, leading = status.clock, status.leading
    role = "this node" if leading else "this node stands by"
    summary = facts(
        clock=clock.state,
        why=clock.reason,
        offset=milliseconds(clock.offset) and f"{milliseconds(clock.offset)} (budget {clock.skew_budget * 1000:g} ms)",
        override="the leader's clock is overridden" if status.leader_overridden and not leading else None,
        namespace=status.namespace,
        leader=f"{status.leader or 'none'} ({role}), term {status.authority_version}",
        store=status.store + (f" is unavailable: {status.store_problem}" if status.store_problem else ""),
        store_use=status.store_quota and f"{size(status.store_used)} of {size(status.store_quota)}",
        held=status.held and f"{status.held}. Run `clockfence resume`",
        refusing=status.no_room and f"new work, because {status.no_room}",
        schedules=counted(status.schedules) if leading else None,
        runs=counted(status.runs) if leading else None,
        backlog=f"{status.backlog:,} due" if leading else None,
        workers=len(status.workers) if leading else None,
        set_aside="; ".join(status.set_aside),
    )
    sources = table(
        ("source", "offset", "error", "age", "problem"),
        [
            (s.name, milliseconds(s.offset), milliseconds(s.error, ""), s.age and f"{s.age:.1f} s", s.problem)
            for s in clock.sources
        ],
    )
    workers = table(
        ("worker", "busy", "offset", "actions"),
        [(w.id, _busy(w), milliseconds(w.clock_offset), ", ".join(sorted(w.actions))) for w in status.workers],
    )
    alerts = table(("alert", "why"), [(alert.name, alert.summary) for alert in status.alerts])
    tables = [part for one in (alerts, sources, workers) if one.row_count for part in ("", one)]
    return Answer(status, summary, *tables)


@clock_app.command()
@client_command
async def accept(client: Client) -> Answer:
    """Take the sources' time as true, after they leapt ahead or fell behind.

    Check it against another clock first: what is due by that time will run, or expire.
    """
    clock = await client.accept_clock()
    return Answer(clock, facts(clock=clock.state, why=clock.reason, time=clock.earliest))


@clock_app.command()
@client_command
async def override(
    client: Client,
    duration: Annotated[str, Option("--for", metavar="DURATION", help="At most 24h. 0 ends an override.")],
    by: Annotated[str | None, Option(metavar="NAME", help="Default: your login.")] = None,
) -> Answer:
    """Trust this host's clock while its sources give no time. Check it against another clock first.

    Example: clockfence clock override --for 30m
    """
    clock = await client.override_clock(seconds(duration, "--for"), by=by)
    return Answer(clock, facts(clock=clock.state, why=clock.reason, time=clock.earliest))


def _busy(worker: WorkerStatus) -> str:
    return f"{worker.running}/{worker.slots}" + (
        f", hung threads: {worker.hung_threads}" if worker.hung_threads else ""
    )
