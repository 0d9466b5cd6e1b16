"""Bisections of real histories in which every commit passes."""

import json

import pytest

ENDS = "--good", "c0", "--bad", "main"

CROSS_ENTROPY = """
import jax, jax.numpy as jnp, oracle
import lib

LOGITS = oracle.Array("rows cols", dtypes=["float16"])

@oracle.op(inputs={"x": LOGITS}, grad=["x"])
def loss_for_the_first_class(x):
    return -jax.nn.log_softmax(x.astype(jnp.float32))[:, 0]

loss_for_the_first_class.subject(framework="numpy", backward=lib.backward)(lib.forward)
"""
LOSS = """
import numpy as np

def forward(x):
    shifted = x.astype("float32") - x.max(1, keepdims=True)
    return np.log(np.exp(shifted).sum(1)) - shifted[:, 0]

def backward(x, upstream):
    e = np.exp(x.astype("float32") - x.max(1, keepdims=True))
    p = {}
    return ((p - (np.arange(x.shape[1]) == 0)) * upstream[:, None]).astype(x.dtype)
"""
ROOT_OF = """
import oracle

@oracle.op(inputs={"x": oracle.Array("n", range=(1, 100))})
def root(x):
    return x**0.5 + x**0.25

@root.subject(framework="numpy")
def kernel(x):
    return KERNEL
"""
WORK = """
import numpy as np

def double(x):
    for _ in range({}):
        np.sin(x)
    return x + x
"""
CALLS = "def kernel(x):\n    import lib\n    return lib.double(x)\n"


def history(repo, changes, length=8):
    for number in range(length):
        repo.commit(f"c{number}", {"notes.txt": str(number), **changes.get(number, {})})
    repo.finish()


def test_a_loss_of_accuracy_in_small_elements(repo, bisect, cli):
    ways = {
        0: "e / e.sum(1, keepdims=True)",
        2: "e * (1 / e[:, ::-1].sum(1, keepdims=True))",  # other roundings, and no worse
        5: "(e / e.sum(1, keepdims=True)).astype(x.dtype).astype('float32')",
    }
    history(repo, {number: {"lib.py": LOSS.format(way)} for number, way in ways.items()})
    repo.write("checks.py", CROSS_ENTROPY)
    found = bisect("checks.py", *ENDS, "--by", "error", cwd=repo.folder, risk=0.001)
    report = found.report
    assert report["first_bad"] == repo["c5"] and report["kind"] == "less_accurate"
    assert report["after"]["figure"] >= 10 * report["before"]["figure"]
    assert "error relative to each element went from" in found.run.stdout
    assert cli("check", "checks.py", cwd=repo.folder).returncode == 0

    ends = "--good", "c0", "--bad", "c4"
    harmless = bisect("checks.py", *ends, "--by", "error", cwd=repo.folder, status=2)
    assert "about as accurate as the good one" in harmless.run.stderr


def test_a_kernel_in_the_check_file_that_became_more_accurate(repo, bisect, case):
    def checks(kernel):
        return {"checks.py": ROOT_OF.replace("KERNEL", kernel)}

    exact = "(x.astype(float) ** 0.5 + x.astype(float) ** 0.25).astype(x.dtype)"
    history(repo, {0: checks(f"{exact} * (1 + 2.0**-22)"), 2: checks(exact)}, length=4)
    ends = "--bad", "c0", "--good", "main"
    found = bisect("checks.py", *ends, "--by", "error", "--case", case, cwd=repo.folder)
    assert found.report["first_good"] == repo["c2"] and found.report["after"]["own_check_file"]


@pytest.mark.slow
def test_half_as_slow_again_on_a_noisy_cpu(repo, bisect, declaration, noisy_cpu):
    history(repo, {0: {"lib.py": WORK.format(10)}, 3: {"lib.py": WORK.format(15)}}, length=6)
    repo.write("checks.py", declaration + CALLS)
    arguments = "checks.py", *ENDS, "--by", "time", "--size", "n=20000"
    report = bisect(*arguments, cwd=repo.folder, risk=0.001).report
    assert report["first_bad"] == repo["c3"], json.dumps(report, indent=1)
    assert (report["kind"], report["size"]) == ("slower", "n=20000 float32")
    assert report["chance"] <= 0.001


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        (["--by", "time"], "give a size, as in --size n=N"),
        (["--size", "n=4"], "--size is for --by time"),
        (["--by", "error", "--cases", "3"], "takes no --cases"),
    ],
)
def test_options_that_do_not_fit(repo, bisect, declaration, arguments, complaint):
    history(repo, {0: {"lib.py": WORK.format(0), "checks.py": declaration + CALLS}}, length=2)
    assert complaint in bisect("checks.py", *ENDS, *arguments, cwd=repo.folder, status=2).run.stderr
