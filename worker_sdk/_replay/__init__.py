"""Makes a replay tell a handler what its first pass was told. docs/replay.md gives the rules.

`history` and `turns` decide, and do no I/O. `replayer` carries their decisions out on the event loop.
"""
