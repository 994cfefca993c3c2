"""The messages that a run has been sent, and that no wait has taken yet."""

from bisect import insort

from authority.core.model.run import Run
from authority.core.storage.transaction import Transaction
from worker_sdk.wire import types_pb2 as types


def put(tx: Transaction, run: Run, topic: str, number: int, value_json: str) -> None:
    """A message that is given back takes its old place."""
    assert run.mailbox is not None
    insort(run.mailbox.waiting.setdefault(topic, []), number)
    tx.annex.put_message(run, number, value_json)
    tx.save_run(run)


def peek(tx: Transaction, run: Run, topic: str) -> str | None:
    """The value of the topic's first message."""
    numbers = None if run.mailbox is None else run.mailbox.waiting.get(topic)
    return tx.annex.message(run, numbers[0]) if numbers else None


def take(tx: Transaction, run: Run, wait: types.Step, value_json: str) -> None:
    """Move the message that `peek` found into the wait's record, which is not saved yet."""
    assert run.mailbox is not None
    numbers = run.mailbox.waiting[wait.topic]
    hand_over(wait, numbers.pop(0), value_json)
    if not numbers:
        del run.mailbox.waiting[wait.topic]
    tx.annex.delete_message(run, wait.message_number, value_json)
    tx.save_run(run)


def hand_over(wait: types.Step, number: int, value_json: str) -> None:
    wait.state = types.STEP_STATE_DONE
    wait.message_number = number
    wait.result_json = value_json
