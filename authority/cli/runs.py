"""`clockfence run ...`"""

import contextlib
import shlex
from collections.abc import Iterator
from typing import Annotated

from rich.console import RenderableType
from rich.table import Table
from typer import Argument, Option, Typer

from authority.cli import parsing, schedules
from authority.cli.connecting import ActionOption, DryRunOption, LabelOption, LimitOption, client_command, first
from authority.cli.output import Answer, compact, facts, line, milliseconds, table
from authority.cli.upcoming import local
from authority.ops.plain import plain, to_json
from worker_sdk import Client, Conflict, InvalidRequest, NotFound, RunRecord, RunState, Step, StepKind, StepState
from worker_sdk.address import DEFAULT_ADDRESS

app = Typer(help="Inspect and steer runs.", no_args_is_help=True)

Id = Annotated[str, Argument(metavar="ID", help="The run's id.")]
ScheduleOption = Annotated[str | None, Option(metavar="ID", help="Only this schedule's, or this task's.")]
SinceOption = Annotated[str | None, Option(metavar="WHEN", help="Scheduled since an instant, or a duration ago.")]


@app.command("list")
@client_command
async def list_runs(
    client: Client,
    schedule: ScheduleOption = None,
    action: ActionOption = None,
    label: LabelOption = None,
    state: Annotated[str | None, Option("--state", metavar="STATE", help=", ".join(RunState).lower() + ".")] = None,
    since: SinceOption = None,
    until: Annotated[str | None, Option(metavar="WHEN", help="Scheduled until then.")] = None,
    limit: LimitOption = None,
) -> Answer:
    """List runs: unfinished ones first, then the latest to finish.

    Example: clockfence run list --state failed --since 24h
    """
    span = {"since": parsing.recent(since, "--since"), "until": parsing.recent(until, "--until")}
    matching = client.get_runs(schedule_id=schedule, action=action, labels=parsing.labels(label), state=state, **span)
    found = await first(matching, limit)
    rows = [
        (run.id, run.state, run.action, run.scheduled_at, run.attempt, run.error and run.error[:60]) for run in found
    ]
    return Answer(
        found, table(("id", "state", "action", "scheduled", "attempts", "error"), rows) if found else "No runs."
    )


@app.command()
@client_command
async def export(
    client: Client,
    schedule: ScheduleOption = None,
    action: ActionOption = None,
    label: LabelOption = None,
    state: Annotated[str | None, Option("--state", metavar="STATE", help="Only in this state.")] = None,
    since: SinceOption = None,
    steps: Annotated[bool, Option("--steps", help="With each run's steps and effects.")] = False,
) -> Answer:
    """Write runs to standard output as JSON Lines.

    Example: clockfence run export --since 24h --steps > runs.jsonl
    """
    start, labels = parsing.recent(since, "--since"), parsing.labels(label)
    async for run in client.get_runs(schedule_id=schedule, action=action, labels=labels, state=state, since=start):
        with contextlib.suppress(NotFound):  # It has just been pruned.
            print(to_json(plain(run) | {"steps": await client.get_steps(run.id)} if steps else run))
    return Answer(None)


@app.command()
@client_command
async def show(client: Client, id: Id) -> Answer:
    """Show a run's record.

    Example: clockfence run show morning-digest:2027-01-04T08:00:00Z
    """
    run = await _existing(client, id)
    return Answer(run, _describe(run))


@app.command()
@client_command
async def explain(
    client: Client, id: Annotated[str, Argument(metavar="ID", help="A run's id, or a schedule's.")]
) -> Answer:
    """Say why a run ran when it did; or why it, or a schedule, has not.

    Example: clockfence run explain morning-digest
    """
    story = await client.explain(id)
    shown: list[RenderableType] = [story.why, ""]
    if story.run is not None:
        shown.append(_describe(story.run, schedules.timing(story.schedule) if story.schedule else None))
        shown += _history(client, story.run, story.steps)
    elif story.schedule is not None:
        clock = await client.clock()
        shown += [
            schedules.describe(story.schedule),
            "",
            facts(next=story.schedule.next_at, verdict=story.verdict, clock=clock.state, now=clock.earliest),
        ]
    return Answer(story, *shown)


@app.command()
@client_command
async def cancel(client: Client, id: Id) -> Answer:
    """Cancel a run, even in flight. An effect that has started still reports.

    Example: clockfence run cancel refund-1042
    """
    changed = await client.cancel_run(id)
    run = await _existing(client, id)
    pending = "" if run.state.finished else ", and will be cancelled once its effect's outcome is known"
    return Answer(run, f"{id} {'is' if changed or pending else 'was already'} {run.state}{pending}.")


@app.command()
@client_command
async def retry(client: Client, id: Id) -> Answer:
    """Give a failed or cancelled run fresh attempts. Its finished steps are replayed.

    Example: clockfence run retry refund-1042
    """
    run = await client.retry_run(id)
    return Answer(run, f"{id} is {run.state}.")


