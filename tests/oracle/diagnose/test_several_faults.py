"""The gate carries on after a failure, and `xfail` excuses only the faults that it names."""

import json
import signal
import subprocess
import sys

import pytest

from oracle.errors import OracleError
from oracle.report.wording import report

pytestmark = pytest.mark.usefixtures("lasting_workers")

FAULTY = """
@op(inputs={"x": Array("rows cols")}, dims={"rows": Dim(max=8), "cols": Dim(max=300)})
def moments(x):
    return {"total": x.sum(1), "top": x.max(1)}

def faulty(x):
    if x.shape[1] == 129:
        raise RuntimeError("no kernel for this width")
    total, top = x[:, :256].sum(1), np.maximum(x.max(1), np.float32(-1e4))
    x[0, 0] = 7
    return {"total": total, "top": top}

def add(name, xfail=None):
    moments.subject(framework="numpy", name=name, layouts=["contiguous"], xfail=xfail)(faulty)

WRITES = KnownFault("it uses x as scratch", kind="input_modified", place="x")
OTHERS = [
    KnownFault("one tile", kind="value", place="total"),
    KnownFault("a floor", cause="some_values", place="top"),
    KnownFault("no kernel", kind="exception", place="checks.py"),
]
"""


def faults(result):
    return sorted((failure.kind, failure.output) for failure in result.failures)


def test_each_distinct_fault_is_reported_once(gate):
    result = gate(FAULTY + "add('all')", fail_fast=False)["all"]
    assert faults(result) == [
        ("exception", None),
        ("input_modified", None),
        ("value", "top"),
        ("value", "total"),
    ]
    assert len({failure.case_file for failure in result.failures}) == 4
    assert "4 faults in" in report(result)


def test_a_mark_excuses_its_own_fault_and_no_other(gate):
    found = gate(
        FAULTY
        + """
add("one", WRITES)
add("each", [WRITES, *OTHERS])
add("one too many", [WRITES, *OTHERS, KnownFault("gone", kind="hang")])
add("any", "it is old")
""",
        fail_fast=False,
    )
    labels = {name: result.label for name, result in found.items()}
    assert labels == {"one": "fail", "each": "xfail", "one too many": "fail", "any": "xfail"}
    assert [x.known for x in found["one"].failures if x.known] == ["it uses x as scratch"]
    assert "oracle.KnownFault('...', kind='value', place='total') would" in report(found["one"])
    assert [x.kind for x in found["one too many"].failures if not x.known] == ["mended"]


def test_a_mark_must_be_made_of_names(gate):
    with pytest.raises(OracleError, match="must be names"):
        gate(FAULTY + "add('bad', KnownFault('why', kind=3))")


def test_two_faults_in_one_output_are_told_apart_by_what_they_need(gate):
    result = gate(
        """
        @op(inputs={"x": Array("rows cols")}, dims={"rows": Dim(max=8), "cols": Dim(max=300)})
        def total(x):
            return x.sum(1)

        @total.subject(framework="numpy", layouts=["contiguous", "transposed"])
        def both(x):
            return x.ravel("K").reshape(x.shape)[:, :256].sum(1)
        """,
        fail_fast=False,
    )["both"]
    found = [(failure.layouts, failure.dims["cols"] > 256) for failure in result.failures]
    assert found == [({"x": "transposed"}, False), ({}, True)]


DOUBLE = """
@op(inputs=dict(x=Array("rows cols", range=(-8, 8))), dims=dict(rows=Dim(max=8), cols=Dim(max=300)))
def double(x):
    return 2 * x

def add(spoil, xfail, layouts=("contiguous",)):
    @double.subject(framework="numpy", name=spoil.__name__, xfail=xfail, layouts=layouts)
    def _(x):
        spoil(y := 2 * x, x)
        return y
"""


def test_one_fault_takes_one_mark_and_a_second_is_not_taken_for_it(gate):
    found = gate(
        DOUBLE
        + """
def tail(y, x):
    y[:, y.shape[1] // 4 * 4 :] = 9

def too_many(y, x):
    y.reshape(-1)[128:] = 9

def two_limits(y, x):
    y[:, 128:] = y[4:, 64:] = 9

def padded_with_zero(y, x):
    y[x.max(1) < 0] = 0

def row_stride(y, x):
    y[1:] += x.strides[0] != y.strides[0]

for spoil in tail, too_many, two_limits, padded_with_zero:
    add(spoil, KnownFault("sizes", kind="value"))
add(row_stride, KnownFault("stride", cause="one_layout"), ["contiguous", "padded", "far"])
""",
        fail_fast=False,
    )
    assert [name for name, result in found.items() if result.label != "xfail"] == ["two_limits"]


