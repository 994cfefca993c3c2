"""How much unfinished work a namespace has, for its limits and its status."""

from collections import Counter

from authority.core.model import values
from authority.core.model.run import FINISHED_STATES, IN_DOUBT, Run
from authority.core.model.schedule import LIVE_STATES, Schedule
from worker_sdk.enums import RunState

# A census is a Counter. It has these names, each unfinished state of a run or a schedule, and `doubts_of(action)`.
BYTES = "bytes"  # Of definitions and payloads.
STEP_BYTES = "step bytes"

# Only the census of evicted work has these names. While one is zero, a lookup can leave out that kind of key.
TASKS = "tasks"
ALIASES = "aliases"
HOLDERS = "holders"

_DOUBTS = "doubts:"
_UNFINISHED = tuple(state for state in RunState if not state.finished)

Share = tuple[str, int, int]
"""What one record adds to a census: its state, its size, and the size of its steps."""


def share_of_run(run: Run) -> Share | None:
    if run.state in FINISHED_STATES:
        return None
    definition = run.definition
    if definition.payload_reference and not definition.recurs:
        return run.state, definition.size_bytes + values.referenced_bytes(definition.payload_reference), run.step_bytes
    return run.state, definition.size_bytes, run.step_bytes


def share_of_schedule(schedule: Schedule) -> Share | None:
    if schedule.state not in LIVE_STATES:
        return None
    if schedule.run_id == schedule.id:
        return schedule.state, 0, 0  # Its run's share covers it.
    definition = schedule.definition
    return schedule.state, definition.size_bytes + values.referenced_bytes(definition.payload_reference), 0


def recount(census: Counter[str], record: Run | Schedule, share: Share | None) -> None:
    """Replace what the census has for this record."""
    before = record.counted
    record.counted = share
    size_change = step_change = 0
    if before is not None:
        census[before[0]] -= 1
        size_change = -before[1]
        step_change = -before[2]
    if share is not None:
        census[share[0]] += 1
        size_change += share[1]
        step_change += share[2]
    if size_change:
        census[BYTES] += size_change
    if step_change:
        census[STEP_BYTES] += step_change


def of_records(runs: list[Run], schedules: list[Schedule]) -> Counter[str]:
    census: Counter[str] = Counter()
    for state, size_bytes, step_bytes in filter(None, (*map(share_of_run, runs), *map(share_of_schedule, schedules))):
        census[state] += 1
        census[BYTES] += size_bytes
        census[STEP_BYTES] += step_bytes
    return census


def of_doubts(runs: list[Run]) -> Counter[str]:
    return Counter(_DOUBTS + run.definition.action for run in runs if run.state is IN_DOUBT)


def doubts_by_action(census: Counter[str]) -> Counter[str]:
    return Counter({name.removeprefix(_DOUBTS): count for name, count in census.items() if name.startswith(_DOUBTS)})


def run_count(census: Counter[str]) -> int:
    return sum([census.get(state, 0) for state in _UNFINISHED])


def schedule_count(census: Counter[str]) -> int:
    return sum([census.get(state, 0) for state in LIVE_STATES])
