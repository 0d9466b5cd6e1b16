"""Mistakes are failures, and whatever was passed over is named."""

import json
import re
import time
import tracemalloc
from unittest.mock import MagicMock, Mock

import pytest

from oracle.diagnose import experiments
from oracle.envelope.expected import Expected
from oracle.errors import OracleError, TooLarge
from oracle.report import terminal
from oracle.report.wording import report
from oracle.worker.frameworks import torch_adapter
from oracle.worker.process.serve import _lacks

DOUBLE = """
@op(inputs={"x": Array("rows cols")}, dims={"rows": Dim(max=4), "cols": Dim(max=40)})
def double(x):
    return 2 * x
"""
ON_STRIDES = """
import torch, triton, triton.language as tl

@triton.jit
def unfit(x, REFUSES: tl.constexpr):
    tl.static_assert(not REFUSES, "needs dense rows")
    tl.arange(0, 4) + tl.arange(0, 8)

def add(name, statement):
    def subject(x):
        if not x.is_contiguous():
            exec(statement)
        return 2 * x
    double.subject(framework="torch", name=name, layouts=["contiguous", "padded"])(subject)
"""
MISTAKES = [
    "undefined",
    "x.contigous()",
    "x.stride()[2]",
    "{}['tile']",
    "1 // 0",
    "a, b, c = x.shape",
    "len(x, 1)",
    "x.stride + 1",
    "import triton.no_such_module",
    "x.contiguous(1)",
    "x.reshape(len(x), x.shape[1] + 1)",
    "x.new_empty(-1)",
    "try: x.contigous()\nexcept Exception as e: raise RuntimeError('launch failed') from e",
    "try: undefined\nexcept Exception as e: raise RuntimeError(f'launch failed: {e}')",
    "unfit[(1,)](x, False)",
]
REFUSALS = [
    "assert x.is_contiguous(), 'needs dense rows'",
    "raise TypeError('needs dense rows')",
    "raise NotImplementedError",
    "x.view(-1)",
    "try: {}[x.stride()]\nexcept KeyError as e: raise NotImplementedError from e",
    "unfit[(1,)](x, True)",
    "memoryview(np.ones((2, 2)).T).cast('B')",
    "np.ctypeslib.as_ctypes(np.ones(4)[::2])",
    "import scipy.signal as s; s._sosfilt._sosfilt(*[np.ones((2, 6))[:, ::2]] * 3)",  # Cython
]


def test_a_mistake_on_a_strided_path_is_no_refusal(gate, unshrunk):
    added = "".join(f"add({text!r}, {text!r})\n" for text in MISTAKES + REFUSALS)
    found = gate(DOUBLE + ON_STRIDES + added, cases=6)
    assert found.wrong == dict.fromkeys(MISTAKES, "exception")
    assert all(found[text].refused for text in REFUSALS)
    assert "AssertionError: needs dense rows" in report(found[REFUSALS[0]])
    assert not any("narrow its domain" in report(found[text]) for text in MISTAKES)


def test_an_allocation_out_of_all_proportion_is_a_failure(gate, unshrunk):
    found = gate(
        DOUBLE
        + """
import torch

def add(name, framework, allocate):
    subject = lambda x: (x.shape[1] > 32 and allocate(x), 2 * x)[1]
    double.subject(framework=framework, name=name, layouts=["contiguous"])(subject)

add("torch", "torch", lambda x: torch.empty(2**46, device=x.device))
add("numpy", "numpy", lambda x: np.zeros(2**46))
add("python", "numpy", lambda x: [0] * 2**46)
add("jax", "jax", lambda x: jnp.zeros(2**46).block_until_ready())
""",
        cases=12,
    )
    assert found.wrong == dict.fromkeys(found, "allocation")


def test_a_crash_that_does_not_recur_says_so(gate, tmp_path, unexplained):
    found = gate(
        DOUBLE
        + f"""
import os, pathlib

@double.subject(framework="numpy")
def once(x):
    if not (mark := pathlib.Path({str(tmp_path / "crashed")!r})).exists():
        mark.touch()
        os.abort()
    return 2 * x

double.subject(framework="numpy", name="always")(lambda x: os.abort())
""",
        cases=2,
    )
    assert found.wrong == {"once": "crash", "always": "crash"}
    assert [x.failure.causes for x in found.values()] == [["does_not_recur"], []]


@pytest.mark.parametrize(
    ("mishap", "kind", "shown"),
    [("time.sleep(60)", "hang", "in subject"), ("os.kill(os.getpid(), 9)", "crash", "SIGKILL")],
)
def test_one_hang_or_kill_that_does_not_recur_blames_no_kernel_and_is_no_pass(
    mishap, kind, shown, gate, tmp_path, unshrunk
):
    source = f"""
import os, pathlib, time

def stalling(name, calls):
    def subject(x):
        with pathlib.Path({str(tmp_path)!r}, name).open("a") as log:
            is_due = log.tell() in calls
            log.write(".")
        if is_due:
            {mishap}
        return 2 * x
    double.subject(framework="numpy", name=name)(subject)

stalling("once", [0])
stalling("twice", [0, 30])
"""
    found = gate(DOUBLE + source, cases=12, timeout=1)
    assert found.wrong == {"once": "inconclusive", "twice": kind}
    assert found["once"].cases == 12 and shown in found["once"].reason
    assert found["twice"].failure.causes == ["does_not_recur"]


