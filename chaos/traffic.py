"""The steady work of a scenario, and the wait for all of it to finish."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Mapping
from datetime import UTC, datetime
from random import Random
from typing import Any

from chaos.checker import is_over
from chaos.clock import until
from chaos.history import History, Job, Unplayable, Violation
from chaos.provider import Entry, Provider
from worker_sdk import Client, Conflict, Retry, RunRecord, RunState, StepKind, StepState

_EVERY_S = 0.1
_FAR_S = 1800  # Beyond any scenario's end, and within reach of a clock that is an hour wrong.
_RECOVERY_S = 30


def moment(unix_s: float) -> datetime:
    return datetime.fromtimestamp(unix_s, UTC)


class Traffic:
    """Ten one-time jobs a second, of several kinds, and a schedule that ticks once a second."""

    def __init__(
        self, client: Client, provider: Provider, history: History, payloads: Mapping[str, Any], random: Random
    ) -> None:
        self.client, self._provider, self._history, self._random = client, provider, history, random
        self.payloads = dict(payloads)
        self.action = next(iter(payloads))
        self.retry = Retry(max_attempts=50 if history.own_handlers else 5, max_delay=0.3)
        self.has_effects = True
        self._asking: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        if not self._history.own_handlers:
            await self.rehearse()
        self._first_tick_s = math.ceil(self._provider.now_s() + 0.5)
        payload, start_at = self.payloads[self.action], moment(self._first_tick_s)
        await self.client.schedule_every(
            1, self.action, payload, id="tick", missed="catch_up", overlap="allow", start_at=start_at, retry=self.retry
        )
        await self._ask(self.action, self._provider.now_s() + _FAR_S, {"id": "bait"})
        self._history.jobs["bait"].must_run = False
        self._asking.append(asyncio.create_task(self._flow()))

    async def rehearse(self) -> None:
        """Run each of a user's actions once. Faults would show nothing about a handler that fails without them."""
        for action, payload in self.payloads.items():
            await self.client.enqueue(action, payload, id=(id := f"rehearsal-{action}"), retry=self.retry)

            async def at_rest(id: str = id) -> RunRecord | None:
                run = await self.client.get_run(id)
                return run if run and (run.state.at_rest or run.state is RunState.WAITING) else None

            if (run := await until(at_rest, f"a first run of {action}")).state is RunState.FAILED:
                raise Unplayable(f"{action} fails without any fault: {run.error}. Does it need a --payload?")
        self.has_effects = bool(self._provider.entries("acting") or self._provider.calls())

    async def _flow(self) -> None:
        for number in itertools.count():
            kinds: list[dict[str, Any]] = [
                {},  # With a minted id, so that only the SDK's own dedupe protects it.
                {"id": f"job-{number}", "expires_in": self._random.uniform(0.3, 2)},
                {"id": f"job-{number}", "expires_in": _FAR_S},
                {"id": f"job-{number}", "key": f"key-{number % 3}"} if self._history.own_handlers else {},
            ]
            action = self._random.choice(list(self.payloads))
            due_s = round(self._provider.now_s() + self._random.uniform(0, 0.8), 3)
            self._asking.append(asyncio.create_task(self._ask(action, due_s, self._random.choice(kinds))))
            await asyncio.sleep(_EVERY_S)

    async def _ask(self, action: str, due_s: float, options: dict[str, Any]) -> None:
        made = await self.client.schedule(moment(due_s), action, self.payloads[action], retry=self.retry, **options)
        assert made.run_id is not None
        self._history.jobs[made.run_id] = Job(made.run_id, due_s, due_s + options.get("expires_in", math.inf))

    def expect(self, task_id: str, boundary_s: float, must_run: bool = True) -> None:
        run_id = f"{task_id}:{moment(boundary_s):%Y-%m-%dT%H:%M:%SZ}"
        self._history.jobs[run_id] = Job(run_id, boundary_s, must_run=must_run)

    async def finish(self) -> None:
        """Ask for no more, act as the operator for what is in doubt, and wait for the rest."""
        flow, *asking = self._asking
        flow.cancel()
        stopped_s = self._provider.now_s()
        for boundary_s in range(self._first_tick_s, math.ceil(stopped_s)):
            self.expect("tick", boundary_s)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RECOVERY_S):
                await asyncio.gather(*asking)
                await until(self._is_all_over, within_s=math.inf)
                await self._look("bait")
                return
        self._history.violations.append(Violation("P8", f"work was not over {_RECOVERY_S} s after the last fault"))

    def stop(self) -> None:
        """The schedule goes on ticking to the last, so its later boundaries may have run."""
        for task in self._asking:
            task.cancel()
        if self._asking:
            for boundary_s in range(self._first_tick_s, math.ceil(self._provider.now_s()) + 1):
                if not any(
                    job.due_s == boundary_s and id.startswith("tick:") for id, job in self._history.jobs.items()
                ):
                    self.expect("tick", boundary_s, must_run=False)

    async def _is_all_over(self) -> bool:
        own = self._history.own_handlers
        jobs = [job for job in self._history.jobs.values() if job.must_run and not is_over(job.state, own)]
        await asyncio.gather(*(self._look(job.run_id) for job in jobs))
        return not jobs

    async def _look(self, run_id: str) -> None:
        run = await self.client.get_run(run_id)
        self._history.jobs[run_id].state = run.state if run else None
        if run is not None and run.state is RunState.IN_DOUBT:
            for step in await self.client.get_steps(run_id):
                if step.kind is StepKind.EFFECT and step.state is StepState.OPEN:
                    await self._resolve(run_id, step.name)

    async def _resolve(self, run_id: str, effect: str) -> None:
        await asyncio.sleep(0.5)  # A worker that has just been thawed may be about to call.
        performed = any(call.detail == effect for call in self._provider.calls(run_id))
        self._provider.ledger.append(Entry(self._provider.now_s(), "resolved", run_id, 0, "operator", effect))
        with contextlib.suppress(Conflict):  # A late report came first.
            await self.client.resolve(run_id, effect, performed=performed, by="chaos")