def test_the_order_of_marks_does_not_matter(gate):
    result = gate(
        DOUBLE
        + """
def both(y, x):
    y[:, 128:] = 9
    y += x.strides[1] == 8

marks = [KnownFault("size", kind="value"), KnownFault("stride", cause="one_layout")]
add(both, marks, ["contiguous", "stepped"])
""",
        fail_fast=False,
    )["both"]
    assert sorted(failure.known for failure in result.failures) == ["size", "stride"]


def test_a_mark_for_one_output_does_not_excuse_another(gate):
    found = gate(
        """
        @op(inputs={"x": Array("n")}, dims={"n": Dim(max=40)})
        def pair(x):
            return {"a": x, "b": -x}

        a, b = np.zeros((2, 40), np.float32)
        def reused(x):
            return {"a": np.positive(x, out=a[: len(x)]), "b": np.negative(x, out=b[: len(x)])}

        def shapes(x):
            return {"a": x[0] if len(x) == 1 else x.copy(), "b": -x[:32]}

        def add(name, function, kind, place):
            mark = KnownFault("old", kind=kind, place=place)
            pair.subject(framework="numpy", name=name, xfail=mark)(function)

        add("one", reused, "overwritten", "a")
        add("both", reused, "overwritten", ["a", "b"])
        add("shapes", shapes, "shape", "a")
        """,
        fail_fast=False,
    )
    assert [result.label for result in found.values()] == ["fail", "xfail", "fail"]


def test_a_gate_that_cannot_go_on_is_no_xfail(gate, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = gate(
        DOUBLE
        + """
import torch

@double.subject(framework="torch", xfail=KnownFault("scratch", kind="input_modified"))
def stopped(x):
    if x.shape[1] > 8:
        torch.cuda.CUDAGraph().capture_begin()
    return x.mul_(2).clone()
""",
        fail_fast=False,
    )["stopped"]
    assert result.label == "not_run" and "needs a CUDA device" in result.reason


def test_an_offset_past_2_to_the_31_comes_last_with_its_safe_size(gate, write):
    source = """
        import torch, triton, triton.language as tl

        @op(inputs=dict(x=Array("rows cols")), dims=dict(rows=Dim(max=8), cols=Dim(max=80)))
        def total(x):
            return x.sum(1)

        @triton.jit
        def kernel(x, out, stride, cols, BLOCK: tl.constexpr):
            row, i = tl.program_id(0), tl.arange(0, BLOCK)
            tl.store(out + row, tl.sum(tl.load(x + row * stride + i, i < cols, 0.0)))

        @total.subject(framework="torch", {options})
        def narrow(x):
            out = torch.empty(len(x), device=x.device)
            kernel[(len(x),)](x, out, x.stride(0), x.shape[1], {block})
            return out
    """
    layouts = "layouts=['contiguous', 'padded', 'far']"
    result = gate(source.format(options=layouts, block=64), fail_fast=False)
    first, last = result["narrow"].failures
    assert (first.dims["cols"], last.causes) == (65, ["past_2_31"]) and last.case < first.case
    assert "the largest safe size of x is 2^31 elements" in last.hints[0]
    declaration = last.hints[0].rpartition("subject(...): ")[2]
    assert "rows * cols <= 2**31" in declaration
    assert gate(write(source.format(options=declaration, block=128), "mended.py")).wrong == {}


@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_keeps_the_faults_of_a_subject_that_is_under_way(jobs, write, tmp_path):
    write("""
        import time

        @op(inputs={"x": Array("n")})
        def double(x):
            return 2 * x

        for name in "first", "second":
            @double.subject(framework="numpy", name=name)
            def _(x):
                time.sleep(600 * (len(x) == 16385))
                return 3 * x
    """)
    command = [sys.executable, "-m", "oracle", "check", "checks.py", "--json=r.json"]
    command += [f"--jobs={jobs}"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as run:
        assert any("found fault 1" in line for line in run.stdout)
        run.send_signal(signal.SIGINT)
        assert "wrong by a constant factor" in run.stdout.read()
    stored = json.loads((tmp_path / "r.json").read_text())
    assert not stored["complete"] and stored["results"][0]["failure"]["kind"] == "value"
