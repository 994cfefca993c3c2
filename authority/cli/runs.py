"""`clockfence run ...`"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Annotated, NamedTuple

from rich.console import RenderableType
from typer import Argument, Option, Typer

from authority.cli import parsing, schedules
from authority.cli.connecting import ActionOption, DryRunOption, LabelOption, LimitOption, client_command, first
from authority.cli.output import Answer, facts, table
from authority.cli.run_story import describe, history, is_open_effect
from authority.ops.plain import plain, to_json
from worker_sdk import Client, Conflict, InvalidRequest, NotFound, RunRecord, RunState, Step, StepKind

app = Typer(help="Inspect and steer runs.", no_args_is_help=True)

Id = Annotated[str, Argument(metavar="ID", help="The run's id.")]
ScheduleOption = Annotated[str | None, Option(metavar="ID", help="Only this schedule's, or this task's.")]
_AT_ONCE = 64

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
    runs = client.get_runs(schedule_id=schedule, action=action, labels=labels, state=state, since=start)
    if steps:
        async for run, recorded in _with_steps(client, runs):
            print(to_json(plain(run) | {"steps": recorded}))
    else:
        async for run in runs:
            print(to_json(run))
    return Answer(None)


async def _in_groups(runs: AsyncIterator[RunRecord]) -> AsyncIterator[list[RunRecord]]:
    group: list[RunRecord] = []
    async for run in runs:
        group.append(run)
        if len(group) == _AT_ONCE:
            yield group
            group = []
    yield group


async def _with_steps(
    client: Client, runs: AsyncIterator[RunRecord]
) -> AsyncIterator[tuple[RunRecord, Sequence[Step]]]:
    """Many runs' steps are asked for at once, so that the calls share their trips to the store."""

    async def steps_of(run: RunRecord) -> Sequence[Step] | None:
        with contextlib.suppress(NotFound):  # It has just been pruned.
            return await client.get_steps(run.id)
        return None

    async for some in _in_groups(runs):
        for run, steps in zip(some, await asyncio.gather(*map(steps_of, some)), strict=True):
            if steps is not None:
                yield run, steps


@app.command()
@client_command
async def show(client: Client, id: Id) -> Answer:
    """Show a run's record.

    Example: clockfence run show morning-digest:2027-01-04T08:00:00Z
    """
    run = await _existing(client, id)
    return Answer(run, describe(run))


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
        shown.append(describe(story.run, schedules.timing(story.schedule) if story.schedule else None))
        shown += history(client, story.run, story.steps)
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
async def retry(
    client: Client,
    id: Id,
    from_step: Annotated[str | None, Option(metavar="NAME", help="Forget this step's pinned failure.")] = None,
) -> Answer:
    """Give a failed, cancelled or held run fresh attempts. Its finished steps are replayed.

    Example: clockfence run retry refund-1042
    """
    run = await client.retry_run(id, from_step=from_step)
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

    With a run's ID it also supplies a lost result, or answers for the effect at which the run is held.

    Example: clockfence run resolve refund-1042 refund --performed --note 'seen in the dashboard'
    """
    if performed is None:
        raise InvalidRequest("say --performed or --not-performed")
    value, effect = parsing.json_value(result, "--result"), name or effect
    filtered = schedule or action or label or since
    if bool(id) == bool(filtered or (effect and not id)):
        raise InvalidRequest("give either a run's ID, or filters: --effect, --action, --schedule, --label, --since")
    if id:
        doubts = [await _only_doubt(client, id, effect)]
    else:
        labels, start = parsing.labels(label), parsing.recent(since, "--since")
        runs = client.get_runs(schedule_id=schedule, action=action, labels=labels, since=start, state=RunState.IN_DOUBT)
        doubts = [
            _Doubt(run.id, step.name, step.idempotency_key)
            async for run, steps in _with_steps(client, runs)
            for step in steps
            if is_open_effect(step) and effect in (None, step.name)
        ]
    if not dry_run:
        await _resolve_all(doubts, partial(client.resolve, performed=performed, result=value, note=note, by=by))
    rows = [doubt._asdict() for doubt in doubts]
    summary = f"{'Would resolve' if dry_run else 'Resolved'} {len(rows):,} as {'' if performed else 'not '}performed."
    listing = table(("run", "effect", "idempotency key"), [list(row.values()) for row in rows])
    return Answer(rows, listing if rows else None, summary)


class _Doubt(NamedTuple):
    run_id: str
    effect: str
    idempotency_key: str | None


async def _resolve_all(doubts: list[_Doubt], resolve_one: Callable[[str, str], Awaitable[object]]) -> None:
    """Many runs are resolved at once, so that they share commits. One run's effects go one after the other."""

    async def resolve_run(own: list[_Doubt]) -> None:
        for doubt in own:
            await resolve_one(doubt.run_id, doubt.effect)

    by_run = [list(own) for _, own in groupby(doubts, key=lambda doubt: doubt.run_id)]
    for start in range(0, len(by_run), _AT_ONCE):
        await asyncio.gather(*map(resolve_run, by_run[start : start + _AT_ONCE]))


async def _only_doubt(client: Client, run_id: str, effect: str | None) -> _Doubt:
    run, steps = await _existing(client, run_id), await client.get_steps(run_id)
    keys = {step.name: step.idempotency_key for step in steps if step.kind is StepKind.EFFECT}
    doubts = [step.name for step in steps if is_open_effect(step)] or ([run.held_at] if run.held_at else [])
    chosen = doubts if effect is None else [effect]
    resolvable = {*doubts, run.held_at, *(step.name for step in steps if step.lost)}
    if len(chosen) != 1 or chosen[0] not in resolvable:
        names = ", ".join(map(repr, doubts)) or "nothing"
        raise Conflict(f"name one effect that is in doubt. In {run_id!r}, that is: {names}")
    return _Doubt(run_id, chosen[0], keys.get(chosen[0]))


async def _existing(client: Client, id: str) -> RunRecord:
    if (run := await client.get_run(id)) is None:
        raise NotFound(f"there is no run {id!r}")
    return run
