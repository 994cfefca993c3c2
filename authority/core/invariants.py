"""Rebuilds everything that is derived from the records, and compares. Tests call `check` after every batch.

It reads the whole store, so it is not for a namespace in service.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from authority.core.dispatch import timers
from authority.core.dispatch.ready_queue import Work
from authority.core.model.cursor import Cursor
from authority.core.model.run import IN_DOUBT, READY, RUNNING, Run
from authority.core.model.schedule import Schedule
from authority.core.query.indexes import Index
from authority.core.state import State
from authority.core.storage import census, codec, store_invariants
from authority.core.storage.buffer import Buffer
from authority.core.storage.recovery import PREFIXES, Recovery
from authority.core.storage.store_invariants import expect_same, require
from authority.core.storage.transaction import Transaction
from authority.core.workflows import family
from authority.store.wire import records_pb2 as stored

T = TypeVar("T")


def check(tx: Transaction, records: Mapping[bytes, bytes]) -> None:
    """`records` is the store after the transaction's commit. Raises BrokenInvariant."""
    state = tx.state
    if state.set_aside or state.head.migrating:
        return  # Some records are known to be missing from memory.
    _check_reservation(tx.buffer)
    _check_memory_matches_store(state, records)
    evicted = store_invariants.check(state, records)
    _check_groups(state)
    _check_holders(state, [run for task in evicted for run in task.runs])
    _check_families(state, [run for task in evicted for run in task.runs])
    _check_ready_queue(state)
    _check_tenants(state)
    _check_timers(state)
    _check_leases(state)
    _check_index(state.run_index)
    _check_index(state.recurring_index)
    _check_index(state.one_time_index)


def _check_reservation(buffer: Buffer) -> None:
    size_bytes = sum(len(key) + len(value or b"") for key, value in buffer.writes.items())
    require(len(buffer.writes) <= buffer.write_count, f"{len(buffer.writes)} writes, of {buffer.write_count} reserved")
    require(size_bytes <= buffer.size_bytes, f"{size_bytes} bytes written, of {buffer.size_bytes} reserved")


def _check_memory_matches_store(state: State, records: Mapping[bytes, bytes]) -> None:
    """A new leader would have what this one has."""
    rebuilt = State(state.namespace, state.head, state.quota, state.metrics, state.pace)
    recovery = Recovery(rebuilt)
    open_records = [(key, data) for key, data in records.items() if key.startswith(tuple(PREFIXES))]
    for prefix in PREFIXES:
        for key, data in open_records:
            if key.startswith(prefix):
                recovery.load(prefix, key, data)
    expect_same("unreadable records", rebuilt.set_aside, {})
    expect_same("steps without a run", recovery.orphaned_steps, {})
    expect_same("runs", _by_id(state.runs, _run_facts), _by_id(rebuilt.runs, _run_facts))
    expect_same("schedules", _by_id(state.schedules, _schedule_facts), _by_id(rebuilt.schedules, _schedule_facts))
    expect_same("cursors", _by_id(state.cursors, _cursor_facts), _by_id(rebuilt.cursors, _cursor_facts))
    expect_same("claim records", state.claim_records, rebuilt.claim_records)
    expect_same("rate limits", state.starts, rebuilt.starts)
    expect_same("actions on failure", state.on_failure, rebuilt.on_failure)
    held = {name for name, lease in state.named_leases.items() if lease.holder}
    expect_same("named leases", held, set(rebuilt.named_leases))


def _by_id(records: Mapping[str, T], facts: Callable[[T], object]) -> dict[str, object]:
    return {id: facts(record) for id, record in records.items()}


def _run_facts(run: Run) -> object:
    record = stored.Run.FromString(codec.encode_run(run))
    # A step does not rewrite its run, and a rewind ends leases in memory only.
    for name in ("step_count", "step_bytes", *(["revoked"] if run.state is RUNNING else [])):
        record.ClearField(name)
    may_have_steps = run.state is RUNNING or run.step_count > 0
    schedule_ids = sorted(schedule.id for schedule in run.schedules)
    return record, may_have_steps, run.open_steps, schedule_ids, run.location, run.claim_record


