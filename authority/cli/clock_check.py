"""`clockfence clock check`: one measurement of this host's clock, with no authority."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Context, Exit, Option

from authority.cli.connecting import JsonOption
from authority.cli.output import Answer, facts, milliseconds, table
from worker_sdk import Clock, ClockState, InvalidRequest


def check(
    context: Context,
    ntp: Annotated[list[str] | None, Option(metavar="HOST[:PORT]", help="An NTP server; repeatable.")] = None,
    clock: Annotated[
        str | None, Option(metavar="chrony|kernel", help="Instead of NTP: chrony's bound, or the kernel's.")
    ] = None,
    chrony: Annotated[
        str | None, Option(metavar="SOCKET|HOST:PORT", help="Where this host's chronyd is. Default: 127.0.0.1:323.")
    ] = None,
    ntp_allow_local: Annotated[
        bool | None, Option("--ntp-allow-local", help="Count a server that has only its own clock.")
    ] = None,
    skew_budget: Annotated[
        str | None, Option(metavar="DURATION", help="How far off the host may be. Default: 500ms.")
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="The TOML settings of serve. Flags and CLOCKFENCE_* variables win.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure this host's clock once. It needs no authority, and exits 1 unless the clock is within the budget.

    Example: clockfence clock check --ntp ntp1.internal --ntp ntp2.internal --ntp ntp3.internal
    """
    measured = asyncio.run(_measure(context.params))
    _describe(measured).print(as_json)
    if measured.state is not ClockState.TRUSTED:
        raise Exit(1)


async def _measure(flags: Mapping[str, object]) -> Clock:
    # These are imported late, so that other commands start faster.
    from authority.assembly import time_source
    from authority.assembly.settings import check_source
    from authority.cli.settings import gather
    from authority.clock import system
    from authority.clock.report import clock_message
    from authority.clock.trust import Trust

    settings = gather(flags, {})
    if settings.clock == "host" or not (settings.ntp or settings.clock or settings.chrony):
        raise InvalidRequest(
            "say what to measure this host's clock against: --ntp HOST (three are best), --clock chrony or "
            "--clock kernel"
        )
    check_source(settings)
    source = time_source.source(settings)
    trust = Trust(source.kind, source.names, time_source.budget(settings))
    answers = await source.ask()
    reading = system.read()
    return Clock.of(clock_message(trust, trust.judge_once(answers, reading), reading))


def _describe(clock: Clock) -> Answer:
    error = bound = None
    if clock.offset is not None and clock.earliest and clock.latest:
        error = (clock.latest - clock.earliest).total_seconds() / 2
        bound = round(abs(clock.offset) + error, 6)
    data = {
        "state": clock.state,
        "reason": clock.reason,
        "kind": clock.kind,
        "offset": clock.offset,
        "error": error,
        "bound": bound,
        "skew_budget": clock.skew_budget,
        "earliest": clock.earliest,
        "latest": clock.latest,
        "sources": clock.sources,
    }
    sources = table(
        ("source", "offset", "error", "problem"),
        [(one.name, milliseconds(one.offset), milliseconds(one.error, ""), one.problem) for one in clock.sources],
    )
    summary = facts(
        offset=None if bound is None else f"{milliseconds(clock.offset)} ± {milliseconds(error, '')}",
        bound=None if bound is None else f"this host is at most {milliseconds(bound, '')} from true time",
        budget=milliseconds(clock.skew_budget, ""),
        verdict=clock.state,
        why=clock.reason,
    )
    return Answer(data, sources, "", summary)
