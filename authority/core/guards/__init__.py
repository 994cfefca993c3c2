"""Guards: a caller with a scheduler of its own claims one named run, and then acts on it as a worker would."""
