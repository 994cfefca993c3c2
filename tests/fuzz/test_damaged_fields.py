"""Damage that leaves a record well formed, which changing bytes at random seldom does."""

import pytest

from authority.store.wire import records_pb2 as stored
from tests.fuzz.targets import OPEN_RECORDS, SEEDS, evicted_record, stored_record, stowed_record
from worker_sdk.wire import types_pb2 as types

KINDS = {
    b"run": stored.Run,
    b"schedule": stored.Schedule,
    b"task": stored.Cursor,
    b"claims": stored.Claims,
    b"step": stored.Step,
    b"lease": stored.NamedLease,
    b"starts": stored.Starts,
}
ENCODED = {
    "definition": types.Definition,
    "schedule": stored.Schedule,
    "run": stored.Run,
    "cursor": stored.Cursor,
    "runs": stored.Run,
    "schedules": stored.Schedule,
    "grant": types.Claim,
}


def wrong_values(field, value):
    if field.type == field.TYPE_BYTES and field.name in ENCODED:
        return damaged(ENCODED[field.name].FromString(value))
    return {
        field.TYPE_INT64: [-1, 2**62, -(2**62)],
        field.TYPE_UINT32: [2**32 - 1],
        field.TYPE_ENUM: [1, 2, 3, 4, 99],
        field.TYPE_STRING: ["?", "@"],
    }.get(field.type, [])


def damaged(message, whole=None):
    """The whole record, encoded, with each field in turn left out or wrong."""
    whole = whole or message
    sound = message.SerializeToString()
    for field, _ in message.ListFields():
        value = getattr(message, field.name)
        if hasattr(value, "ListFields"):
            yield from damaged(value, whole)
        elif hasattr(value, "add"):
            for item in value:
                yield from damaged(item, whole)
        elif field.name in ENCODED and not isinstance(value, bytes):
            for wrong in wrong_values(field, value[0]):
                value[0] = wrong
                yield whole.SerializeToString()
        elif not hasattr(value, "clear") and not hasattr(value, "append"):
            for wrong in wrong_values(field, value):
                setattr(message, field.name, wrong)
                yield whole.SerializeToString()
        message.ClearField(field.name)
        yield whole.SerializeToString()
        message.ParseFromString(sound)


@pytest.mark.parametrize("number", range(len(OPEN_RECORDS)))
def test_a_leader_starts_whatever_one_field_holds(number):
    key, value, _ = OPEN_RECORDS[number]
    versions = set(damaged(KINDS[key.split(b"/")[1]].FromString(value)))
    assert len(versions) > 3
    for version in sorted(versions):
        stored_record(bytes([number]) + version)


@pytest.mark.parametrize(("target", "kind"), [(stowed_record, stored.Stowed), (evicted_record, stored.EvictedTask)])
def test_a_record_that_is_out_of_memory_is_loaded_or_set_aside_whatever_one_field_holds(target, kind):
    for seed in SEEDS[target]:
        versions = set(damaged(kind.FromString(seed[1:])))
        assert len(versions) > 3
        for version in sorted(versions):
            target(seed[:1] + version)
