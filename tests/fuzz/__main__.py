"""Coverage-guided fuzzing, which needs `pip install atheris`: python -m tests.fuzz TARGET [-max_total_time=60]"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["authority", "worker_sdk"]):
    from tests.fuzz.targets import SEEDS

TARGETS = {target.__name__: target for target in SEEDS}
if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"name one of: {', '.join(TARGETS)}")
target, corpus = TARGETS[sys.argv[1]], tempfile.mkdtemp(prefix="clockfence-fuzz-")
for number, seed in enumerate(SEEDS[target]):
    Path(corpus, str(number)).write_bytes(seed)
atheris.Setup([sys.argv[0], corpus, f"-artifact_prefix={corpus}/", *sys.argv[2:]], target)
atheris.Fuzz()
