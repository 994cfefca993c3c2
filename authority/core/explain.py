"""Says why a run ran when it did, or why it or its schedule has not."""

from authority.clock.gate import gate
from authority.clock.units import Utc, spoken, stamp
from authority.core import runs, views
from authority.core.batch import Batch
from authority.core.model import NOT_STARTED, Run, Schedule, Task
from authority.core.queues import Work
from authority.core.state import State
from worker_sdk import codes
from worker_sdk.enums import RunState, ScheduleState, Verdict
from worker_sdk.errors import NotFound
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types


def explain(batch: Batch, id: str) -> api.ExplainResponse:
    state, run = batch.state, batch.find_run(id)
    schedule = batch.find_schedule(run.definition.schedule_id if run else id)
    if schedule is not None and schedule.id == id:
        run = batch.find_run(schedule.run_id) if schedule.run_id else None
    if run is not None and run.pruned:
        return api.ExplainResponse(why=f"It ended {run.state}, and its record has been pruned.")
    answer = api.ExplainResponse(
        schedule=views.schedule_message(schedule, state.next_at(schedule)) if schedule and not schedule.pruned else None
    )
    if run is not None:
        answer.run.CopyFrom(views.run_message(run, batch.now))
        answer.verdict, answer.why = answer.run.verdict, _why_run(batch, run) + _what_was_skipped(run)
    elif schedule is None:
        raise NotFound(f"there is no run or schedule {id!r}")
    elif (task := state.tasks.get(schedule.definition.task_id)) and schedule.state.live and task.next:
        answer.verdict = codes.VERDICTS.number(gate(batch.now, task.due_at(task.next), None))
        answer.why = _why_schedule(batch, schedule, task, task.next)
    else:
        answer.why = f"The schedule is {schedule.state.lower()}."
    return answer


def _why_run(batch: Batch, run: Run) -> str:
    started = next((claim for claim in run.claims if claim.ending != NOT_STARTED), None)
    if started is None or started.attempt > 1:
        return _where(batch, run)
    late_us = Utc(started.clock.earliest_us) - run.not_before
    return f"It was due at {stamp(run.not_before)}, and claimed {spoken(late_us)} later. {_where(batch, run)}"


def _where(batch: Batch, run: Run) -> str:
    match run.state:
        case RunState.READY if runs.is_paused(batch.state, run):
            return "Its schedule is paused."
        case RunState.READY:
            return _why_waiting(batch, run, run.definition.action, run.due_at, run.deadline)
        case RunState.RUNNING if run.lease and run.lease.held_by_clock and batch.now.trusted is None:
            return f"Its next effect is held, because {batch.now.reason}."
        case RunState.RUNNING:
            return f"{run.claims[-1].worker} is running it."
        case RunState.WAITING:
            until = f", until {stamp(run.wake_at)} at most" if run.wake_at else ""
            return f"It waits for {', '.join(slot.replace('step:', 'sleep:', 1) for slot in run.waits)}{until}."
        case RunState.IN_DOUBT if run.hold is not None:
            return f"It is held, because {run.hold.detail}. {_ways_out(run.hold)}"
        case RunState.IN_DOUBT:
            names = ", ".join(repr(step.name) for step in batch.state.doubts(run))
            return f"Nobody knows whether {names} was performed. Ask the provider, then resolve it."
    return f"It ended {run.state}{f': {run.error}' if run.error else ''}."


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


def _why_schedule(batch: Batch, schedule: Schedule, task: Task, boundary: Utc) -> str:
    owed = task.timetable.span(task.cursor, batch.now.mark)
    overdue = ""
    if owed is not None:
        overdue = (
            f"It is overdue by {spoken(batch.now.mark - owed.first)}: {owed.size:,} owed since "
            f"{stamp(owed.first)}, to be settled by missed={schedule.definition.policy.missed}. "
        )
    if schedule.state is ScheduleState.PAUSED:
        return f"{overdue}It is paused."
    return overdue + _why_waiting(batch, task, schedule.definition.action, task.due_at(boundary), None)


def _why_waiting(batch: Batch, work: Work, action: str, due_at: Utc, deadline: Utc | None) -> str:
    match gate(batch.now, due_at, deadline):
        case Verdict.CLOCK_UNCERTAIN:
            return f"It is held, because {batch.now.reason}."
        case Verdict.NOT_READY:
            return f"It is next due at {stamp(due_at)}, in {spoken(due_at - batch.now.mark)}."
        case Verdict.EXPIRED:
            return "It is too late for it to start."
    return _why_not_taken(batch.state, work, action)


def _why_not_taken(state: State, work: Work, action: str) -> str:
    if state.head.held:
        return f"It is due, but dispatch is held: {state.head.held}. Run `clockfence resume`."
    if work in state.queues.places and (ahead := state.queues.ahead_of(work)):
        return f"It is due, and waits for its fence key behind {ahead.id}."
    sessions = state.staff.get(action)
    if not sessions:
        return f"It is due, but no connected worker handles {action!r}."
    if all(len(state.load.get(session.worker, ())) >= session.slots for session in sessions):
        return f"It is due, but every worker for {action!r} is full."
    if any(session.handlers[action].concurrency or session.handlers[action].rate for session in sessions):
        return f"It is due, and waits for the concurrency or rate limit on {action!r}."
    return "It is due, and about to be dispatched."
