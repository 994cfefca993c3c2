"""Which worker holds which run, and when each lease must next be looked at. None of this is stored."""

from collections import Counter
from collections.abc import Iterator

from authority.clock.units import Mono
from authority.core.dispatch.priority_queue import PriorityQueue
from authority.core.model.run import Run
from authority.core.model.worker import Lease


class LeaseTable:
    def __init__(self) -> None:
        self.by_worker: dict[str, dict[str, Run]] = {}  # By worker, and then by run id.
        self.running: Counter[str] = Counter()  # By action.
        # No lease of a worker lapses before that worker's check. One check serves all of its leases, because one
        # heartbeat renews them all.
        self.checks: PriorityQueue[Mono, str] = PriorityQueue()
        self.timeouts: PriorityQueue[Mono, Run] = PriorityQueue()

    def __iter__(self) -> Iterator[tuple[Run, Lease]]:
        for runs in self.by_worker.values():
            yield from ((run, run.lease) for run in runs.values() if run.lease)

    def add(self, run: Run, now: Mono) -> None:
        """Start one full TTL for the run's latest claim."""
        worker, token, ttl_us, _, _ = run.claims[-1].grant
        run.lease = Lease(worker, token, ttl_us, now + ttl_us)
        if worker not in self.by_worker:
            self.by_worker[worker] = {}
        self.by_worker[worker][run.id] = run
        self.running[run.definition.action] += 1
        self.check_by(worker, now + ttl_us)
        if (timeout_us := run.definition.policy.timeout_us) is not None:
            self.timeouts.put(run, now + timeout_us)

    def remove(self, run: Run) -> None:
        assert run.lease is not None
        worker = run.lease.worker
        action = run.definition.action
        run.lease = None
        del self.by_worker[worker][run.id]
        if not self.by_worker[worker]:
            del self.by_worker[worker]
            self.checks.discard(worker)
        self.running[action] -= 1
        if not self.running[action]:
            del self.running[action]
        if self.timeouts.entries:
            self.timeouts.discard(run)

    def held_by(self, worker: str) -> dict[str, Run]:
        return self.by_worker.get(worker) or {}

    def check_by(self, worker: str, at: Mono) -> None:
        planned = self.checks.key_of(worker)
        if planned is None or at < planned:
            self.checks.put(worker, at)

    def renew(self, lease: Lease, now: Mono) -> None:
        until = now + lease.ttl_us
        if until < lease.until:
            self.check_by(lease.worker, until)
        lease.until = until
        lease.company = None

    def end_at(self, lease: Lease, until: Mono) -> None:
        """Move a lease's end, even to an earlier time."""
        lease.until = until
        self.check_by(lease.worker, until)

    def excuse_all(self) -> None:
        for _, lease in self:
            lease.excused = True
