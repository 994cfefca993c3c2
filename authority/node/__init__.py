"""The loop that ties the rest together: lead, decide, commit, reply."""
