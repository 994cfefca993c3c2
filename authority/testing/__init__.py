"""A test kit: your handlers against the real authority, in this process, on virtual time.

Pytest finds the `clockfence` fixture by itself. Elsewhere, use `with Kit() as kit`.
"""

from authority.testing.kit import Kit

__all__ = ["Kit"]
