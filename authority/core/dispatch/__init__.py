"""Decisions about what starts next, and on which worker."""
