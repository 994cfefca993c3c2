"""The parts of a guard that talk to the authority."""