def _schedule_facts(schedule: Schedule) -> object:
    return codec.encode_schedule(schedule), schedule.location


def _cursor_facts(cursor: Cursor) -> object:
    return codec.encode_cursor(cursor), sorted(schedule.id for schedule in cursor.schedules), cursor.location


def _check_groups(state: State) -> None:
    runs = list(state.runs.values())
    expect_same("the census", +state.census, +census.of_records(runs, list(state.schedules.values())))
    require(not -state.census, "a count is negative")
    expect_same(
        "runs by task",
        _pairs(state.task_runs),
        {(r.definition.task_id, r.id) for r in runs if r.id != r.definition.task_id},
    )
    holding = [run for run in runs if run.key_held_since is not None]
    started = {(run.definition.task_id, run.id) for run in holding if run.id != run.definition.task_id}
    expect_same("started runs", _pairs(state.started_runs), started)
    expect_same("runs in doubt", {run.id for run in state.doubtful}, {run.id for run in runs if run.state is IN_DOUBT})
    for cursor in state.cursors.values():
        require(cursor.schedules, f"the cursor {cursor.id} is open without a schedule")
        require(
            cursor.next == cursor.timetable.next(cursor.position), f"the cursor {cursor.id} has a stale next boundary"
        )
    for run in runs:
        require(
            all(state.schedules.get(one.id) is one and one.id in run.schedule_ids for one in run.schedules),
            f"{run.id} has a stranger's schedule",
        )


def _pairs(groups: Mapping[str, Mapping[Run, None]]) -> set[tuple[str, str]]:
    return {(name, run.id) for name, group in groups.items() for run in group}


def _check_holders(state: State, evicted_runs: list[Run]) -> None:
    holding = [run for run in (*state.runs.values(), *evicted_runs) if run.key_held_since is not None]
    holders = {run.fence_key: run.id for run in holding}
    require(len(holders) == len(holding), "two runs hold one fence key")
    # The ready queue knows an evicted holder only if it has had to.
    known = state.ready.holders.keys() | state.ready.next_for_key.keys()
    expect_same(
        "holders", state.ready.holders, {key: id for key, id in holders.items() if id in state.runs or key in known}
    )
    for run in state.runs.values():
        require(run.key_held_since is not None or run.state is not RUNNING, f"{run.id} is running without its key")


def _check_families(state: State, evicted_runs: list[Run]) -> None:
    children = {(run.parent.id, run.id) for run in state.runs.values() if run.parent}
    expect_same("children by parent", _pairs(state.children), children)
    for run in (*state.runs.values(), *evicted_runs):
        if run.parent is not None and run.parent.id not in state.ended_parents:
            require(not family.is_orphan(state, run), f"{run.id} has outlived its parent")
        if run.awaits_children:
            awaited = {child.id for child in state.children_of(run)}
            require(awaited if run.joins is None else run.joins.by_child, f"no child would wake {run.id}")
            require(run.joins is None or run.joins.by_child.keys() <= awaited, f"{run.id} awaits a child that is over")
        require(run.lease or not run.stream or not run.stream.open_tries, f"a try of {run.id} outlives its attempt")


def _check_tenants(state: State) -> None:
    for action, tenants in state.ready.tenants.items():
        running = Counter(tenants.tenant_of(run) for run, _ in state.leases if run.definition.action == action)
        expect_same(f"the running tenants of {action}", tenants.running, running)
        lines = {work: tenant for tenant, line in tenants.lines.items() for work in line.entries}
        expect_same(f"the lines of {action}", lines, {work: tenants.tenant_of(work) for work in tenants.entries})
        expect_same(f"the turns of {action}", set(tenants.turns.entries), tenants.lines.keys() - tenants.parked.keys())
        for tenant in tenants.parked:
            require(tenant in tenants.running or tenant in tenants.openings.entries, f"{tenant!r} is parked for ever")


