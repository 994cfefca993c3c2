"""What is wrong at this moment. Each name has a section in docs/runbook.md."""

import shlex
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from authority.clock.gate import Now
from authority.clock.units import SECOND_US, Mono, spoken
from authority.core.model.quota import MIB
from authority.core.query import views
from authority.core.state import State
from authority.node.node import Node
from authority.ops.text import inert
from worker_sdk.wire import authority_pb2 as api

SEVERITIES = {
    **dict.fromkeys(("ClockUncertain", "RunInDoubt", "EffectContradicted", "StoreUnavailable"), "critical"),
    **dict.fromkeys(("DispatchHeld", "RecordSetAside"), "critical"),
    **dict.fromkeys(("ClockNearBudget", "ClockOverridden", "NtpSourceBad", "NoWorker", "Overdue"), "warning"),
    **dict.fromkeys(("RunsFailing", "StoreNearQuota", "TriggerMissed", "WorkerClockOff"), "warning"),
}

_NEAR = 0.7  # Of the skew budget, or of the store's quota.
_FAILING_SHARE = 0.05
_FAILING_WINDOW_US = 300 * SECOND_US
_CONTRADICTED_FOR_US = 900 * SECOND_US
_ACTIONS = 20  # The most alerts of one name in one namespace.


@dataclass(frozen=True)
class Condition:
    name: str
    summary: str
    labels: dict[str, str] = field(default_factory=dict)
    for_s: float = 0  # How long it must hold before it fires.

    @property
    def key(self) -> tuple[str, ...]:
        return self.name, *self.labels.values()


