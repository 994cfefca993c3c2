"""Says why a run ran when it did, or why it or its schedule has not."""

import contextlib
import re
from itertools import islice

from authority.clock.gate import gate
from authority.clock.units import Utc, spoken, stamp
from authority.core.dispatch.ready_queue import Work
from authority.core.model.cursor import Cursor
from authority.core.model.run import Run
from authority.core.model.schedule import Schedule
from authority.core.query import views
from authority.core.state import State
from authority.core.storage.transaction import Transaction
from authority.core.workflows import family
from authority.timetable import zones
from authority.timetable.boundaries import Span, each
from authority.timetable.skip_dates import Without
from worker_sdk import codes
from worker_sdk.enums import RunState, ScheduleState, Verdict
from worker_sdk.errors import InvalidRequest, NotFound
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types

_UPCOMING = 5
_BOUNDARY_ID = re.compile(r"(.+):(\d{4}-[\d-]+T[\d:.]+Z)")


def explain(tx: Transaction, id: str) -> api.ExplainResponse:
    state = tx.state
    run, schedule = _subject(tx, id)
    if run is not None and run.pruned:
        return api.ExplainResponse(why=f"It ended {run.state}, and its record has been pruned.")
    answer = api.ExplainResponse()
    if schedule is not None and not schedule.pruned:
        answer.schedule.CopyFrom(views.schedule_message(schedule, state.next_at(schedule)))
    if run is not None:
        answer.run.CopyFrom(views.run_message(run, tx.now))
        answer.verdict = answer.run.verdict
        answer.why = _why_run(tx, run) + _what_was_skipped(run) + _what_it_leaves(run)
        if schedule is not None and schedule.id == id and schedule.run_id not in ("", run.id):
            answer.why += f" Its schedule has been replaced since, and now has the run {schedule.run_id}."
    elif schedule is None:
        answer.why = _why_no_run(tx, id)
    elif schedule.state.live and (boundary := state.next_at(schedule)) is not None:
        cursor = state.cursors[schedule.definition.task_id]
        answer.verdict = codes.VERDICTS.number(gate(tx.now, cursor.due_at(boundary), None))
        answer.why = _why_schedule(tx, schedule, cursor, boundary) + _what_dates_skip(tx, cursor)
        upcoming = each(cursor.timetable, max(cursor.position, tx.now.mark))
        answer.upcoming_us.extend(map(int, islice(upcoming, _UPCOMING)))
    else:
        answer.why = f"The schedule is {schedule.state.lower()}."
    return answer


def _subject(tx: Transaction, id: str) -> tuple[Run | None, Schedule | None]:
    """An id means the run that has it; but if that is over and a recurring schedule has the id now, that schedule."""
    run = tx.find_run(id)
    schedule = tx.find_schedule(id)
    has_moved_on = schedule is not None and (schedule.definition.recurs or (run is not None and run.pruned))
    if run is None or (run.state.finished and has_moved_on):
        return (tx.find_run(schedule.run_id) if schedule and schedule.run_id else None), schedule
    return run, tx.find_schedule(run.definition.schedule_id)


def _why_run(tx: Transaction, run: Run) -> str:
    started = next((claim for claim in run.claims if not claim.declined), None)
    if started is None or started.attempt > 1:
        return _where(tx, run)
    late_us = started.grant.at - run.not_before
    return f"It was due at {stamp(run.not_before)}, and claimed {spoken(late_us)} later. {_where(tx, run)}"


