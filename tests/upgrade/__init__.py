"""Checks this code against an earlier release, which it takes from the git history."""
