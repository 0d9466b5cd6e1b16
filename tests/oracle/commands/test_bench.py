"""`oracle bench`. No test holds a kernel to a time: each slowdown here is a sleep."""

import json
import random
from pathlib import Path

import pytest

from oracle.commands.bench.against import Comparison, Pair
from oracle.commands.bench.workload import workloads_of
from oracle.declare.targets import find_ops
from oracle.errors import OracleError

EXAMPLES = Path(__file__).parents[3] / "examples"

SCALE = """
@op(
    inputs={"x": Array("rows cols", dtypes=["float32", "float16"]), "by": OneOf(2.0, 4.0)},
    examples=[{"rows": 8, "cols": 64}],
)
def scale(x, by):
    return x * by

numpy = lambda name, **options: scale.subject(framework="numpy", name=name, **options)
numpy("plain")(lambda x, by: x * by)
"""
OTHERS = """
numpy("tiled", params=[{"tile": 1}, {"tile": 2}])(lambda x, by, tile: x * by)
numpy("narrow", dims={"cols": Dim(max=32)})(lambda x, by: x * by)
numpy("wrong")(lambda x, by: x * by + 1)

@numpy("in_place", mutates=["x"])
def in_place(x, by):
    assert np.abs(x).max() < 1e4, "an earlier call's result came back as an input"
    x *= by
    return x
"""
WITH_GRADIENTS = """
import torch

@op(inputs={"x": Array("n")}, grad=["x"], examples=[{"n": 4096}])
def square(x):
    return x * x

square.subject(framework="jax", name="jax")(lambda x: x * x)
square.subject(framework="jax", name="branches")(lambda x: x * x if x.sum() > 0 else x**2)
square.subject(framework="torch", name="torch", device=DEVICE)(lambda x: x * x)
"""
INTERPRETED = """
from jax.experimental import pallas as pl

@op(inputs={"x": Array("n")}, examples=[{"n": 128}])
def double(x):
    return x * 2

@double.subject(framework="jax")
def pallas(x):
    def kernel(x, out):
        out[...] = x[...] * 2
    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=True)(x)
"""
SLEEPS = "import time\ndef double(x):\n    time.sleep({})\n    return x {} x\n"
CALLS = "def kernel(x):\n    import lib\n    return lib.double(x)\n"


@pytest.fixture
def bench(cli, tmp_path):
    def run(*arguments, status=0, **options):
        done = cli("bench", *arguments, "--json", tmp_path / "times.json", **options)
        assert done.returncode == status, done.stdout + done.stderr
        results = json.loads((tmp_path / "times.json").read_text())["results"]
        return done.stdout + done.stderr, {x["subject"]: x for x in results}

    return run


def test_only_subjects_that_pass_there_are_timed(bench, write):
    output, found = bench(write(SCALE + OTHERS), status=1)
    timed = dict.fromkeys(["plain", "tiled (tile=1)", "tiled (tile=2)", "in_place"], "timed")
    verdicts = {name: x["verdict"] for name, x in found.items()}
    assert verdicts == timed | {"narrow": "not_run", "wrong": "fail"}
    assert "whole_time" not in found["wrong"] and "FAIL scale / wrong" in output
    low, high = (whole := found["plain"]["whole_time"])["quartiles"]
    assert 0 < low <= whole["seconds"] <= high
    assert found["plain"]["copy_time"] and not found["plain"]["device_time"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.slow
def test_both_passes_in_jax_and_torch(bench, write, device):
    _, found = bench(write(f"DEVICE = {device!r}\n{WITH_GRADIENTS}"))
    assert [x["verdict"] for x in found.values()] == ["timed"] * 3
    assert bool(found["torch"]["device_time"]) == (device == "cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("example", ["add_rms_norm.py", "raw_cuda_softmax.py", "wgsl_row_sum.py"])
def test_device_time(bench, example):
    _, found = bench(EXAMPLES / example, "--size", "rows=512,cols=1024")
    assert found and all(x["device_time"]["seconds"] > 0 for x in found.values())


def test_an_emulated_kernel_is_never_timed(bench, write):
    arguments = EXAMPLES / "add_rms_norm.py", "--size", "rows=2,cols=8"
    output, found = bench(*arguments, status=3, TRITON_INTERPRET="1")
    assert "would run in an emulator" in output and "whole_time" not in json.dumps(found)
    output, found = bench(write(INTERPRETED), status=3)
    assert found["pallas"]["verdict"] == "not_run" and "interpreted" in output


def test_against_a_commit(bench, repo, declaration):
    repo.commit("wrong", {"lib.py": SLEEPS.format(0.002, "-"), "checks.py": declaration + CALLS})
    repo.commit("quick", {"lib.py": SLEEPS.format(0.002, "+")})
    repo.commit("slow", {"lib.py": SLEEPS.format(0.02, "+")})
    repo.finish()

    def against(commit, status):
        arguments = "checks.py", "--size", "n=8", "--against", commit
        return bench(*arguments, status=status, cwd=repo.folder)[1]["kernel"]

    assert against("quick", 1)["verdict"] == "slower"
    assert "it does not pass there" in against("wrong", 3)["reason"]
    repo.write("lib.py", SLEEPS.format(0.002, "+"))
    assert against("slow", 0)["whole_time"]["ratio"] < 1


def test_an_unchanged_kernel_in_the_check_file(bench, repo, declaration):
    repo.commit("only", {"checks.py": declaration + "def kernel(x):\n    return x + x\n"})
    repo.finish()
    _, found = bench("checks.py", "--size", "n=8", "--against", "HEAD", cwd=repo.folder)
    assert found["kernel"]["whole_time"]["pairs"] >= 4


def test_a_size_is_completed_from_the_first_example(write):
    ((_, checks),) = find_ops([str(write(SCALE))]).items()
    ((work,),) = workloads_of(checks, ["cols=5, x=fp16,by=4.0"])
    assert work.size == {"rows": 8, "cols": 5, "x": "float16", "by": 4.0}


@pytest.mark.parametrize(
    "size, complaint",
    [
        ("64", "takes names and values"),
        ("colz=4", "cols"),
        ("cols=4k", "cols must be a whole number"),
        ("by=3", "value of by"),
        ("x=float7", "unknown dtype"),
    ],
)
def test_a_size_that_does_not_fit(write, size, complaint):
    ((_, checks),) = find_ops([str(write(SCALE))]).items()
    with pytest.raises(OracleError, match=complaint):
        workloads_of(checks, [size])


def called_slower(ratio, noise, comparisons, tosses=1.0):
    """With simulated pairs. Each process `tosses` between two configs, so far apart."""
    rng, count = random.Random(0), 0
    for _ in range(comparisons):
        comparison = Comparison()
        while len(comparison.pairs) < 3 or not comparison.is_settled:
            new, old = (rng.lognormvariate(0, noise) * rng.choice([1, tosses]) for _ in range(2))
            comparison.pairs.append(Pair(new * ratio, old, new * ratio / old))
        count += comparison.is_slower
    return count


@pytest.mark.parametrize("noise, tosses", [(0.003, 1), (0.2, 1), (0.003, 1.1)])
def test_noise_is_rarely_called_a_slowdown(noise, tosses):
    assert called_slower(1.0, noise, 1000, tosses) <= 1


@pytest.mark.parametrize("ratio, noise", [(1.05, 0.005), (1.5, 0.07)])
def test_a_slowdown_is_found_in_noise(ratio, noise):
    assert called_slower(ratio, noise, 200) == 200
