"""The commands about the authority itself: status, and clock."""

from typer import Typer

from authority.cli.connecting import client_command
from authority.cli.output import Answer, counted, facts, milliseconds, size, table
from worker_sdk import Client, Status

clock_app = Typer(help="Steer the authority's trust in its clock.", no_args_is_help=True)


@client_command
async def status(client: Client) -> Answer:
    """Show the clock, the leader, the store, the workers and the backlog."""
    return describe(await client.status())


def describe(status: Status) -> Answer:
    clock, leading = status.clock, status.leading
    role = "this node" if leading else "this node stands by"
    summary = facts(
        clock=clock.state,
        why=clock.reason,
        offset=milliseconds(clock.offset) and f"{milliseconds(clock.offset)} (budget {clock.skew_budget * 1000:g} ms)",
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
        ("worker", "busy", "actions"),
        [(w.id, f"{w.running}/{w.slots}", ", ".join(sorted(w.actions))) for w in status.workers],
    )
    return Answer(status, summary, "", sources, "" if status.workers else None, workers if status.workers else None)


@clock_app.command()
@client_command
async def accept(client: Client) -> Answer:
    """Take the sources' time as true, after they leapt ahead or fell behind.

    Check it against another clock first: what is due by that time will run, or expire.
    """
    clock = await client.accept_clock()
    return Answer(clock, facts(clock=clock.state, why=clock.reason, time=clock.earliest))
