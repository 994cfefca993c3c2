"""Every decision, as a pure function of the state, a command and the time.

A command is a function that takes a `Batch`. It changes the state in memory, and leaves in the batch
what the node must write and, once that is durable, send. Each command reads and checks first, and
only then changes anything. So a refusal leaves no trace, and one that needs a stored record can
simply be run again once the node has fetched it.
"""
