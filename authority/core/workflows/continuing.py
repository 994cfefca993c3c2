"""Continues a run as new: it starts over with another payload and no steps, and keeps its id, mailbox and stream."""

from authority.core.model import limits
from authority.core.model.definition import Definition
from authority.core.model.run import Run
from authority.core.model.step import slot_of
from authority.core.model.values import LargeValue
from authority.core.runs import attempts
from authority.core.storage.transaction import Transaction
from authority.core.workflows import family, messages, throttles
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


def may_continue(run: Run) -> bool:
    """Forgetting the steps would forget a doubt too."""
    return not (run.revoked or run.definition.guarded or run.doubts() or run.has_effect_in_flight())


def continue_as_new(
    tx: Transaction, run: Run, report: work.Finish, payload_digest: bytes, large_payload: LargeValue | None
) -> None:
    limits.check_count(len(report.waits), limits.OPEN_STEPS_PER_RUN, "messages to give back")
    untold = [tx.find_step(run, slot_of(types.STEP_KIND_MESSAGE, wait.name)) for wait in report.waits]
    tx.store_value(large_payload)

    throttles.give_up_turns(tx, run.open_steps.values())
    tx.delete_steps(run)
    for wait in {wait.message_number: wait for wait in untold if wait is not None and wait.message_number}.values():
        messages.give_back(tx, run, wait)
    _start_over(tx, run, report.result_json, payload_digest)
    family.note_parent_ended(tx.state, run)
    attempts.hand_back(tx, run, "continued as new")
    tx.count("run_continued")


def _start_over(tx: Transaction, run: Run, payload_json: str, payload_digest: bytes) -> None:
    old = run.definition
    message = old.message()
    message.payload_json = payload_json
    run.definition = Definition.of(message, payload_digest, old.schedule_id, old.version)
    run.continuations += 1
    # A new salt gives the same names new idempotency keys, and new children.
    run.key_salt = max(run.key_salt, int(tx.now.mark)) + tx.state.next_accepted()
    # Without its earlier claims, no worker takes the steps that it has cached for this run's.
    run.claims = run.claims[-1:]
    run.attempts_forgiven = run.attempt - 1
    run.is_suspect = False
    run.step_count = 0
    run.step_bytes = sum(part.size_bytes for part in (run.mailbox, run.stream) if part is not None)
    if run.stream is not None:
        run.stream.failed_tries.clear()  # A later step of the same name is another step.
    run.skipped = ()
    run.error = run.traceback = ""
