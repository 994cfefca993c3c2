"""Histories of every public operation, under tiny batch and cache limits."""
