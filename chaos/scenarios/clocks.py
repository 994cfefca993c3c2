"""Faults of clocks and of their sources."""

import asyncio
from datetime import UTC, datetime

from chaos.clock import until
from chaos.scenario import scenario
from chaos.world import World
from worker_sdk import ClockState

HOUR_S = 3600
YEAR_S = 365 * 24 * HOUR_S
_SAMPLE_AGE_S = 2.3  # The stage's --max-sample-age, and one round.
# Berlin, 2027: 02:00 becomes 03:00, and later 03:00 becomes 02:00.
_SPRING_S, _AUTUMN_S = (datetime(2027, month, day, 1, tzinfo=UTC).timestamp() for month, day in ((3, 28), (10, 31)))


@scenario(steps_clocks=True)
async def clock_jumps_forward(world: World) -> None:
    """The authority's clock jumps ahead by an hour, or by ten years."""
    with world.clock_stepped(world.authorities[0], world.random.choice((HOUR_S, 10 * YEAR_S))):
        await world.linger(2)


@scenario(steps_clocks=True)
async def clock_jumps_backward(world: World) -> None:
    """The authority's clock jumps back by seconds, or by an hour."""
    with world.clock_stepped(world.authorities[0], -world.random.choice((3, 120, HOUR_S))):
        await world.linger(2)


@scenario(steps_clocks=True)
async def clock_drifts(world: World) -> None:
    """The authority's clock drifts slowly out of the skew budget."""
    authority, sign = world.authorities[0], world.random.choice((-1, 1))
    with world.fault(f"{authority.name}'s clock drifts"):
        for offset_ms in range(0, 600, 15):
            authority.step_clock(sign * offset_ms / 1000)
            await asyncio.sleep(0.05)
    with world.clock_stepped(authority, sign * 0.6):
        await world.linger(1.5)


@scenario(steps_clocks=True)
async def clock_flaps(world: World) -> None:
    """The authority's clock goes out of budget and back, again and again."""
    for _ in range(6):
        with world.clock_stepped(world.authorities[0], world.random.choice((-HOUR_S, -2, 2, HOUR_S))):
            await asyncio.sleep(world.random.uniform(0.05, 0.9))
        await asyncio.sleep(world.random.uniform(0.02, 0.3))


@scenario(steps_clocks=True)
async def worker_clock_jumps(world: World) -> None:
    """One worker's clock jumps ahead, and the other's back. Work goes on."""
    ahead, behind = world.random.sample(world.workers, 2)
    with world.clock_stepped(ahead, YEAR_S), world.clock_stepped(behind, -HOUR_S):
        await world.progress(20)


@scenario()
async def ntp_goes_silent(world: World) -> None:
    """No NTP server answers."""
    with world.fault("NTP is silent"):
        for server in world.ntp:
            server.silent = True
        await asyncio.sleep(_SAMPLE_AGE_S)
        with world.fault("every sample is too old", holds=True):
            await world.linger(1.5)
    for server in world.ntp:
        server.silent = False


@scenario()
async def one_source_lies(world: World) -> None:
    """One NTP server of three is wrong. Work goes on."""
    liar = world.random.choice(world.ntp)
    for offset_s in (HOUR_S, 0.4, -YEAR_S):
        with world.fault(f"one source is {offset_s:+,} s off"):
            liar.offset_s = offset_s
            await world.progress(8)


@scenario()
async def sources_disagree(world: World) -> None:
    """No two NTP servers agree."""
    for server, offset_s in zip(world.random.sample(world.ntp, 3), (0, HOUR_S, -20), strict=True):
        server.offset_s = offset_s
    await asyncio.sleep(0.3)  # One round.
    with world.fault("the sources have no majority", holds=True):
        await world.linger(2)
    world.stage.shift_ntp(0)


@scenario(steps_clocks=True)
async def sources_leap_a_year(world: World) -> None:
    """Every source leaps a year, the host follows them, and the authority restarts."""
    [authority] = world.authorities
    authority.step_clock(YEAR_S)
    with world.fault("the sources and the host are a year ahead", holds=True):
        world.stage.shift_ntp(YEAR_S)

        async def is_latched() -> bool:
            return (await world.traffic.client.clock()).latched

        await until(is_latched, "the latch")
        await world.traffic.client.get_run("bait")  # Any answer from the leader follows a commit.
        authority.kill()
        authority.start()
        await authority.clock_is(ClockState.CLOCK_UNCERTAIN)
        await world.linger(2)
    world.stage.shift_ntp(0)
    authority.step_clock(0)


@scenario()
async def kiss_of_death(world: World) -> None:
    """One server sends Kiss-o'-Death, and the others' replies are slow in one direction."""
    kisser, *others = world.random.sample(world.ntp, 3)
    kisser.kiss = world.random.choice((b"RATE", b"DENY"))
    with world.fault(f"one source says {kisser.kiss.decode()}, and the rest are slow on the way back"):
        for server in others:
            server.return_delay_s = world.random.uniform(0.05, 0.15)
        asked = kisser.requests
        await world.linger(3)
        await world.progress()
        world.expect(kisser.requests - asked <= 8, "P3", "the authority did not back off after Kiss-o'-Death")
    for server in world.ntp:
        server.kiss, server.return_delay_s = None, 0


@scenario(steps_clocks=True, starts_at=lambda random: random.choice((_SPRING_S, _AUTUMN_S)) - 8)
async def dst_changes(world: World) -> None:
    """Berlin's clocks change while cron schedules for that hour are live."""
    traffic, spring = world.traffic, abs(world.now_s() - _SPRING_S) < HOUR_S
    change_s = _SPRING_S if spring else _AUTUMN_S
    # In spring, times in the gap fire once at its end. In autumn, 02:00 comes again, and only wildcards fire.
    fires = {"0 * * * *": True, "0 2 * * *": spring, "30 2 * * *": spring, "0 3 * * *": spring}
    for number, cron in enumerate(fires):
        payload = traffic.payloads[traffic.action]
        await traffic.client.schedule(cron, traffic.action, payload, id=f"cron{number}", zone="Europe/Berlin")
    # On a machine too slow to be ready in time, the change has passed and nothing is owed for it.
    in_time = world.now_s() < change_s - 0.5
    for number, cron in enumerate(fires):
        if fires[cron]:
            traffic.expect(f"cron{number}", change_s, must_run=in_time)
    await asyncio.sleep(change_s - 0.5 - world.now_s())
    with world.fault(f"Berlin's clocks go {'forward' if spring else 'back'}" if in_time else "too late for the change"):
        await asyncio.sleep(1.5)
