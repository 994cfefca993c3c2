"""Prometheus metrics, read off the node when they are asked for. No label holds an action or a run's id."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from authority.core.metrics import BUCKETS_US, Histogram
from authority.core.query import views
from authority.core.state import State
from authority.node.elector import Elector
from authority.node.node import Node
from authority.ops.conditions import SEVERITIES
from authority.ops.delivery import Webhook
from worker_sdk.enums import RunState, ScheduleState

# These start at zero, so that a first increase is seen. Others appear once they happen.
_EVENTS = (
    *("schedule_created", "run_dispatched", "run_succeeded", "run_failed", "run_expired", "run_skipped"),
    *("run_cancelled", "run_in_doubt", "attempt_failed", "lease_lapsed", "effect_performed", "effect_contradicted"),
    *("duplicate_request", "stale_token_refused", "expired_effect_refused", "work_refused", "run_held"),
    *("guard_duplicate", "guard_refused"),
)


def render(node: Node, receivers: Sequence[Webhook], sees: Callable[[str], bool]) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(
        _Scrape(node, receivers, [elector for elector in node.electors.values() if sees(elector.namespace)])
    )
    return generate_latest(registry)


def _gauge(name: str, help: str, values: float | dict[Any, float], *labels: str) -> Metric:
    family = GaugeMetricFamily(f"clockfence_{name}", help, labels=labels)
    for where, value in values.items() if isinstance(values, dict) else [((), values)]:
        family.add_metric(where, value)
    return family


class _Scrape:
    def __init__(self, node: Node, receivers: Sequence[Webhook], electors: Sequence[Elector]) -> None:
        self._node, self._receivers, self._electors = node, receivers, electors

    def collect(self) -> Iterator[Metric]:
        yield from self._clock()
        yield from self._node_itself()
        yield from self._namespaces()
        yield from self._counts()

    def _clock(self) -> Iterator[Metric]:
        clock = self._node.clock.message()
        unknown = 0 if clock.HasField("offset_us") else float("nan")
        error_s = (clock.latest_us - clock.earliest_us) / 2e6
        offsets = {(s.name,): s.offset_us / 1e6 for s in clock.sources if s.HasField("offset_us")}
        yield _gauge("clock_trusted", "0 while the state is CLOCK_UNCERTAIN.", clock.trusted)
        yield _gauge("clock_overridden", "1 during an operator's override.", clock.HasField("override_left_us"))
        yield _gauge("clock_offset_seconds", "The host's clock minus true time.", unknown + clock.offset_us / 1e6)
        yield _gauge("clock_error_seconds", "Half the width of the bound.", unknown + error_s)
        yield _gauge("clock_budget_seconds", "The skew budget.", clock.skew_budget_us / 1e6)
        up = {(source.name,): float(not source.problem) for source in clock.sources}
        yield _gauge("source_up", "1 if it answers and agrees.", up, "source")
        yield _gauge("source_offset_seconds", "The host's clock minus this source.", offsets, "source")

    def _node_itself(self) -> Iterator[Metric]:
        node = self._node
        yield _gauge(
            "store_up", "1 if the store answers.", not any(elector.store_problem for elector in node.electors.values())
        )
        yield _gauge("store_used_bytes", "What the store holds.", node.quota.used_bytes)
        yield _gauge("store_quota_bytes", "What it can hold.", node.quota.store_bytes or float("nan"))
        firing = {(name,): float(sum(alert.name == name for alert in node.alerts)) for name in SEVERITIES}
        yield _gauge("alerts_firing", "How many of each.", firing, "alert")
        family = CounterMetricFamily("clockfence_alert_deliveries", "That failed, or were dropped.", labels=["outcome"])
        family.add_metric(["failed"], sum(receiver.failures for receiver in self._receivers))
        family.add_metric(["dropped"], sum(receiver.dropped for receiver in self._receivers))
        yield family

    def _namespaces(self) -> Iterator[Metric]:
        now, states = self._node.clock.now(), [elector.leader.state for elector in self._electors if elector.leader]

        def each(name: str, help: str, value: Callable[[State], float]) -> Metric:
            return _gauge(name, help, {(state.namespace,): value(state) for state in states}, "namespace")

        def longest_wait_s(state: State) -> float:
            return max((wait_us for wait_us, _ in views.longest_waits(state, now).values()), default=0) / 1e6

        def trigger_wait_s(state: State) -> float:
            return max((missed.waited_us for missed in views.missed_triggers(state, now, 0)), default=0) / 1e6

        worker_offsets = {
            (state.namespace, worker): offset_us / 1e6
            for state in states
            for worker, offset_us in views.clock_offsets_us(state).items()
        }
        leads = {(elector.namespace,): float(elector.leader is not None) for elector in self._electors}
        yield _gauge("leader", "1 if this node leads.", leads, "namespace")
        yield each("term", "Rises with each change of leader.", lambda state: state.head.term)
        yield each(
            "dispatch_held", "1 after a restore or a rewind, until resumed.", lambda state: bool(state.head.held)
        )
        yield each("workers", "Connected.", lambda state: len(state.sessions))
        yield each(
            "hung_threads",
            "In workers, going on with work that was given up.",
            lambda state: sum(session.hung_threads for session in state.sessions.values()),
        )
        yield _gauge(
            "worker_clock_offset_seconds", "A worker's clock minus true time.", worker_offsets, "namespace", "worker"
        )
        yield each("trigger_overdue_seconds", "The longest that a guard has waited for a trigger.", trigger_wait_s)
        yield each("backlog", "Due, and not yet claimed.", lambda state: len(state.ready.places))
        yield each(
            "unstaffed", "Due, with no worker for its action.", lambda s: sum(views.due_without_worker(s).values())
        )
        yield each("overdue_seconds", "The longest that work next in turn has been due.", longest_wait_s)
        yield each("records_set_aside", "Stored, and unreadable.", lambda state: len(state.set_aside))
        yield each("pending_bytes", "Counted against --max-pending-size.", lambda s: s.pending_bytes)
        yield each("history_bytes", "Counted against --retention-size.", lambda state: state.head.history_bytes)
        runs: dict[tuple[str, ...], float] = {}
        schedules: dict[tuple[str, ...], float] = {}
        for state in states:
            status = views.status(state)
            runs |= {(state.namespace, one): status.runs.get(one, 0) for one in RunState if not one.finished}
            schedules |= {(state.namespace, one): status.schedules.get(one, 0) for one in ScheduleState if one.live}
        yield _gauge("runs", "Unfinished.", runs, "namespace", "state")
        yield _gauge("schedules", "Live.", schedules, "namespace", "state")

    def _counts(self) -> Iterator[Metric]:
        events = CounterMetricFamily("clockfence_events", "Decided by this node.", labels=["namespace", "event"])
        for elector in self._electors:
            for event, count in (dict.fromkeys(_EVENTS, 0) | elector.metrics.counts).items():
                events.add_metric([elector.namespace, event], count)
        yield events
        yield self._histogram("lateness_seconds", "From due to claimed.", lambda elector: elector.metrics.lateness)
        yield self._histogram("commit_seconds", "One guarded commit.", lambda elector: elector.metrics.commits)

    def _histogram(self, name: str, help: str, of: Callable[[Elector], Histogram]) -> Metric:
        family = HistogramMetricFamily(f"clockfence_{name}", help, labels=["namespace"])
        bounds = [*(str(us / 1e6) for us in BUCKETS_US), "+Inf"]
        for elector in self._electors:
            buckets = list(zip(bounds, accumulate(of(elector).counts), strict=True))
            family.add_metric([elector.namespace], buckets, of(elector).sum_us / 1e6)
        return family
