"""Makes a child, in the commit that records its parent's effect."""

from authority.core.model import limits
from authority.core.model.ids import minted_id
from authority.core.model.run import Run
from authority.core.model.workflow import Parent
from authority.core.schedules import create, one_time
from authority.core.schedules.validate import Creation, validate
from authority.core.storage import recovery
from authority.core.storage.transaction import Transaction
from authority.core.workflows import family
from worker_sdk.errors import Conflict, InvalidRequest
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import worker_pb2 as work


def check(child: work.Child) -> Creation:
    """The id of the result is a stand-in if the child has none, since that depends on the parent's record."""
    if child.definition.WhichOneof("when") != "delay_us" or child.definition.task_id:
        raise InvalidRequest("a child runs once, under a task id of its own")
    id = child.id if child.HasField("id") else None
    return validate(api.CreateSchedule(call_id="spawn", id=id, definition=child.definition))


def spawn(tx: Transaction, parent: Run, wanted: Creation, idempotency_key: str, is_detached: bool) -> Run:
    definition = wanted.definition
    if wanted.has_minted_id:
        id = minted_id(idempotency_key)
        definition = definition._replace(schedule_id=id, task_id=id)
    id = definition.schedule_id
    _check_place(tx, parent, definition.key, is_detached)
    tx.prefetch_creation(definition, is_idempotent=False)
    is_taken = tx.find_schedule(id) or tx.find_run(id) or tx.find_task_runs(id) or id in tx.state.cursors
    if is_taken or recovery.set_aside_keys(tx.state, id, id):
        raise Conflict(f"the id {id!r} is taken, and a child must be a new run")
    create.check_room(tx, definition)
    plan = one_time.NewRun(id, one_time.due(tx, wanted), is_id_unique=False)
    tx.store_value(wanted.large_payload)

    create.install(tx, None, definition, plan, idempotency_key)
    child = tx.state.runs[id]
    child.parent = Parent(parent.id, parent.key_salt, is_detached)
    child.depth = 1 if is_detached else parent.depth + 1
    tx.save_run(child)
    if not parent.has_annex:
        parent.has_annex = True
        tx.save_run(parent)
    return child


def _check_place(tx: Transaction, parent: Run, key: str, is_detached: bool) -> None:
    limits.check_count(len(tx.state.children.get(parent.id, ())) + 1, limits.CHILDREN, "unfinished children of one run")
    if is_detached:
        return
    limits.check_count(parent.depth + 1, limits.DEPTH, "levels of children")
    if parent.definition.guarded:
        raise InvalidRequest("a guard cannot wait for a child, which would be cancelled as the block ends. Detach it")
    family.check_key(tx.state, parent, key)
