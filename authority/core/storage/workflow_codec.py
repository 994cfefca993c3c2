"""The fields that a run has only in a workflow, to and from its stored record."""

from authority.core.model.run import Run
from authority.core.model.workflow import Mailbox, Parent, Stream
from authority.store.wire import records_pb2 as stored


def describe(run: Run, record: stored.Run) -> None:
    record.depth = run.depth
    record.has_annex = run.has_annex
    record.awaits_children = run.awaits_children
    record.must_rejoin = run.must_rejoin
    if (parent := run.parent) is not None:
        record.parent.key_salt = parent.key_salt
        record.parent.detached = parent.detached
        record.parent.abandoned = parent.abandoned
        record.parent.stands_alone = parent.stands_alone
    if (mailbox := run.mailbox) is not None:
        record.mailbox.sent = mailbox.sent
        record.mailbox.size_bytes = mailbox.size_bytes
        for topic, numbers in mailbox.waiting.items():
            record.mailbox.topics.add(name=topic, waiting=numbers)
    if (stream := run.stream) is not None:
        record.stream.length = stream.length
        record.stream.size_bytes = stream.size_bytes
        record.stream.token, record.stream.sequence = stream.latest_emit
        for call, first_offset in stream.open_tries.items():
            record.stream.open_tries.add(call=call, first_offset=first_offset)
        for call, first_offset in stream.failed_tries.items():
            record.stream.failed_tries.add(call=call, first_offset=first_offset)


def fill_in(run: Run, record: stored.Run) -> None:
    run.depth = record.depth
    run.has_annex = record.has_annex
    run.awaits_children = record.awaits_children
    run.must_rejoin = record.must_rejoin
    run.continuations = record.run.continuations
    run.failure_run_id = record.run.failure_run_id
    if record.run.parent_id:
        parent = record.parent
        run.parent = Parent(
            record.run.parent_id, parent.key_salt, parent.detached, parent.abandoned, parent.stands_alone
        )
    if record.HasField("mailbox"):
        waiting = {topic.name: list(topic.waiting) for topic in record.mailbox.topics if topic.waiting}
        run.mailbox = Mailbox(waiting, record.mailbox.sent, record.mailbox.size_bytes)
    if record.HasField("stream"):
        stream = record.stream
        open_tries = {one.call: one.first_offset for one in stream.open_tries}
        failed_tries = {one.call: one.first_offset for one in stream.failed_tries}
        run.stream = Stream(stream.length, stream.size_bytes, open_tries, failed_tries, (stream.token, stream.sequence))
