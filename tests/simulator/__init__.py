"""The real core, node and SDK on virtual time, in one process, from one seed. See docs/chaos.md."""
