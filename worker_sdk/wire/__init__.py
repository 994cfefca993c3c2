"""Generated from protos/clockfence/v1 by `make protos`."""
