"""Generate the committed protobuf modules from protos/. With --check, fail if they are stale."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# protoc names modules after the proto's folder; ours live inside the installed packages.
PACKAGES = {
    "clockfence.v1": "worker_sdk.wire",
    "clockfence.store": "authority.store.wire",
    "clockfence.etcd": "authority.store.wire",
}


def generate() -> dict[Path, str]:
    protos = sorted(str(path.relative_to(ROOT)) for path in (ROOT / "protos").rglob("*.proto"))
    with tempfile.TemporaryDirectory() as out:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iprotos"]
        subprocess.run([*protoc, f"--python_out={out}", f"--pyi_out={out}", *protos], cwd=ROOT, check=True)
        return {
            ROOT.joinpath(*package.split("."), path.name): relocated(path.read_text())
            for source, package in PACKAGES.items()
            for path in Path(out, *source.split(".")).iterdir()
        }


def relocated(code: str) -> str:
    for source, package in PACKAGES.items():
        code = code.replace(f"from {source} import", f"from {package} import")
        code = code.replace(f"DESCRIPTOR, '{source}.", f"DESCRIPTOR, '{package}.")
    return code


def main() -> None:
    stale = {path: code for path, code in generate().items() if not path.exists() or path.read_text() != code}
    if stale and "--check" in sys.argv:
        sys.exit(f"Run `make protos`. Stale: {', '.join(path.name for path in stale)}")
    for path, code in stale.items():
        path.write_text(code)


if __name__ == "__main__":
    main()
