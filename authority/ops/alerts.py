"""Turns conditions into alerts that fire once, and resolve once."""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from authority.clock.units import SECOND_US, Mono, Utc
from authority.log import log
from authority.node import periodic
from authority.node.node import Node
from authority.ops.conditions import SEVERITIES, Condition, Conditions
from worker_sdk.wire import authority_pb2 as api

_LOOK_S = 0.5
# How long a condition must be gone before it resolves: longer, each time that it comes back soon after.
_CALM_US = (10 * SECOND_US, 60 * SECOND_US, 300 * SECOND_US)
_SOON_US = 600 * SECOND_US


@dataclass(frozen=True)
class Notice:
    labels: dict[str, str]
    summary: str
    started_at: Utc
    ended_at: Utc | None = None

    @property
    def runbook(self) -> str:
        return f"docs/runbook.md#{self.labels['alertname'].lower()}"


class Receiver(Protocol):
    def tell(self, notice: Notice) -> None: ...


@dataclass
class _Watch:
    condition: Condition
    since: Mono
    seen_at: Mono
    notice: Notice | None = None  # While it fires.
    relapses: int = -1
    holds: bool = False


class Alerts:
    def __init__(self, node: Node, instance: str, receivers: Sequence[Receiver]) -> None:
        self._node, self._instance, self._receivers = node, instance, receivers
        self._watches: dict[tuple[str, ...], _Watch] = {}

    async def run(self, conditions: Conditions) -> None:
        changed = asyncio.Event()
        self._node.clock.watchers.append(changed.set)
        while True:
            try:
                self.update(conditions.now())
            except Exception:
                log.exception("alerting_failed")  # It must go on looking, whatever else is wrong.
            changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(periodic.until_next_s(_LOOK_S)):
                    await changed.wait()

    def update(self, conditions: Iterable[Condition]) -> None:
        now, found = self._node.clock.mono(), {condition.key: condition for condition in conditions}
        for key, condition in found.items():
            watch = self._watches.setdefault(key, _Watch(condition, now, now))
            watch.condition, watch.since, watch.seen_at = condition, watch.since if watch.holds else now, now
            if watch.notice is None and now - watch.since >= condition.for_s * SECOND_US:
                self._fire(watch)
        for key, watch in list(self._watches.items()):
            watch.holds, gone_us = key in found, now - watch.seen_at
            if watch.notice is None:
                if gone_us > (_SOON_US if watch.relapses >= 0 else 0):
                    del self._watches[key]
            elif gone_us >= _CALM_US[min(watch.relapses, len(_CALM_US) - 1)] and not self._is_unknowable(watch):
                self._resolve(watch, watch.notice)
        self._node.alerts = [
            api.Alert(name=watch.condition.name, labels=watch.condition.labels, summary=watch.condition.summary)
            for watch in self._watches.values()
            if watch.notice and watch.holds
        ]

    def _is_unknowable(self, watch: _Watch) -> bool:
        """Losing the store does not mend a run in doubt."""
        elector = self._node.electors.get(watch.condition.labels.get("namespace", ""))
        return elector is not None and bool(elector.store_problem)

    def _fire(self, watch: _Watch) -> None:
        name, summary = watch.condition.name, watch.condition.summary
        labels = {"alertname": name, "severity": SEVERITIES[name], "instance": self._instance, **watch.condition.labels}
        watch.notice = Notice(labels, summary, self._node.clock.best_guess())
        watch.relapses += 1
        log.error("alert_firing", alert=name, summary=summary, runbook=watch.notice.runbook)
        for receiver in self._receivers:
            receiver.tell(watch.notice)

    def _resolve(self, watch: _Watch, fired: Notice) -> None:
        watch.notice = None
        log.info("alert_resolved", alert=watch.condition.name, **watch.condition.labels)
        for receiver in self._receivers:
            receiver.tell(Notice(fired.labels, fired.summary, fired.started_at, self._node.clock.best_guess()))