def _where(tx: Transaction, run: Run) -> str:
    match run.state:
        case RunState.READY if run.is_paused:
            return "Its schedule is paused."
        case RunState.READY if run.definition.guarded:
            return "It waits for its guard's next trigger, which will replay what is finished and go on."
        case RunState.FAILED if run.definition.guarded and not run.cancelled and not _is_too_late(tx, run):
            return f"It ended FAILED: {run.error}. Another trigger for the same run may take it over."
        case RunState.READY:
            return _why_waiting(tx, run, run.definition.action, run.due_at, run.deadline)
        case RunState.RUNNING if run.lease and run.lease.awaits_clock and tx.now.trusted is None:
            return f"Its next effect is held, because {tx.now.reason}."
        case RunState.RUNNING:
            return f"{run.claims[-1].grant.worker} is running it.{_doubt_below(tx.state, run)}"
        case RunState.WAITING:
            until = f", until {stamp(run.wake_at)} at most" if run.wake_at is not None else ""
            return f"It waits for {', '.join(_awaited(tx.state, run))}{until}.{_doubt_below(tx.state, run)}"
        case RunState.IN_DOUBT if run.hold is not None:
            return f"It is held, because {run.hold.detail}. {_ways_out(run.hold)}"
        case RunState.IN_DOUBT:
            names = ", ".join(repr(step.name) for step in run.doubts())
            cancelled = " It has been cancelled, and will go no further either way." if run.cancelled else ""
            return f"Nobody knows whether {names} was performed. Ask the provider, then resolve it.{cancelled}"
    return f"It ended {run.state}{f': {run.error}' if run.error else ''}."


def _awaited(state: State, run: Run) -> list[str]:
    waits = [f"{codes.STEP_KINDS.member(step.kind)}:{step.name}" for step in map(run.open_steps.__getitem__, run.waits)]
    if not run.awaits_children:
        return waits
    ids = [child.id for child in state.children_of(run)] if run.joins is None else list(run.joins.by_child)
    return [*waits, f"its child {ids[0]}" if len(ids) == 1 else f"{len(ids):,} children, such as {ids[0]}"]


def _doubt_below(state: State, run: Run) -> str:
    if run.id not in state.children:
        return ""
    doubtful = [other for other in state.doubtful if run in family.ancestors(state, other)]
    if not doubtful:
        return ""
    first = doubtful[0]
    more = f", and so are {len(doubtful) - 1:,} more" if len(doubtful) > 1 else ""
    kin = "child" if state.parent_of(first) is run else "descendant"
    return f" Its {kin} {first.id} is in doubt{more}, and gives no result until that is resolved."


def _what_it_leaves(run: Run) -> str:
    told = ""
    if run.state.finished and run.mailbox is not None and run.mailbox.count:
        told += f" Messages that it never received: {run.mailbox.count:,}."
    if run.failure_run_id:
        told += f" Its on_failure action was enqueued as the run {run.failure_run_id}."
    return told


def _ways_out(hold: types.Hold) -> str:
    name = repr(hold.name)
    if hold.cause == types.Hold.CAUSE_RESULT_LOST:
        return (
            f"Resolve {name} as performed, and give its result. Or deploy a handler that can go on, and retry the run."
        )
    if hold.cause != types.Hold.CAUSE_EFFECTS_SKIPPED:
        return (
            f"Mend the handler, and retry the run. Or retry from the step {name}, which makes that call anew: "
            "effects that followed from its first answer stay performed."
        )
    return (
        f"If {name} is an old effect renamed, deploy it with was= and retry the run. "
        f"Otherwise resolve {name}: as not performed to let it be performed now, or as performed to pass over it."
    )


def _what_was_skipped(run: Run) -> str:
    if not run.skipped or run.hold is not None:
        return ""
    return f" On replay its handler skipped effects that it had performed: {', '.join(map(repr, run.skipped))}."


def _why_schedule(tx: Transaction, schedule: Schedule, cursor: Cursor, boundary: Utc) -> str:
    owed = cursor.timetable.span(cursor.position, tx.now.mark)
    if schedule.definition.guarded:
        return _why_expected(schedule, boundary, owed)
    overdue = ""
    if owed is not None:
        overdue = (
            f"It is overdue by {spoken(tx.now.mark - owed.first)}: {owed.size:,} owed since "
            f"{stamp(owed.first)}, to be settled by missed={schedule.definition.policy.missed}. "
        )
    if schedule.state is ScheduleState.PAUSED:
        return f"{overdue}It is paused."
    return overdue + _why_waiting(tx, cursor, schedule.definition.action, cursor.due_at(boundary), None)


