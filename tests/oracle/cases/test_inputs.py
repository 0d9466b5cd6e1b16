"""Indices, ragged lengths, unused slots and whole cases that a function builds."""

import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import oracle
from oracle import Array, DeclarationError, Dim, OracleError
from oracle.cases import Domain
from oracle.cases.fill import fill_inputs, warm_up_values_for
from oracle.cases.sweep import gate_recipes
from oracle.declare.targets import find_ops
from oracle.model.case import Recipe
from oracle.report.terminal import Terminal
from oracle.storage.captured import cases_in
from oracle.storage.case_files import read_case_file


def cases_of(**inputs):
    dims = {"n": Dim(max=9), "k": Dim(max=9), "count": Dim(max=40)}
    op = oracle.op(inputs=inputs, dims=dims)(lambda i: i)
    domain = Domain(op, op.subject(framework="numpy")(lambda i: i))
    return [fill_inputs(op, recipe) for recipe in gate_recipes(domain, seed=0)]


def test_indices_reach_both_ends_and_have_no_some_or_all_sentinels():
    shares, ends = set(), set()
    for case in cases_of(i=Array("n k", index_of="count", sentinel=-100)):
        i, count = case.arrays["i"], case.dims["count"]
        assert i.dtype == np.int32 and ((i == -100) | (i >= 0) & (i < count)).all()
        shares.add(np.sign(np.mean(i == -100)) + (i == -100).all() if i.size > 8 else 1)
        ends |= {0, count - 1} & set(i.flat) if count == 40 else set()
    assert shares == {0, 1, 2} and ends == {0, 39}


@pytest.mark.parametrize("unique", [True, "last_axis"])
def test_unique_indices_need_no_where(unique):
    cases = cases_of(i=Array("n k", ["int64"], index_of="count", unique=unique))
    for case in cases:
        i = case.arrays["i"]
        assert 0 <= i.min() <= i.max() < case.dims["count"]
        assert all(
            len(set(row)) == len(row) for row in (i if unique == "last_axis" else [i.ravel()])
        )
    assert any(c.arrays["i"].size > c.dims["count"] for c in cases) == (unique == "last_axis")


def test_a_range_may_end_at_a_size():
    cases = cases_of(i=Array("n k", ["int32"], range=(2, "count-1")))
    assert all(2 <= c.arrays["i"].min() <= c.arrays["i"].max() < c.dims["count"] for c in cases)
    assert any(c.arrays["i"].max() == 39 for c in cases)


@pytest.mark.parametrize(
    ("indices", "words"), [([0, 3], "outside 0..2"), ([1, 1], "twice"), ([-1, -1], None)]
)
def test_a_files_indices_are_checked(tmp_path, indices, words):
    inputs = {"x": Array("n"), "i": Array("k", index_of="n", unique=True, sentinel=-1)}
    op = oracle.op(inputs=inputs)(lambda x, i: x[i])
    save_file({"x": np.ones(3, np.float32), "i": np.int32(indices)}, tmp_path / "case")
    if words is None:
        assert cases_in(op, read_case_file(tmp_path / "case"))[0].dims == {"n": 3, "k": 2}
        return
    with pytest.raises(OracleError, match=words):
        cases_in(op, read_case_file(tmp_path / "case"))


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: Array("n", ["float32"], index_of="n"), "integer dtypes"),
        (lambda: Array("n", ["int32"], unique=True), "index_of"),
        (lambda: Array("n", index_of="n", unique="cols"), "unique is"),
        (lambda: Array("n", ["uint8"], index_of="n", sentinel=-1), "no uint8"),
    ],
)
def test_a_wrong_input_says_what_is_wrong(declare, words):
    with pytest.raises(DeclarationError, match=words):
        declare()


