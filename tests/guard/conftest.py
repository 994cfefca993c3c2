import contextlib

import pytest

from tests.guard.shell import Shell


@pytest.fixture(params=["in memory", "evicted"])
def kit(request, clockfence):
    """Eviction must change nothing that a user can see, so every test here runs both ways."""
    if request.param == "evicted":
        clockfence.world.quota.resident = 0
    return clockfence


@pytest.fixture
def shell(stage):
    with contextlib.closing(Shell(stage)) as shell:
        yield shell
