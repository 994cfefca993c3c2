"""The `clockfence` command."""

import os

INHERITED_ENVIRONMENT = dict(os.environ)
"""What a wrapped command gets, without the change below."""

# gRPC's own log would add lines to errors that are already reported. It reads this when imported.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
