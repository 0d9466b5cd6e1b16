"""Indices, ragged lengths, unused slots and whole cases that a function builds."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import oracle
from oracle import Array, DeclarationError, Dim, OracleError
from oracle.generate.captured import cases_in
from oracle.generate.casefile import read_case_file
from oracle.generate.domain import Domain
from oracle.generate.fill import fill_inputs
from oracle.generate.gate import gate_recipes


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


@pytest.mark.parametrize("unique", [True, "rows"])
def test_unique_indices_need_no_where(unique):
    cases = cases_of(i=Array("n k", ["int64"], index_of="count", unique=unique))
    for case in cases:
        i = case.arrays["i"]
        assert 0 <= i.min() <= i.max() < case.dims["count"]
        assert all(len(set(row)) == len(row) for row in (i if unique == "rows" else [i.ravel()]))
    assert any(c.arrays["i"].size > c.dims["count"] for c in cases) == (unique == "rows")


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
