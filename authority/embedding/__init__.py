"""Runs an authority inside another program."""
