"""`op.cases()`, in a user's own Hypothesis test."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import oracle
from oracle import Array, Dim, OneOf


def declare():
    @oracle.op(
        inputs={
            "x": Array("heads cols", ["float32", "bfloat16"]),
            "w": Array("groups", dtype_of="x"),
            "by": OneOf(2.0, 3.0),
        },
        dims={"cols": Dim(multiple_of=4, max=512)},
        where=lambda heads, groups: heads % groups == 0,
    )
    def centred(x, w, by):
        h = x.astype(jnp.float32)
        return ((h - h.mean(-1, keepdims=True)) * by).astype(x.dtype)

    return centred


@given(st.data())
def test_cases_keep_to_the_domain_and_judge_a_right_kernel(data):
    centred = declare()
    case = data.draw(centred.cases(framework="torch"))
    x, w, by = case.values()
    assert x.shape == (case.dims["heads"], case.dims["cols"]) and x.dtype == w.dtype
    assert len(x) % len(w) == 0 and x.shape[1] % 4 == 0 and not centred.subjects
    # On constant rows the result is lost in rounding. That is no failure here.
    result = (x.float() - x.float().mean(-1, keepdim=True)) * torch.tensor(by)
    oracle.assert_matches(result.to(x.dtype), centred, **case)


def test_hypothesis_shrinks_a_case():
    quick = settings(max_examples=300, phases=[Phase.generate, Phase.shrink])
    case = find(declare().cases(), lambda case: case["x"].shape[1] > 20, settings=quick)
    assert case.dims["heads"] == 1 and case.dims["cols"] <= 68 and case["x"].dtype == np.float32


def test_a_subject_narrows_the_cases():
    centred = declare()
    narrow = centred.subject(framework="numpy", dtypes=["bfloat16"], dims={"cols": Dim(max=8)})(
        lambda x, w, by: x
    )

    @given(centred.cases(subject=narrow, framework="jax"))
    def check(case):
        assert case["x"].dtype == jnp.bfloat16 and case.dims["cols"] <= 8

    check()
    with pytest.raises(oracle.DeclarationError, match="did you mean 'torch'"):
        centred.cases(framework="pytorch")
