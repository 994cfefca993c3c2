"""Decisions about schedules: making them, changing them, and turning their boundaries into runs."""
