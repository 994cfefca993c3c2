"""Runs a user's command for as long as a lease is held, and no longer."""
