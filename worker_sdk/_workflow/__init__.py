"""The calls of a `Run` that reach beyond it: messages, its stream, and continuing as new."""
