"""The `clockfence` fixture. Pytest loads this in every project, so it imports the kit only when asked."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from authority.testing import Kit


@pytest.fixture
def clockfence() -> Iterator["Kit"]:
    """The real authority in this process, on virtual time, starting on Monday 2027-01-04 at 00:00 UTC."""
    from authority.testing import Kit

    with Kit() as kit:
        yield kit
