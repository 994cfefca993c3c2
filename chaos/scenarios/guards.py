"""Faults of guards, and of the hosts whose schedulers trigger them."""

import sys
from datetime import UTC, datetime

from chaos.clock import until
from chaos.history import Job
from chaos.processes import Process
from chaos.provider import Entry
from chaos.scenario import scenario
from chaos.stage import CLOCKFENCE
from chaos.traffic import moment
from chaos.triggers import REFUSED
from chaos.world import World
from worker_sdk import RunState

HOUR_S = 3600
_TTL_S = 4
_FOR_EVER_S = 120
_NINE_S = datetime(2027, 1, 4, 9, tzinfo=UTC).timestamp()
_TRIGGERS = (sys.executable, "-m", "chaos.triggers")


@scenario()
async def guard_frozen(world: World) -> None:
    """A guard freezes inside its block, and another while its command runs. Later triggers take over."""
    for name in ("in-block", "in-command"):
        world.history.jobs[name] = Job(name, world.now_s())

    def freeze_on_entry(entry: Entry) -> None:
        if entry.worker == first.name and entry.kind == "started":
            first.freeze()

    first = _start(world, [*_TRIGGERS, "program", "in-block"])
    world.stage.provider.on_entry = freeze_on_entry
    await world.entry("started", "in-block")
    with world.frozen(first):
        await _state_is(world, "in-block", RunState.FAILED)
        status = await _exit_status(_start(world, [*_TRIGGERS, "program", "in-block"]))
        world.expect(status == 0, "P8", f"the next trigger did not take over, and exited with {status}")
    world.expect(await _exit_status(first) == REFUSED, "P5", "a guard went on after its lease had lapsed")

    wrapper = _guard(world, "in-command", "--idempotent", runs_for_s=_FOR_EVER_S)
    await world.entry("alive", "in-command")
    with world.frozen(wrapper):
        await _state_is(world, "in-command", RunState.READY)
        lapsed_s = world.now_s()
        await _exit_status(_guard(world, "in-command", "--idempotent"))
    await _exit_status(wrapper)
    _expect_dead_since(world, "in-command", lapsed_s)


@scenario()
async def guard_killed(world: World) -> None:
    """A guard is killed while its command runs. The command stops, and no trigger repeats it."""
    world.history.jobs["killed"] = Job("killed", world.now_s())
    wrapper = _guard(world, "killed", runs_for_s=_FOR_EVER_S)
    await world.entry("alive", "killed")
    with world.fault(f"{wrapper.name} is killed"):
        wrapper.kill()
        await _state_is(world, "killed", RunState.IN_DOUBT)
    lapsed_s = world.now_s()
    world.expect(await _exit_status(_guard(world, "killed")) == REFUSED, "P6", "a doubt did not block a trigger")
    await world.traffic.client.resolve("killed", "command", performed=True, by="chaos")
    world.expect(await _exit_status(_guard(world, "killed")) == 0, "P8", "a resolved run still blocks its triggers")
    _expect_dead_since(world, "killed", lapsed_s)


@scenario(steps_clocks=True, starts_at=lambda random: _NINE_S - random.uniform(12, 16))
async def guard_clock_fast(world: World) -> None:
    """A host whose clock is an hour fast triggers a nine o'clock guard, again and again."""
    world.traffic.expect("digest", _NINE_S)
    flags = ("--cron", "0 9 * * *", "--expires-in", "5m", "--wait", "1s")
    with world.fault("a trigger's clock is an hour fast"):
        while world.now_s() < _NINE_S + 2:
            await _exit_status(_guard(world, "digest", *flags, clock_step_s=HOUR_S))
        due_s = round(world.now_s() + 4)
        world.history.jobs["once"] = Job("once", due_s)
        await _exit_status(_guard(world, "once", "--due", moment(due_s).isoformat(), clock_step_s=HOUR_S))
    await _exit_status(_guard(world, "digest", *flags))


def _guard(world: World, name: str, *flags: str, runs_for_s: float = 0, clock_step_s: float | None = None) -> Process:
    argv = [*CLOCKFENCE, "guard", name, "--ttl", str(_TTL_S), *flags, "--", *_TRIGGERS, "command", str(runs_for_s)]
    return _start(world, argv, clock_step_s, is_idempotent="--idempotent" in flags)


def _start(world: World, argv: list[str], clock_step_s: float | None = None, is_idempotent: bool = False) -> Process:
    stage = world.stage
    name = f"guard{len(stage.processes)}"
    variables = {
        "CLOCKFENCE_ADDRESS": world.address,
        "CHAOS_PROVIDER": stage.provider.address,
        "CHAOS_WORKER": name,
        "CHAOS_LEASE_TTL": str(_TTL_S),
        "CHAOS_IDEMPOTENT": "yes" if is_idempotent else "",
    }
    offset_s = stage.provider.offset_s + (clock_step_s or 0)
    process = Process(name, argv, stage.folder, variables, clock_step_s is not None, offset_s)
    stage.processes.append(process)
    return process


async def _exit_status(process: Process) -> int | None:
    await until(lambda: process.exit_code is not None, f"{process.name} to exit")
    return process.exit_code


async def _state_is(world: World, run_id: str, state: RunState) -> None:
    async def probe() -> bool:
        run = await world.traffic.client.get_run(run_id)
        return run is not None and run.state is state

    await until(probe, f"{run_id} to be {state}")


def _expect_dead_since(world: World, run_id: str, lapsed_s: float) -> None:
    last_s = max(entry.at_s for entry in world.stage.provider.entries("alive", run_id))
    world.expect(last_s < lapsed_s, "P5", f"a command ran for {last_s - lapsed_s:.3f} s after its lease had lapsed")
