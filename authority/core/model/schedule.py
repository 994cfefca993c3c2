"""A schedule: a user's standing request for one run, or for one at each boundary."""

from dataclasses import dataclass

from authority.core.model.definition import Definition
from authority.core.model.record import Record
from worker_sdk.enums import ScheduleState

LIVE_STATES = frozenset(state for state in ScheduleState if state.live)
_FORMER_TASKS_KEPT = 4


@dataclass(slots=True, eq=False)
class Schedule(Record):
    id: str
    definition: Definition
    accepted: int = 0  # Its place in the namespace's order of acceptance.
    calls: tuple[str, ...] = ()
    state: ScheduleState = ScheduleState.ACTIVE
    run_id: str = ""  # Empty if it recurs.
    former_task_ids: tuple[str, ...] = ()  # Tasks that it has left, and in which one of its runs may be unfinished.

    def add_former_task(self, task_id: str) -> None:
        earlier = [id for id in self.former_task_ids if id != task_id]
        self.former_task_ids = (*earlier, task_id)[-_FORMER_TASKS_KEPT:]