def test_a_case_that_there_is_no_memory_to_judge_is_left_out_and_named(gate, monkeypatch):
    def short_of_memory(expected):
        if expected.arrays["x"].shape[1] == 40:
            raise TooLarge("too much of the memory")
        return {}

    monkeypatch.setattr(Expected, "noise", property(short_of_memory))
    found = gate(DOUBLE + 'double.subject(framework="numpy", name="right")(lambda x: 2 * x)')
    assert found.wrong == {"right": "inconclusive"}
    assert {(x.dims["cols"], x.text) for x in found["right"].left_out} == {
        (40, "too much of the memory")
    }


@pytest.mark.parametrize(
    "slip", ['double.subject(framework="numpy")', 'later = double.subject(framework="numpy")']
)
def test_a_subject_that_is_never_applied_is_an_error(slip, gate):
    with pytest.raises(OracleError, match=r"checks\.py:\d+.*never applied"):
        gate(f"{DOUBLE}\n{slip}\ndef kernel(x): return 3 * x")


def test_an_op_with_no_subject_is_named_in_every_report(cli, write, tmp_path):
    bare = '\n@op(inputs={"x": Array("n")})\ndef forgotten(x):\n    return x\n'
    path = write(DOUBLE + 'double.subject(framework="numpy", name="a")(lambda x: x + x)' + bare)
    kinds = "json", "junit", "markdown", "html"
    done = cli("check", path, "--cases=2", *(f"--{kind}=report.{kind}" for kind in kinds))
    assert done.returncode == 0 and done.stdout.endswith("want of a subject: forgotten\n")
    assert all("forgotten" in (tmp_path / f"report.{kind}").read_text() for kind in kinds)
    assert json.loads((tmp_path / "report.json").read_text())["ops_without_subject"] == [
        "forgotten"
    ]


def test_tolerances_yml_is_read_but_not_beside_tolerances_yaml(gate, write, unshrunk):
    source = DOUBLE + 'double.subject(framework="numpy", name="off")(lambda x: 2.001 * x)'
    write("version: 1\nops: {double: {atol: 0, rtol: 0.01, why: a test}}", "tolerances.yml")
    assert gate(source, cases=3).wrong == {}
    write("version: 1", "tolerances.yaml")
    with pytest.raises(OracleError, match=r"tolerances\.yml"):
        gate(source, cases=3)


@pytest.mark.parametrize("size", [2**28, 2**40])
def test_no_array_is_built_for_a_size_past_the_limits(size, gate):
    tracemalloc.start()
    try:
        result = gate(f"""
            @op(inputs={{"x": Array("n")}}, dims={{"n": Dim(values=[8, {size}])}})
            def double(x):
                return 2 * x

            double.subject(framework="numpy", name="right")(lambda x: x + x)
        """)["right"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**27
    assert (result.verdict, result.largest) == ("pass", {"n": 8})
    assert {note.dims["n"] for note in result.left_out} == {size}


def test_every_wrong_value_is_shown_beside_the_true_one(gate, unshrunk):
    found = gate(
        """
        import itertools

        @op(inputs={"x": Array("1", range=(3, 3))})
        def double(x):
            return 2 * x

        calls = itertools.count(100)
        for name, subject in {
            "value": lambda x: 3 * x,
            "unwritten": lambda x: np.empty_like(x),
            "nondeterministic": lambda x: x * next(calls),
        }.items():
            double.subject(framework="numpy", name=name)(subject)
        """
    )
    assert found.wrong == {name: name for name in found}
    assert all(re.search(r"(?m)got .*   true 6$", x.failure.message) for x in found.values())


def test_a_slow_case_does_not_keep_an_explanation_past_its_time(gate, monkeypatch, lasting_workers):
    monkeypatch.setattr(experiments, "SECONDS", 0.5)
    result = gate(
        DOUBLE
        + """
import time

@double.subject(framework="numpy", cases=1)
def slow(x):
    time.sleep(3600 * (x.shape[1] > 32))
    return 3 * x
""",
        timeout=3600,
    )["slow"]
    assert result.failure.kind == "value"  # and it came back at all


def test_redirected_output_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "LOG_SECONDS", 0.01)
    with terminal.Terminal().clock(60) as clock:
        clock(1, 25)
        time.sleep(0.5)
    assert re.search(r"^\[\d+ s\] 25 cases$", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.parametrize(("hip", "is_sm90"), [(None, True), ("6.2", False)])
def test_only_an_nvidia_card_is_sm90(hip, is_sm90, monkeypatch):
    """ROCm's torch calls an MI300 "cuda", with a capability of 9.4."""
    torch = MagicMock(**{"version.hip": hip, "cuda.get_device_capability.return_value": (9, 4)})
    torch.zeros().device.type, torch.cuda.get_device_name.return_value = "cuda", "a card"
    for name, stand_in in ("torch", torch), ("TorchStreams", Mock()), ("Allocations", Mock()):
        monkeypatch.setattr(torch_adapter, name, stand_in)
    monkeypatch.setattr(torch_adapter.autotune, "install", Mock())
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    adapter = torch_adapter.Adapter("cuda")
    assert (_lacks(adapter, "sm90") is None, _lacks(adapter, "cuda")) == (is_sm90, None)


@pytest.mark.parametrize("library", ["torch", "numpy"])
def test_an_allocator_that_is_imported_by_name_gives_poison(library, gate, unshrunk):
    source = f"""
from {library} import empty_like

@op(inputs={{"x": Array("n", ["float32"])}})
def double(x):
    return 2 * x

def written_from(start):
    def kernel(x):
        out = empty_like(x)
        out[start:] = 2 * x[start:]
        return out
    return kernel

double.subject(framework="{library}", name="right")(written_from(0))
double.subject(framework="{library}", name="skips_one")(written_from(1))
"""
    assert gate(source, cases=4).wrong == {"skips_one": "unwritten"}
