"""Decisions about one run, from its first claim to its end."""
