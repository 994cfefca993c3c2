import pytest


@pytest.fixture(params=["in memory", "stowed"])
def kit(request, clockfence):
    """Stowing must change nothing that a user can see, so every test here runs both ways."""
    if request.param == "stowed":
        clockfence.world.quota.resident = 0
    return clockfence
