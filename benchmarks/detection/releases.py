"""Published releases of liger-kernel with known faults, and those that mended them.

    python -m benchmarks.detection.releases

pip installs each wheel into a temporary folder. A good release may have other faults, so it is
given the bad one's failing case as well as the gate.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

CHECKS = Path(__file__).with_name("liger_checks.py")

# The op, the bad release, and the good one.
RELEASES = [
    ("layer_norm", "0.5.3", "0.5.4"),
    ("cross_entropy", "0.5.8", "0.5.9"),
    ("group_norm", "0.8.2", "0.8.5"),
    ("group_norm", "0.8.5", None),
]


def check(folder: Path, op: str, release: str, *options: str) -> dict[str, Any]:
    if not (own := folder / release).exists():
        pip = "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:", f"--target={own}"
        install = [sys.executable, "-m", *pip, f"liger-kernel=={release}"]
        subprocess.run(install, check=True, capture_output=True)
    path = os.pathsep.join(filter(None, [str(own), os.environ.get("PYTHONPATH")]))
    report = folder / "report.json"
    command = "oracle", "check", str(CHECKS), f"--op={op}", f"--json={report}", f"--out={folder}"
    variables = os.environ | {"PYTHONPATH": path}
    subprocess.run([sys.executable, "-m", *command, *options], env=variables, capture_output=True)
    return json.loads(report.read_text())["results"][0]


def _words(result: dict[str, Any]) -> str:
    if not (failure := result["failure"]):
        return f"{result['verdict']}, {result['cases']} cases"
    seen = failure["message"].splitlines()[0].rpartition("/")[2]
    return f"fail at case {failure['case']}, {failure['dims']}: {seen} {failure['hints']}"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        for op, bad, good in RELEASES:
            found = check(Path(name), op, bad)
            print(f"{op} {bad}: {_words(found)}", flush=True)
            if good and found["failure"]:
                again = check(Path(name), op, good, f"--case={found['failure']['case_file']}")
                print(f"{op} {good}, on that case: {_words(again)}")
                print(f"{op} {good}: {_words(check(Path(name), op, good))}", flush=True)


if __name__ == "__main__":
    main()
