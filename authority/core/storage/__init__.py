"""How decisions become records, and records become state again. Only this package knows a key."""
