"""Converts a namespace from format 1 to format 2.

The open and the finished records of format 1 are valid in format 2. Only the schedules that it kept out of memory
must move, and their index must go. Each moves in one commit, which also deletes its old record, so a migration that
is cut off goes on from what is left. `Head.migrating` stays set until nothing is.
"""

import contextlib

from authority.core.storage import codec
from authority.core.storage.buffer import UNREADABLE, Unreadable
from authority.core.storage.transaction import Transaction
from authority.store.wire import records_pb2 as stored

OLD_RECORDS = b"later/"
OLD_INDEX = b"soon/"


def raise_format(head: stored.Head) -> None:
    """Call this before writing a head. From that commit on, an older authority refuses the namespace."""
    if head.format == 1:
        head.DiscardUnknownFields()
        head.migrating = True
    head.format = codec.FORMAT


def convert(tx: Transaction, key: bytes, data: bytes) -> None:
    """Save an old record's contents as any decision would. The flush then evicts them in the new form."""
    try:
        record = stored.Stowed.FromString(data)
        schedule = codec.decode_schedule(record.schedule)
        run = codec.decode_run(record.run) if record.run else None
        cursor = None if record.run else codec.decode_cursor(record.cursor)
        codec.expect(key == OLD_RECORDS + schedule.id.encode(), "it does not match its key")
        if run is not None:
            codec.check_unfinished(run)
        codec.link(schedule, run, cursor)
    except UNREADABLE as error:
        # The bytes move to where a lookup finds them, so that they are reported and nothing takes their id.
        task_id = key.removeprefix(OLD_RECORDS).decode(errors="replace")
        tx.cache.keep_unreadable(task_id, data, str(error))
        tx.log("record_set_aside", key=key.decode(errors="replace"), why=str(error))
    else:
        # Format 1 stored a task's other runs apart, and an earlier batch may have evicted those.
        tx.cache.load(schedule.definition.task_id)
        if run is not None:
            tx.save_run(run)
        if cursor is not None:
            cursor.timing = schedule.definition.without_payload().encoded
            cursor.find_next()
            tx.save_cursor(cursor)
        tx.save_schedule(schedule)
    tx.buffer.write(key, None)


def link_former_task(tx: Transaction, run_id: str) -> None:
    """Format 1 did not note the task in which a replace left a run, and a cancel must be able to find it."""
    with contextlib.suppress(Unreadable):
        run = tx.run(run_id)
        for schedule in tx.find_schedules_that_left(run):
            schedule.add_former_task(run.definition.task_id)
            tx.save_schedule(schedule)
