"""Judges a history by the provider's ledger and the true clock.

The product's own word is used in one way only: against it, where it claims what the ledger does not bear out.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from chaos.history import History, Violation
from chaos.provider import Entry

_SCHEDULING_S = 0.1  # A process may lose the CPU between its last check and its note.
_IN_FLIGHT_S = 0.5  # Work that was granted just before a hold may still start.
_LATE_DELIVERY_S = 2.0


def check(history: History) -> list[Violation]:
    rules = (_never_early, _never_expired, _no_guessing, _one_run, _one_holder, _no_repeat, _nothing_lost, _recovers)
    return [violation for rule in rules for violation in rule(history)]


def _never_early(history: History) -> Iterator[Violation]:
    for entry in _entries(history, "started"):
        if (job := history.jobs.get(entry.run_id)) and entry.at_s < job.due_s:
            yield Violation("P1", f"{job.run_id} started {job.due_s - entry.at_s:.3f} s early", (entry,))


def _never_expired(history: History) -> Iterator[Violation]:
    for entry in _entries(history, "started", "acting"):
        job = history.jobs.get(entry.run_id)
        if job and entry.at_s >= job.expires_s + _SCHEDULING_S and not _just_thawed(history, entry):
            yield Violation("P2", f"{job.run_id} went on {entry.at_s - job.expires_s:.3f} s after its expiry", (entry,))


def _no_guessing(history: History) -> Iterator[Violation]:
    for job in history.jobs.values():
        if job.state == "EXPIRED" and job.expires_s > history.end_s:
            yield Violation("P3", f"{job.run_id} is recorded as expired before its time")
    for hold in (fault for fault in history.faults if fault.holds):
        for entry in _entries(history, "started", "acting"):
            late = any(f.delays and f.start_s <= entry.at_s <= f.end_s + _LATE_DELIVERY_S for f in history.faults)
            if hold.start_s + _IN_FLIGHT_S < entry.at_s < hold.end_s and not late:
                yield Violation("P3", f"{entry.run_id} went on while {hold.what}", (entry,))


def _one_run(history: History) -> Iterator[Violation]:
    for entry in _entries(history, "started") if history.own_handlers else ():  # Others may schedule more.
        if entry.run_id not in history.jobs:
            yield Violation("P4", f"nobody asked for the run {entry.run_id}", (entry,))


def _one_holder(history: History) -> Iterator[Violation]:
    acts = [entry for entry in _entries(history, "acting") if not _just_thawed(history, entry)]
    for key, entries in _grouped(acts, lambda entry: entry.fence_key):
        for first, then in pairwise(entries):
            shared = then.token == first.token and (then.worker, then.run_id) != (first.worker, first.run_id)
            if then.token < first.token or shared:
                yield Violation("P5", f"token {then.token} acted on {key} after token {first.token}", (first, then))


def _no_repeat(history: History) -> Iterator[Violation]:
    steps = _entries(history, "acting", "call", "declined", "resolved")
    for what, entries in _grouped(steps, lambda entry: f"{entry.detail!r} of {entry.run_id}"):
        if len(calls := [entry for entry in entries if entry.kind == "call"]) > 1:
            yield Violation("P6", f"a duplicate: the provider got {what} {len(calls)} times", tuple(calls))
            continue
        for first, then in pairwise(entries):
            if then.kind == "acting" and first.kind in ("acting", "call") and not then.idempotency_key:
                yield Violation("P6", f"{what} was repeated while nobody knew its outcome", (first, then))


def _nothing_lost(history: History) -> Iterator[Violation]:
    called = {entry.run_id for entry in _entries(history, "call")}
    for job in history.jobs.values():
        if job.state is None and job.must_run:
            yield Violation("P7", f"{job.run_id} was acknowledged, and has no record")
        elif job.state == "SUCCEEDED" and history.own_handlers and job.run_id not in called:
            yield Violation("P7", f"{job.run_id} is recorded as done, and the provider never got it")


def _recovers(history: History) -> Iterator[Violation]:
    started = {entry.run_id for entry in _entries(history, "started")}
    for job in history.jobs.values():
        if job.must_run and job.state and not is_over(job.state, history.own_handlers):
            yield Violation("P8", f"{job.run_id} is still {job.state} after the faults have stopped")
        elif job.must_run and job.state not in (None, "", "EXPIRED") and job.run_id not in started:
            yield Violation("P8", f"{job.run_id} never reached a worker")


def is_over(state: str | None, own_handlers: bool) -> bool:
    """A user's handler may fail, or wait for an event, through no fault of Clockfence's."""
    return state in ("SUCCEEDED", "EXPIRED") or (not own_handlers and state in ("FAILED", "WAITING", "CANCELLED"))


def _just_thawed(history: History, entry: Entry) -> bool:
    """Nothing but the provider can stop a process that froze right after its last check."""
    return any(f.frozen == entry.worker and f.start_s <= entry.at_s <= f.end_s + _SCHEDULING_S for f in history.faults)


def _entries(history: History, *kinds: str) -> list[Entry]:
    return sorted((entry for entry in history.ledger if entry.kind in kinds), key=lambda entry: entry.at_s)


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], str]) -> Iterable[tuple[str, list[Entry]]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups.items()
