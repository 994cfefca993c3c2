"""Turns a task's due boundaries into runs, by its overlap and missed policies.

This happens only when a worker can take the run. So nothing piles up, and it makes no difference
whether boundaries were missed through downtime, an uncertain clock, a pause or a lack of workers.
"""

from authority.clock.units import Utc
from authority.core import runs, tasks
from authority.core.batch import Batch
from authority.core.definition import Definition
from authority.core.model import Run, Task, recurring_run_id
from authority.core.queues import Place
from authority.timetable.boundaries import Span
from worker_sdk.enums import Missed, RunState


def wake(batch: Batch, task: Task) -> None:
    """Its next boundary is due. Overlap applies first."""
    speaker, boundary = task.speaker, task.next
    assert speaker is not None
    assert boundary is not None
    definition = speaker.definition
    if task.drops and boundary > task.drops[0].after:
        drop, task.drops = task.drops[0], task.drops[1:]
        write_off(batch, task, definition, drop.until, RunState.SKIPPED, drop.why)
        tasks.save(batch, task)
    else:
        key, priority = definition.shared_fence_key, definition.policy.priority
        place = Place(definition.action, key, priority, task.due_at(boundary), speaker.accepted)
        batch.state.queues.join(task, place)


def keep_place(batch: Batch, task: Task, earliest: Utc) -> None:
    """Its cursor has moved and given no run. If it is still due, later work on its key must not slip ahead."""
    while batch.fullness < 1 and task not in batch.state.queues.places:
        if task.next is None or task.due_at(task.next) > earliest:
            return
        batch.state.timers.discard(task)
        wake(batch, task)


def take(batch: Batch, task: Task, earliest: Utc) -> Run | None:
    """Move the cursor. Returns the run that this gives, for the caller to save; or None if all had expired."""
    speaker, first = task.speaker, task.next
    assert speaker is not None
    assert first is not None
    definition, policy = speaker.definition, speaker.definition.policy
    until = min(earliest, task.drops[0].after) if task.drops else earliest
    span = Span(first, first, 1)
    if policy.missed is not Missed.CATCH_UP:
        span = _due(task, until, earliest) or span
    elif policy.window_us is not None:
        stale_until = min(until, earliest - policy.window_us - policy.jitter_us)
        if write_off(batch, task, definition, stale_until, RunState.EXPIRED, "it expired before it could start"):
            tasks.save(batch, task)
            return None
    if policy.missed is Missed.SKIP:
        write_off(batch, task, definition, span.last - 1, RunState.SKIPPED, "it was missed, and missed is skip")
        span = Span(span.last, span.last, 1)
    task.cursor = span.last
    run = run_for(batch, task.id, definition, span)
    tasks.save(batch, task)
    return run


def _due(task: Task, until: Utc, earliest: Utc) -> Span | None:
    span = task.timetable.span(task.cursor, until)
    while span is not None and task.due_at(span.last) > earliest:  # Its jitter has yet to pass.
        span = task.timetable.span(task.cursor, span.last - 1)
    return span


def write_off(batch: Batch, task: Task, definition: Definition, until: Utc, state: RunState, why: str) -> bool:
    """Move the cursor past the boundaries up to `until`, and record them all as one."""
    span = task.timetable.span(task.cursor, until)
    if span is not None:
        task.cursor = span.last
        runs.conclude(batch, run_for(batch, task.id, definition, span), state, why)
    return span is not None


def run_for(batch: Batch, task_id: str, definition: Definition, span: Span) -> Run:
    run = runs.new(batch, recurring_run_id(task_id, span.first, span.last), definition, span.last)
    if span.size > 1:
        run.span = span
        run.fall_due(span.last, seed=recurring_run_id(task_id, span.last, span.last))
    return run
