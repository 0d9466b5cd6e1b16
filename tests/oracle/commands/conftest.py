import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture
def start(tmp_path):
    """Start Python in the test's folder, without waiting for it. Nothing is left running."""
    started = []

    def run(*arguments, **variables):
        environment = {key: x for key, x in os.environ.items() if key != "TRITON_INTERPRET"}
        search_path = [str(ROOT), *filter(None, [environment.get("PYTHONPATH")])]
        started.append(
            subprocess.Popen(
                [sys.executable, "-P", *map(str, arguments)],
                cwd=tmp_path,
                env=environment | {"PYTHONPATH": os.pathsep.join(search_path)} | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        return started[-1]

    yield run
    for process in reversed(started):
        process.stdin.close()  # which ends a cluster
        if "oracle" in process.args:
            process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


@pytest.fixture
def soon():
    """What a function returns, once that is true."""

    def wait(condition):
        deadline = time.monotonic() + 180
        while not (answer := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return answer

    return wait
