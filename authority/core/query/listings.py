"""The parts of a listing that come from the leader's memory. `api/listing.py` merges them with the store's."""

from typing import NamedTuple

from authority.core.query import views
from authority.core.query.filters import Filter, Part, memory_part
from authority.core.query.indexes import Position
from authority.core.storage.transaction import Transaction
from worker_sdk.wire import types_pb2 as types


def schedules(tx: Transaction, wanted: Filter, after: Position) -> list[Part[types.Schedule]]:
    state = tx.state
    parts = []
    for index in (state.recurring_index, state.one_time_index):
        tx.catch_up(index)
        items, resume_after = memory_part(index, wanted, after)
        parts.append(
            Part([(at, views.schedule_message(item, state.next_at(item))) for at, item in items], resume_after)
        )
    return parts


def runs(tx: Transaction, wanted: Filter, after: Position) -> list[Part[types.Run]]:
    namesake = tx.find_run(wanted.schedule_id) if wanted.schedule_id else None
    index = tx.state.run_index
    tx.catch_up(index)
    items, resume_after = memory_part(index, wanted, after)
    parts = [Part([(at, views.run_message(run, tx.now)) for at, run in items], resume_after)]
    # The run that has the id which is asked for is in no index under that id.
    if namesake is not None and not namesake.filed and wanted.matches(namesake):
        position = (int(namesake.scheduled_at), namesake.id)
        if position > after and wanted.covers(position[0]):
            parts.append(Part([(position, views.run_message(namesake, tx.now))], None))
    return parts


class OpenSteps(NamedTuple):
    by_slot: dict[str, types.Step]
    are_changes_logged: bool  # True if the store has every change to the run's steps from the caller's token on.


def open_steps(tx: Transaction, run_id: str, known_token: int) -> OpenSteps:
    run = tx.run(run_id)
    copies = {slot: types.Step.FromString(run.open_steps[slot].SerializeToString()) for slot in sorted(run.open_steps)}
    return OpenSteps(copies, any(claim.grant.token == known_token for claim in run.claims[1:]))
