"""The authority: it owns every wall-clock decision, and grants every lease."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from authority.embedding.authority import Authority

__all__ = ["Authority"]


def __getattr__(name: str) -> object:
    """`Authority` is imported on first use, because every command of the CLI imports this package."""
    if name != "Authority":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from authority.embedding.authority import Authority

    return Authority
