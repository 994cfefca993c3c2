"""Brings each message to one wait of its run: the one that is open for its topic, or else a later one."""

from authority.core.model import limits
from authority.core.model.run import Run
from authority.core.model.values import LargeValue
from authority.core.model.workflow import Mailbox
from authority.core.runs import steps, waits
from authority.core.storage.transaction import Transaction
from authority.core.workflows import mailbox
from worker_sdk.errors import Conflict
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types


def look_ahead(tx: Transaction, message: api.SendMessage) -> None:
    tx.annex.has_message_id(tx.run(message.run_id), message.id)


def send(tx: Transaction, message: api.SendMessage, large_value: LargeValue | None) -> None:
    run = tx.run(message.run_id)
    if tx.annex.has_message_id(run, message.id):
        tx.count("duplicate_request")
        return
    if run.state.finished:
        raise Conflict(f"the run {run.id!r} is {run.state}, and takes no more messages")
    if run.definition.guarded:
        raise Conflict(f"the run {run.id!r} is a guard's, which cannot wait for a message")
    box = run.mailbox or Mailbox()
    limits.check_count(box.count + 1, limits.MAILBOX_MESSAGES, "messages that one run has not received")
    limits.check_count(len(box.waiting.keys() | {message.topic}), limits.MAILBOX_TOPICS, "topics with such messages")
    steps.check_room(tx, "the message", 0 if large_value is None else large_value.size_bytes)
    tx.store_value(large_value)

    run.mailbox = box
    run.has_annex = True
    box.sent += 1
    tx.annex.put_message_id(run, box.sent, message.id)
    _deliver(tx, run, message.topic, box.sent, message.value_json)


def give_back(tx: Transaction, run: Run, wait: types.Step) -> None:
    """The handler will never be told of the message that this wait has taken. The wait is not saved yet."""
    number = wait.message_number
    value_json = wait.result_json
    wait.state = types.STEP_STATE_NOT_PERFORMED
    wait.message_number = 0
    wait.result_json = ""
    _deliver(tx, run, wait.topic, number, value_json)


def _deliver(tx: Transaction, run: Run, topic: str, number: int, value_json: str) -> None:
    assert run.mailbox is not None
    is_next = all(number < other for other in run.mailbox.waiting.get(topic, ())[:1])
    takers = [step for step in run.open_steps.values() if step.topic == topic and waits.is_in_time(tx, run, step)]
    if not (takers and is_next):
        mailbox.put(tx, run, topic, number, value_json)
        return
    wait = min(takers, key=lambda step: step.position)
    mailbox.hand_over(wait, number, value_json)
    waits.end_and_wake(tx, run, wait)