def _what_dates_skip(tx: Transaction, cursor: Cursor) -> str:
    """Names the latest skip date that has applied, and the last that will before the next boundary."""
    if not isinstance(boundaries := cursor.timetable, Without):
        return ""
    now = tx.now.mark
    told = ""
    if past := boundaries.latest_left_out(cursor.anchor - 1, now):
        told += f" It did not run at {stamp(past[1].last)}, because {past[0].date} is one of its skip_dates."
    following = boundaries.next(now)
    if following is not None and (coming := boundaries.latest_left_out(now, following)):
        told += f" It will not run on {coming[0].date}, which is one of its skip_dates."
    return told


def _why_no_run(tx: Transaction, id: str) -> str:
    """The id may be the one that a boundary would have had, but for a skip date."""
    if match := _BOUNDARY_ID.fullmatch(id):
        cursor = tx.find_cursor(match[1])
        if cursor is not None and isinstance(boundaries := cursor.timetable, Without):
            with contextlib.suppress(InvalidRequest):
                at = zones.parse_instant(match[2], "", "the boundary")
                if left_out := boundaries.latest_left_out(at - 1, at):
                    return f"There is no such run, because {left_out[0].date} is one of its schedule's skip_dates."
    raise NotFound(f"there is no run or schedule {id!r}")


def _why_expected(schedule: Schedule, boundary: Utc, missed: Span | None) -> str:
    if schedule.state is ScheduleState.PAUSED:
        return "It is paused, so its guard lets nobody in."
    if missed is None:
        return f"It is a guard's schedule. The next trigger is expected at {stamp(boundary)}."
    return (
        f"It is a guard's schedule, and no trigger has come since before {stamp(missed.first)}. "
        f"Boundaries missed: {missed.size:,}. Check its scheduler, or cancel the schedule if the job is retired."
    )


def _is_too_late(tx: Transaction, run: Run) -> bool:
    return gate(tx.now, Utc(0), run.deadline) is Verdict.EXPIRED


def _why_waiting(tx: Transaction, work: Work, action: str, due_at: Utc, deadline: Utc | None) -> str:
    match gate(tx.now, due_at, deadline):
        case Verdict.CLOCK_UNCERTAIN:
            return f"It is held, because {tx.now.reason}."
        case Verdict.NOT_READY:
            return f"It is next due at {stamp(due_at)}, in {spoken(due_at - tx.now.mark)}."
        case Verdict.EXPIRED:
            return "It is too late for it to start."
    return _why_not_taken(tx.state, work, action)


def _why_not_taken(state: State, work: Work, action: str) -> str:
    if state.head.held:
        return f"It is due, but dispatch is held: {state.head.held}. Run `clockfence resume`."
    if work in state.ready.places and (blocker_id := state.ready.blocker_id(work)):
        return f"It is due, and waits for its fence key behind {blocker_id}."
    if any(work in waiting for waiting in state.overlapping.values()):
        return "It is due, and waits for a run from before its schedule was replaced, which it must not overlap."
    if work in state.awaiting_room and not state.has_room_for_a_run:
        return f"It is due, and waits for its earlier runs to end, because {state.work_refusal}."
    if work in state.kept_apart:
        return "It is due, and waits to be tried apart from other runs that lost their leases together with it."
    sessions = state.sessions_by_action.get(action)
    if not sessions:
        return f"It is due, but no connected worker handles {action!r}."
    if (tenants := state.ready.tenants.get(action)) and (tenant := tenants.entries.get(work)) in tenants.parked:
        whose = f"{tenants.label} {tenant!r}" if tenant else f"runs without the label {tenants.label!r}"
        return f"It is due, and waits for the limit on {action!r} for {whose}."
    if all(len(state.leases.held_by(session.worker)) >= session.slots for session in sessions):
        hung = sum(session.hung_threads for session in sessions)
        return f"It is due, but every worker for {action!r} is full." + (f" Hung threads: {hung:,}." if hung else "")
    if any(session.handlers[action].concurrency or session.handlers[action].rate for session in sessions):
        return f"It is due, and waits for the concurrency or rate limit on {action!r}."
    return "It is due, and about to be dispatched."
