"""What becomes of the stream items that a step's or an effect's function has emitted, when that try ends."""

from authority.core.model import limits
from authority.core.model.run import Run
from authority.core.storage.transaction import Transaction


def confirm(tx: Transaction, run: Run, call: str) -> None:
    """The call's result has been recorded, so its items stand."""
    if run.stream is not None and run.stream.open_tries.pop(call, None) is not None:
        tx.save_run(run)


def supersede(tx: Transaction, run: Run, call: str) -> None:
    """The caller saves the run."""
    if run.stream is not None and (try_offset := run.stream.open_tries.pop(call, None)) is not None:
        tx.annex.put_superseded(run, try_offset)
        failed = run.stream.failed_tries
        failed[call] = try_offset
        if len(failed) > limits.EMITTING_CALLS:
            del failed[next(iter(failed))]


def restore(tx: Transaction, run: Run, effect: str) -> None:
    """An effect that was in doubt has turned out to be performed. No new try will emit its items again."""
    if run.stream is not None and (try_offset := run.stream.failed_tries.pop(effect, None)) is not None:
        tx.annex.delete_superseded(run, try_offset)
        tx.save_run(run)
