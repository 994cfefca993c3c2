"""The main job, end to end, as a short story. Every line reports something that was just observed."""

import asyncio
import secrets
import tempfile
from pathlib import Path

from chaos.clock import true_time_s, until
from chaos.stage import Stage
from worker_sdk import Client, ClockfenceError, ClockState, RunState

_LEASE_TTL_S = 2
_EXPECTED_CALLS = {"on-time": 1, "held": 1, "frozen": 1, "too-late": 0}


class Demo:
    def __init__(self, stage: Stage, client: Client) -> None:
        self._stage, self._client, self._provider = stage, client, stage.provider
        self._first = stage.worker("worker-a", lease_ttl_s=_LEASE_TTL_S)

    async def on_time(self) -> None:
        say("\n1. A job runs on time.")
        await until(self._has_worker, "a worker")
        await self._client.schedule(1, "send", id="on-time")
        run = await self._client.wait("on-time")
        late_ms = (self._provider.calls("on-time")[0].at_s - run.not_before.timestamp()) * 1000
        expect(late_ms >= 0, "the job ran early")
        say(f"   Due at {run.not_before:%H:%M:%S.%f} UTC. The provider got it {late_ms:.0f} ms after that.")

    async def _has_worker(self) -> bool:
        self._first.check_alive()
        return bool((await self._client.status()).workers)

    async def clock_breaks(self) -> None:
        say("\n2. The clock goes out of budget.")
        authority = self._stage.authorities[0]
        self._stage.shift_ntp(5)
        await authority.clock_is(ClockState.CLOCK_UNCERTAIN)
        await self._client.enqueue("send", id="held")
        await asyncio.sleep(1.5)
        say(f"   NTP and the host now disagree: {(await self._client.clock()).reason}.")
        held = await self._client.get_run("held")
        expect(held and held.state is RunState.READY and not self._provider.calls("held"), "work was not held")
        say(f"   A job that is due is held as {held and held.verdict}.")
        restored_s = true_time_s()
        self._stage.shift_ntp(0)
        run = await self._client.wait("held")
        after_s = self._provider.calls("held")[0].at_s - restored_s
        say(f"   They agree again, and {after_s:.1f} s later it has {run.state}.")

    async def worker_freezes(self) -> None:
        say("\n3. A worker freezes after its claim.")
        await self._client.enqueue("send", {"freeze": True}, id="frozen")
        await until(self._first.is_frozen, "the worker to freeze")
        claim = self._provider.entries("started", "frozen")[0]
        say(f"   {claim.worker} claimed the job with token {claim.token}, and stopped.")
        self._stage.worker("worker-b", lease_ttl_s=_LEASE_TTL_S)
        run = await self._client.wait("frozen")
        say(f"   Its lease lapsed. {self._provider.calls('frozen')[0].worker} finished the job with token {run.token}.")
        self._first.thaw()
        [refusal] = await until(lambda: self._provider.entries("refused", "frozen"), "the refusal")
        say(f"   {refusal.worker} woke and tried to send with token {refusal.token}: {refusal.detail}.")

    async def run_expires(self) -> None:
        say("\n4. A run expires.")
        await self._client.enqueue("send", {"dawdle_s": 1.5}, id="too-late", expires_in=1)
        run = await self._client.wait("too-late")
        expect(run.state is RunState.EXPIRED, f"the late run is {run.state}")
        refusals = self._provider.entries("refused", "too-late")
        outcome = f"Its effect was refused with {refusals[0].detail}" if refusals else "It never started"
        say(f"   It was good for 1 s, and its handler takes 1.5 s. {outcome}, and it is {run.state}.")

    def verdict(self) -> bool:
        calls = {run_id: len(self._provider.calls(run_id)) for run_id in _EXPECTED_CALLS}
        say(
            f"\nThe provider counted {len(self._provider.calls())} calls, and expected {sum(_EXPECTED_CALLS.values())}."
        )
        return calls == _EXPECTED_CALLS and len(self._provider.calls()) == sum(calls.values())


async def play(store: str | None) -> bool:
    # A namespace of its own keeps the demo away from whatever else is in the store.
    namespace = f"demo-{secrets.token_hex(4)}"
    with tempfile.TemporaryDirectory(prefix="clockfence-demo-") as folder:
        async with Stage(Path(folder), store, namespace) as stage:
            await stage.authority("--namespace", namespace)
            client = stage.client()
            status = await client.status()
            expect(not status.store_problem, f"the store is unavailable: {status.store_problem}")
            say(f"An authority on {status.store.partition(':')[0]} trusts its clock, by 3 NTP servers on loopback.")
            demo = Demo(stage, client)
            try:
                async with asyncio.timeout(60):
                    for act in (demo.on_time, demo.clock_breaks, demo.worker_freezes, demo.run_expires):
                        await act()
            except TimeoutError as error:
                raise ClockfenceError(f"the demo is stuck: {error or 'it ran out of time'}") from None
            return demo.verdict()


def say(line: str) -> None:
    print(line, flush=True)


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise ClockfenceError(f"the demo failed: {otherwise}")