@app.command()
@client_command
async def resolve(
    client: Client,
    performed: Annotated[bool | None, Option("--performed/--not-performed", help="What the provider says.")] = None,
    id: Annotated[str | None, Argument(metavar="ID", help="The run's id. Or use filters.")] = None,
    name: Annotated[str | None, Argument(metavar="EFFECT", help="Needed if several are in doubt.")] = None,
    result: Annotated[str | None, Option(metavar="JSON", help="What the handler gets on replay. Or @FILE.")] = None,
    note: Annotated[str, Option(metavar="TEXT", help="How you know.")] = "",
    by: Annotated[str | None, Option(metavar="NAME", help="Default: your login.")] = None,
    effect: Annotated[str | None, Option(metavar="NAME", help="Only this effect.")] = None,
    schedule: ScheduleOption = None,
    action: ActionOption = None,
    label: LabelOption = None,
    since: SinceOption = None,
    dry_run: DryRunOption = False,
) -> Answer:
    """Say what became of an effect in doubt, and resume its run. Ask the provider first.

    Example: clockfence run resolve refund-1042 refund --performed --note 'seen in the dashboard'
    """
    if performed is None:
        raise InvalidRequest("say --performed or --not-performed")
    value, effect = parsing.json_value(result, "--result"), name or effect
    filtered = schedule or action or label or since
    if bool(id) == bool(filtered or (effect and not id)):
        raise InvalidRequest("give either a run's ID, or filters: --effect, --action, --schedule, --label, --since")
    if id:
        doubts = [(id, await _only_doubt(client, id, effect))]
    else:
        labels, start = parsing.labels(label), parsing.recent(since, "--since")
        runs = client.get_runs(schedule_id=schedule, action=action, labels=labels, since=start, state=RunState.IN_DOUBT)
        doubts = [
            (run.id, step)
            async for run in runs
            for step in await client.get_steps(run.id)
            if _is_open_effect(step) and effect in (None, step.name)
        ]
    for run_id, step in () if dry_run else doubts:
        await client.resolve(run_id, step.name, performed=performed, result=value, note=note, by=by)
    rows = [{"run_id": run_id, "effect": step.name, "idempotency_key": step.idempotency_key} for run_id, step in doubts]
    summary = f"{'Would resolve' if dry_run else 'Resolved'} {len(rows):,} as {'' if performed else 'not '}performed."
    listing = table(("run", "effect", "idempotency key"), [list(row.values()) for row in rows])
    return Answer(rows, listing if rows else None, summary)


async def _only_doubt(client: Client, run_id: str, effect: str | None) -> Step:
    doubts = [step for step in await client.get_steps(run_id) if _is_open_effect(step)]
    chosen = [step for step in doubts if effect in (None, step.name)]
    if len(chosen) != 1:
        names = ", ".join(repr(step.name) for step in doubts) or "nothing"
        raise Conflict(f"name one effect that is in doubt. In {run_id!r}, that is: {names}")
    return chosen[0]


def _is_open_effect(step: Step) -> bool:
    return step.kind is StepKind.EFFECT and step.state is StepState.OPEN


async def _existing(client: Client, id: str) -> RunRecord:
    if (run := await client.get_run(id)) is None:
        raise NotFound(f"there is no run {id!r}")
    return run


def _describe(run: RunRecord, timing: str | None = None) -> Table:
    span = run.coalesced
    zoned = f" = {local(run.scheduled_at, run.zone)} ({run.zone}, tzdata {run.tz_version})" if run.zone else ""
    return facts(
        run=run.id,
        state=run.state,
        action=run.action,
        payload=compact(run.payload),
        schedule=f"{run.schedule_id} (version {run.schedule_version})" + (f", now {timing}" if timing else ""),
        scheduled=f"{line(run.scheduled_at)}{zoned}",
        stands_for=span and f"{span.count:,} boundaries, from {line(span.first)} to {line(span.last)}",
        not_before=run.not_before,
        start_by=run.start_by,
        expires_at=run.expires_at,
        verdict=None if run.state.finished else run.verdict,
        wakes_at=run.wake_at,
        fence_key=run.fence_key,
        attempt=run.attempt or None,
        token=run.token,
        worker=run.lease_owner,
        finished_at=run.finished_at,
        result=compact(run.result),
        error=run.error,
    )


def _history(client: Client, run: RunRecord, steps: tuple[Step, ...]) -> Iterator[RenderableType]:
    if run.claims:
        rows = [
            (
                *(claim.attempt, claim.worker, claim.token, claim.authority_version, claim.claimed_at),
                f"{claim.clock.source}, host {milliseconds(claim.clock.offset)}, known to "
                f"{milliseconds((claim.clock.latest - claim.clock.earliest).total_seconds(), '')}",
                claim.ending or "held",
            )
            for claim in run.claims
        ]
        yield from ("", table(("attempt", "worker", "token", "term", "claimed", "clock", "ending"), rows))
    for step in steps:
        doubtful = _is_open_effect(step) and (run.state is not RunState.RUNNING or step.tokens[-1] != run.token)
        details = facts(
            **{str(step.kind): step.name},
            state="IN_DOUBT" if doubtful else step.state,
            input=compact(step.input, 2000),
            idempotency_key=step.idempotency_key,
            tokens=", ".join(map(str, step.tokens)),
            until=step.wake_at,
            result=compact(step.result),
            error=step.error,
            settled_by=step.settled_by,
            note=step.note,
            warning="a later report contradicted this answer" if step.contradicted else None,
        )
        yield from ("", details)
        if doubtful:
            yield "Ask the provider about that key, then run one of:"
            yield from (f"  {_resolve_command(client, run, step, flag)}" for flag in ("--performed", "--not-performed"))


def _resolve_command(client: Client, run: RunRecord, step: Step, flag: str) -> str:
    connection, names = client.calls.connection, [run.id, step.name]
    flags = [flag]
    if connection.address != DEFAULT_ADDRESS:
        flags += ["--address", connection.address]
    if connection.namespace != "default":
        flags += ["--namespace", connection.namespace]
    dashed = any(name.startswith("-") for name in names)
    return shlex.join(["clockfence", "run", "resolve", *([*flags, "--", *names] if dashed else [*names, *flags])])
