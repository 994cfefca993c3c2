"""Answers to questions. Nothing here changes a record."""