def _check_ready_queue(state: State) -> None:
    ready = state.ready
    lines: dict[str, list[Work]] = {}
    for work in sorted(ready.places, key=lambda work: ready.places[work][:2]):
        place = ready.places[work]
        if isinstance(work, Run):
            require(work.state is READY and not work.is_paused, f"{work.id} is queued, and is not ready")
            expect_same(f"the place of {work.id}", place[:2], (work.not_before, work.accepted))
        if place.fence_key is not None:
            lines.setdefault(place.fence_key, []).append(work)
    expect_same("the backlog", ready.backlog, dict(Counter(place.action for place in ready.places.values())))
    expect_same("the fronts of lines", ready.next_for_key, {key: line[0] for key, line in lines.items()})
    behind = {key: set(line.entries) for key, line in ready.behind.items()}
    expect_same("the rest of the lines", behind, {key: set(line[1:]) for key, line in lines.items() if line[1:]})
    startable = {work for work, place in ready.places.items() if place.fence_key is None}
    startable |= {line[0] for key, line in lines.items() if key not in ready.holders}
    expect_same("what can start", {work for queue in ready.startable.values() for work in queue.entries}, startable)


def _check_timers(state: State) -> None:
    """Whatever will be due has a timer, or is queued, or waits for something that will wake it."""
    overlapping = {work for waiting in state.overlapping.values() for work in waiting}
    require(all(map(state.started_runs_of, state.overlapping)), "work waits for an overlap that is over")
    require(all(state.runs_of(cursor.id) for cursor in state.awaiting_room), "a cursor waits behind no run")
    is_any_spread = any(run.spread for run, _ in state.leases)
    require(is_any_spread or not state.kept_apart, "a run is kept apart from nothing")
    everything: set[Work] = {*state.runs.values(), *state.cursors.values()}
    due = {*state.ready.places, *overlapping, *state.kept_apart, *state.awaiting_room, *state.untriggered}
    require(everything >= {*state.timers.entries, *state.undated, *due}, "finished work is waiting")
    for work in everything:
        at = state.timers.key_of(work)
        is_due = work in due
        is_guarded = (work.schedules[0] if isinstance(work, Cursor) else work).definition.guarded
        require(not is_due or is_guarded == (work in state.untriggered), f"{work.id} waits for the wrong kind of taker")
        if isinstance(work, Cursor):
            is_timed = work.newest_active is not None and not is_due
            expected = work.due_at(work.next) if is_timed and work.next is not None else None
            expect_same(f"the timer of the cursor {work.id}", at, expected)
        elif work.state is not RUNNING and timers.needs_a_date(work):
            require(work in state.undated and at is None, f"{work.id} needs a date, and is not waiting for one")
        elif is_due:
            expect_same(f"the timer of the queued {work.id}", at, work.deadline)
        elif at is None or at != work.deadline:  # One that is too near its deadline to start waits for that.
            expect_same(f"the timer of {work.id}", at, timers.wake_time(work))


def _check_leases(state: State) -> None:
    table = state.leases
    running = [run for run in state.runs.values() if run.state is RUNNING]
    expect_same("leased runs", {run.id for run, _ in table}, {run.id for run in running})
    expect_same("running, by action", table.running, Counter(run.definition.action for run in running))
    require(
        all(run.lease is None for run in state.runs.values() if run.state is not RUNNING),
        "a lease outlives its attempt",
    )
    require(set(table.timeouts.entries) <= set(running), "a timeout outlives its attempt")
    for run, lease in table:
        check_at = table.checks.key_of(lease.worker)
        require(check_at is not None and check_at <= lease.until, f"the lease on {run.id} could lapse unseen")
        require(lease.token == run.token, f"the lease on {run.id} has another token")
    for named in state.named_leases.values():
        is_watched = named in (state.vacant if named.holder is None else state.named_lease_checks.entries)
        require(is_watched, f"nobody watches the lease {named.name}")


def _check_index(index: Index[Any]) -> None:
    listings = {id: listing for id, item in index.items.items() if (listing := index.listing_of(item))}
    for id in (listings.keys() | index.listings.keys()) - index.stale.keys():
        expect_same(f"the index entry of {id}", index.listings.get(id), listings.get(id))
    expect_same("buckets", index.buckets, Counter(listing.bucket for listing in index.listings.values()))
    require(
        len(index.entries) == sum(1 + len(one.terms) for one in index.listings.values()), "an index has stray entries"
    )