def test_unused_slots_hold_nan_or_the_sentinel(tmp_path):
    def live(lengths, k):
        return np.arange(k) < lengths

    inputs = {
        "x": Array("n k", ["bfloat16", "float32"], used=live),
        "i": Array("n k", index_of="n", sentinel=-1, used=live),
        "lengths": Array("n 1", ["int32"], range=(0, "k")),
    }
    op = oracle.op(inputs=inputs, dims={"n": Dim(max=4), "k": Dim(max=9)})(lambda x, i, lengths: x)
    domain = Domain(op, op.subject(framework="numpy")(lambda x, i, lengths: x))
    for recipe in gate_recipes(domain, seed=0, count=40):
        arrays = fill_inputs(op, recipe).arrays
        used = live(arrays["lengths"], recipe.dims["k"])
        assert (np.isnan(arrays["x"]) == ~used).all() and ((arrays["i"] == -1) == ~used).all()

    arrays = {"x": np.float32([[1, np.nan]]), "i": np.int32([[0, 7]])}
    for length in 1, 2:
        save_file(arrays | {"lengths": np.int32([[length]])}, tmp_path / str(length))
    assert cases_in(op, read_case_file(tmp_path / "1"))
    with pytest.raises(OracleError, match="x holds nan"):
        cases_in(op, read_case_file(tmp_path / "2"))


BUILT = """
def graph(rng, dims):
    edges = np.argwhere(rng.random((dims.nodes, dims.nodes)) < 0.5)
    return {"x": rng.standard_normal(dims.nodes, np.float32), "edges": edges, "rate": 0.5}

@op(build=graph, dims={"nodes": Dim(min=2, max=8)})
def gather(x, edges, rate): return rate * x[edges[:, 1]]

def state(rng, dims):
    return {"x": rng.standard_normal((dims.n, dims.n), np.float32), "steps": dims.n}

@op(build=state, dims={"n": Dim()})
def step(x, steps): return x * steps
"""


def test_built_cases_are_shrunk_laid_out_and_saved(gate, lasting_workers, tmp_path):
    source = BUILT + """
@gather.subject(framework="numpy")
def right(x, edges, rate): return rate * x[edges[:, 1]]
@step.subject(framework="numpy", dims={"n": Dim(values=[2, 2**20])})
def too_large(x, steps): return x * steps
@step.subject(framework="numpy")
def from_eleven(x, steps): return x * min(steps, 10)
@step.subject(framework="numpy")
def dense(x, steps): return x.ravel("K").reshape(x.shape) * steps
"""  # fmt: skip
    found = gate(source)
    assert found.wrong == {"from_eleven": "value", "dense": "value"}
    assert found["too_large"].left_out  # it was never built, with its 2^40 elements
    assert found["dense"].failure.layouts == {"x": "transposed"}
    failure = found["from_eleven"].failure
    assert (failure.dims, failure.scalars) == ({"n": 11}, {"steps": 11})

    save_file({"x": np.ones((12, 12), np.float32), "steps": np.array(12)}, tmp_path / "plain")
    for path, size in (Path(failure.case_file), 11), (tmp_path / "plain", 12):
        again = gate(source, subjects=["from_eleven"], files=[read_case_file(path)])
        assert again["from_eleven"].failure.dims == {"n": size}


def test_a_built_op_has_warm_up_values_and_is_listed(write, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    found = find_ops([str(write(BUILT))])
    _, step = found
    case = fill_inputs(step, Recipe({"n": 3}, {}, {}))
    assert (warm_up_values_for(step, case)["x"] != case.arrays["x"]).all()
    Terminal().ops(found)
    listing = capsys.readouterr().out
    assert "edges: built, int64 of rank 2" in listing and "rate: built, a scalar" in listing


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "either inputs or build"),
        ({"build": lambda rng, dims: [1]}, "not a dict"),
        ({"build": lambda rng, dims: {"x": np.ones(dims.n)}}, "build fails at {}"),
        ({"inputs": {"x": Array("n", used=lambda m: m)}}, "in x's used"),
        ({"inputs": {"x": Array("n", ["int8"], used=lambda n: True)}}, "no NaN and no sentinel"),
    ],
)
def test_a_wrong_op_says_what_is_wrong(options, words):
    with pytest.raises(DeclarationError, match=words):
        oracle.op(**options)(lambda x: x)


def test_a_reference_that_reads_unused_slots_is_an_error(gate):
    with pytest.raises(DeclarationError, match="unused slots of x reaches"):
        gate("""
            @op(inputs={"x": Array("4", used=lambda: np.arange(4) < 2)})
            def total(x):
                return (x * (jnp.arange(4) < 2)).sum()

            total.subject(framework="numpy", name="unmasked")(lambda x: x.sum())
        """)
