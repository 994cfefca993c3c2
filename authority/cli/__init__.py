"""The `clockfence` command."""

import os

# gRPC's own log would add lines to errors that are already reported. It reads this when imported.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
