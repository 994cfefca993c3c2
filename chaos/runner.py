"""Plays scenarios one after another, and tells the terminal how each is going."""

import asyncio
import difflib
import json
import shlex
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from chaos import report
from chaos.history import History
from chaos.scenario import Scenario, Setup, play
from chaos.scenarios import ALL
from chaos.world import World
from worker_sdk import InvalidRequest
from worker_sdk.loading import load, load_worker


def find(name: str) -> Scenario:
    if ":" in name:
        return load(name, Scenario)
    if (known := ALL.get(name.lower().replace("_", "-"))) is None:
        nearest = difflib.get_close_matches(name, ALL, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else "See `clockfence chaos list`"
        raise InvalidRequest(f"there is no scenario {name!r}. {hint}")
    return known


def payloads(worker: str, given: Sequence[str]) -> dict[str, Any]:
    """By action: those that are given, or else every one that the worker handles, with no payload."""
    actions, chosen = load_worker(worker).handlers, {}
    for pair in given:
        action, _, text = pair.partition("=")
        if action not in actions:
            raise InvalidRequest(f"--payload: {worker} has no action {action!r}; it has {', '.join(actions)}")
        try:
            chosen[action] = json.loads(text or "null")
        except ValueError as error:
            raise InvalidRequest(f"--payload: what follows {action}= is not JSON: {error}") from None
    if not actions:
        raise InvalidRequest(f"{worker} has no handlers")
    return chosen or dict.fromkeys(actions)


async def play_all(plays: Sequence[tuple[str, int]], setup: Setup, histories: list[History]) -> None:
    """Adds to `histories` as it goes, so that an interrupted run still has its report."""
    console = Console(highlight=False, soft_wrap=True)
    for number, (name, seed) in enumerate(plays, 1):
        scenario = find(name)
        worlds: list[World] = []
        playing = asyncio.create_task(play(scenario, seed, setup, worlds.append))
        try:
            with Live(console=console, transient=True, auto_refresh=False) as live:
                while not (await asyncio.wait([playing], timeout=0.2))[0]:
                    if console.is_terminal and worlds:
                        live.update(Text(f"{number}/{len(plays)} {_doing(worlds[0])}", "dim"), refresh=True)
        finally:
            playing.cancel()
            await asyncio.wait([playing])
        histories.append(history := playing.result())
        verdict = Text("FAIL", "bold red") if history.violations else Text("pass", "green")
        console.print(Text.assemble(verdict, f"  {scenario.name:<30}", (report.figures(history), "dim")))
        if history.violations:
            console.print(Text(f"{report.findings(history)}\nTo play it again: {_command(name, seed, setup)}"))


def _command(name: str, seed: int, setup: Setup) -> str:
    words = [
        "clockfence",
        "chaos",
        "run",
        name,
        "--seed",
        str(seed),
        *(["--store", setup.store] if setup.store else []),
    ]
    if setup.duration_s != Setup.duration_s:
        words += ["--duration", f"{setup.duration_s:g}"]
    if setup.worker != Setup.worker:
        words += ["--worker", setup.worker, *(f"--payload={a}={json.dumps(p)}" for a, p in setup.payloads.items())]
    return shlex.join(words)


def _doing(world: World) -> str:
    faults = [fault.what for fault in world.history.faults if fault.end_s > world.now_s()]
    doing = "; ".join(faults) or ("all is well" if world.history.start_s else "starting")
    return f"{world.history.scenario}: {len(world.stage.provider.calls())} effects; {doing}"
