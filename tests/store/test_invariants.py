"""The checker notices each kind of damage."""

import pytest

from authority.core import invariants
from authority.core.storage.store_invariants import BrokenInvariant


def first_key(records, prefix):
    return next(key for key in records if key.startswith(prefix))


DAMAGE = {
    "a count": lambda state, records: state.census.update(["anything"]),
    "an unsaved change": lambda state, records: setattr(state.runs["due"], "attempt", 2),
    "a lost timer": lambda state, records: state.timers.discard(state.runs["soon"]),
    "a run out of its queue": lambda state, records: state.ready.places.clear(),
    "a key that nobody holds": lambda state, records: state.ready.holders.update(account="due"),
    "a lost wake": lambda state, records: records.pop(first_key(records, b"wake/")),
    "a lost index entry": lambda state, records: records.pop(first_key(records, b"index/")),
    "a lost posting": lambda state, records: records.pop(first_key(records, b"filed/")),
    "a lost chunk": lambda state, records: records.pop(first_key(records, b"value/")),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_found(kit, name):
    kit.world.quota.resident = 0
    kit.client.enqueue("job", id="due", key="account")
    kit.client.schedule(5, "job", id="soon")
    kit.client.schedule(90_000, "job", "x" * 5000, id="far")
    kit.client.cancel_schedule(kit.client.schedule(5, "job").id)
    batches = []
    kit.world.after_batch = batches.append
    kit.run_until_idle()
    kit._do(kit.world.kill_authority())
    tx, records = batches[-1], kit.world.store.records["default"]
    invariants.check(tx, records)

    DAMAGE[name](tx.state, records)

    with pytest.raises(BrokenInvariant):
        invariants.check(tx, records)
