"""The authority: it owns every wall-clock decision, and grants every lease."""
