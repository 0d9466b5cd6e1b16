import os
import signal
import subprocess
import sys
import textwrap
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import hypothesis
import jax
import pytest

from oracle import interpret_triton
from oracle.declare.targets import find_ops, select
from oracle.diagnose import experiments, shrink
from oracle.engine import Engine, checks_for_files
from oracle.gate.runner import Runner
from oracle.gate.settings import Settings

ROOT = Path(__file__).parents[1]
HAS_TORCH = bool(find_spec("torch"))  # `make test-newest` does without
HAS_GPU = HAS_TORCH and import_module("torch").cuda.is_available()
HEADER = "import jax, jax.numpy as jnp, numpy as np\nimport oracle\nfrom oracle import *\n"

# A shell starts a background job with Ctrl-C ignored, and the tests' commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
jax.config.update("jax_platforms", "cpu")
# Tests take torch's matmul for a right kernel. With AMX it is not: see test_third_party_faults.py.
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE_FP16"
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("quick")

if HAS_TORCH and not HAS_GPU:  # kernels that tests call directly run in the emulator
    interpret_triton()


@cache
def has_wgpu_adapter():
    try:
        import wgpu
    except ImportError:
        return False
    return bool(wgpu.gpu.enumerate_adapters_sync())


def pytest_runtest_setup(item):
    if item.get_closest_marker("wgpu") and not has_wgpu_adapter():
        pytest.skip("needs wgpu and an adapter: sudo apt-get install mesa-vulkan-drivers")
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a CUDA device")


@pytest.fixture
def device():
    return "cuda" if HAS_GPU else "cpu"


@pytest.fixture
def write(tmp_path):
    """Write a check file, with the usual imports."""

    def write_file(text, name="checks.py"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(HEADER * name.endswith(".py") + textwrap.dedent(text))
        return path

    return write_file


@pytest.fixture
def gate(tmp_path, write, monkeypatch):
    """Run the engine on a check file's text or path. The results come by subject."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(source, ops=(), subjects=(), fail_fast=True, **settings):
        path = source if isinstance(source, Path) else write(source)
        found = select(find_ops([str(path)]), ops, subjects)
        checks = [check for own in found.values() for check in own]
        with Engine(Settings(out=tmp_path / "out", fail_fast=fail_fast, **settings)) as engine:
            results = engine.run(checks_for_files(checks, engine.settings.files))
            return Found({result.subject: result for result in results})

    return run


@pytest.fixture
def lasting_workers(monkeypatch):
    """Replace a worker only after a crash. A new one takes seconds, and only `stale` needs it."""
    monkeypatch.setattr(Runner, "restart_worker", lambda runner: None)


@pytest.fixture
def unexplained(monkeypatch, lasting_workers):
    """Run no experiments on a failure."""
    monkeypatch.setattr(experiments, "SECONDS", 0)


@pytest.fixture
def unshrunk(monkeypatch, unexplained):
    """Report a failure as it was found. To shrink a crash takes a new worker for each try."""
    monkeypatch.setattr(shrink, "SHRINK_SECONDS", 0)


class Found(dict):
    """Results by subject."""

    @property
    def wrong(self):
        """For each that did not pass, the kind of its failure, or else its verdict."""
        others = {name: result for name, result in self.items() if result.verdict != "pass"}
        return {name: r.failure.kind if r.failure else r.verdict for name, r in others.items()}


@pytest.fixture
def python(tmp_path):
    """Run Python in a process of its own, in the test's folder, as a user's shell would."""
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    environment["PYTHONPATH"] = os.pathsep.join(
        [str(ROOT), environment.get("PYTHONPATH", "")]
    ).rstrip(os.pathsep)

    def run(*arguments, cwd=tmp_path, **variables):
        command = [sys.executable, "-P", *map(str, arguments)]
        return subprocess.run(
            command,
            cwd=cwd,
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=600,
        )

    return run


@pytest.fixture
def cli(python):
    return lambda *arguments, **options: python("-m", "oracle", *arguments, **options)