class Conditions:
    def __init__(self, node: Node, poll_s: float, overdue_after_s: float) -> None:
        self._node, self._poll_s, self._overdue_after_us = node, poll_s, int(overdue_after_s * SECOND_US)
        self._endings: defaultdict[str, deque[tuple[Mono, int, int]]] = defaultdict(deque)  # Failed, and succeeded.

    def now(self) -> Iterator[Condition]:
        # The clock is read once for all namespaces. Reading it for each was a quarter of an idle leader's work.
        clock = self._node.clock.message()
        now = self._node.clock.now()
        yield from self._of_clock(clock)
        yield from self._of_store()
        for elector in self._node.electors.values():
            if elector.leader is not None:
                state = elector.leader.state
                for found in chain(self._of_work(state, now), _of_worker_clocks(state, clock.skew_budget_us)):
                    labels = {"namespace": elector.namespace} | {
                        name: inert(text) for name, text in found.labels.items()
                    }
                    yield Condition(found.name, inert(found.summary), labels, found.for_s)

    def _of_clock(self, clock: api.Clock) -> Iterator[Condition]:
        source = self._node.clock
        if not clock.trusted and not source.is_starting:
            leads = any(elector.leader for elector in self._node.electors.values())
            summary = f"{'Work is held' if leads else 'This standby could not dispatch'}: {clock.reason}."
            yield Condition("ClockUncertain", summary, for_s=0 if source.was_ever_trusted else 3)
        worst_us = abs(clock.offset_us) + (clock.latest_us - clock.earliest_us) // 2
        if clock.trusted and worst_us > _NEAR * clock.skew_budget_us:
            summary = f"The clock may be {spoken(worst_us)} off, and work is held at {spoken(clock.skew_budget_us)}."
            yield Condition("ClockNearBudget", summary, for_s=3)
        if clock.HasField("override_left_us"):
            summary = f"{inert(clock.override_by)} has overridden the clock for {spoken(clock.override_left_us)} more."
            yield Condition("ClockOverridden", summary)
        for one in clock.sources if clock.kind == "ntp" else ():
            if one.problem:
                offset = f" It is {spoken(one.offset_us)} from this host." if one.HasField("offset_us") else ""
                summary = f"The NTP server {one.name} is of no use: {inert(one.problem)}.{offset}"
                yield Condition("NtpSourceBad", summary, {"source": one.name}, max(3, 3 * self._poll_s))

    def _of_store(self) -> Iterator[Condition]:
        node, quota = self._node, self._node.quota
        if problem := next((elector.store_problem for elector in node.electors.values() if elector.store_problem), ""):
            yield Condition("StoreUnavailable", f"This node can store and dispatch nothing: {inert(problem)}.", for_s=2)
        if 0 < quota.store_bytes * _NEAR <= quota.used_bytes:
            use = f"{quota.used_bytes / MIB:,.0f} of {quota.store_bytes / MIB:,.0f} MiB"
            yield Condition("StoreNearQuota", f"The store holds {use}. New work is refused from 80%.", for_s=3)

    def _of_work(self, state: State, now: Now) -> Iterator[Condition]:
        where = "" if state.namespace == "default" else f" --namespace {state.namespace}"

        def explain(id: str) -> str:
            return f"Run: clockfence run explain{where} {'-- ' * id.startswith('-')}{shlex.quote(id)}"

        if state.head.held:
            yield Condition(
                "DispatchHeld",
                f"Nothing runs: {state.head.held}. Check, then run: clockfence resume --skip-missed{where}",
            )
        if state.set_aside:
            first = next(iter(state.set_aside)).decode(errors="replace")
            yield Condition(
                "RecordSetAside", f"{len(state.set_aside):,} stored records cannot be read, such as {first}."
            )
        if state.work_refusal and not state.quota.store_is_near_full:
            yield Condition("StoreNearQuota", f"New work is refused: {state.work_refusal}.")
        for action, (count, oldest) in islice(views.doubts_by_action(state).items(), _ACTIONS):
            if oldest is None:
                advice = f"Run: clockfence run list{where} --state in_doubt --action={shlex.quote(action)}"
            elif oldest.hold is None:
                advice = explain(oldest.id)
            else:
                advice = f"The oldest is held, because {oldest.hold.detail[:300]}. {explain(oldest.id)}"
            yield Condition("RunInDoubt", f"{count:,} of {action} in doubt. {advice}", {"action": action})
        for at, run_id, effect in state.metrics.contradictions:
            if now.mono - at < _CONTRADICTED_FOR_US:
                summary = f"A late report contradicts the recorded outcome of {effect!r}. {explain(run_id)}"
                yield Condition("EffectContradicted", summary, {"run": run_id})
        failed, ended = self._recent_endings(state, now.mono)
        if failed and failed >= _FAILING_SHARE * ended:
            summary = f"{failed:,} of the {ended:,} runs that ended in the last 5 min failed. "
            yield Condition("RunsFailing", summary + explain(state.metrics.last_failed))
        for action, count in islice(views.due_without_worker(state).items(), _ACTIONS):
            summary = f"{count:,} due for {action}, which no connected worker handles."
            yield Condition("NoWorker", summary, {"action": action}, for_s=15)
        if now.trusted is not None and not state.head.held:
            late = ((a, w) for a, w in views.longest_waits(state, now).items() if w[0] > self._overdue_after_us)
            for action, (wait_us, id) in islice(late, _ACTIONS):
                summary = f"{state.ready.backlog[action]:,} due for {action}; the next for {spoken(wait_us)}. "
                yield Condition("Overdue", summary + explain(id), {"action": action}, for_s=3)
            for missed in islice(views.missed_triggers(state, now, self._overdue_after_us), _ACTIONS):
                summary = f"No trigger has entered {missed.guard} in the {spoken(missed.waited_us)} since it was due. "
                yield Condition("TriggerMissed", summary + explain(missed.id), {"guard": missed.guard}, for_s=3)

    def _recent_endings(self, state: State, now: Mono) -> tuple[int, int]:
        counts, seen = state.metrics.counts, self._endings[state.namespace]
        failed, succeeded = counts["run_failed"], counts["run_succeeded"]
        if not seen:
            seen.append((now, 0, 0))
        elif now - seen[-1][0] >= 10 * SECOND_US:
            seen.append((now, failed, succeeded))
        while len(seen) > 1 and now - seen[1][0] >= _FAILING_WINDOW_US:
            seen.popleft()
        failed, succeeded = failed - seen[0][1], succeeded - seen[0][2]
        return failed, failed + succeeded


def _of_worker_clocks(state: State, budget_us: int) -> Iterator[Condition]:
    """A heartbeat that was slow on its way looks like a slow clock, so the condition must outlast a few."""
    offsets = views.clock_offsets_us(state).items()
    for worker, offset_us in islice((one for one in offsets if abs(one[1]) > budget_us), _ACTIONS):
        way = "ahead" if offset_us > 0 else "behind"
        summary = f"The clock of {worker} is {spoken(abs(offset_us))} {way}. Its handlers read that clock."
        yield Condition("WorkerClockOff", summary, {"worker": worker}, for_s=10)
