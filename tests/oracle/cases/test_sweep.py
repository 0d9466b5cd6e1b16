import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oracle
from oracle import Array, Dim, OracleError
from oracle.cases import Domain
from oracle.cases.fill import fill
from oracle.cases.sweep import gate_recipes
from oracle.cases.values import FAMILIES, HUGE, ReferenceFacts, make_offsets, make_values
from oracle.model.dtypes import DTYPES
from oracle.model.memory import LAYOUTS, place
from oracle.storage.captured import cases_in
from oracle.storage.case_files import encode_case, read_case_file
from oracle.suite import dequantize_e4m3, swiglu_qdq, unpad_token_groups

SHAPES = st.lists(st.integers(0, 6), max_size=3).map(tuple)


def domain(subject_options=None, **options):
    op = oracle.op(inputs={"x": Array("rows cols", ["float32", "float16"])}, **options)(lambda x: x)
    return Domain(op, op.subject(framework="numpy", **subject_options or {})(lambda x: x))


def test_the_gate_is_the_same_each_time_and_sweeps_the_edges():
    recipes = gate_recipes(domain(dims={"rows": Dim(min=0, max=100)}), seed=0)
    assert recipes == gate_recipes(domain(dims={"rows": Dim(min=0, max=100)}), seed=0)
    assert recipes != gate_recipes(domain(dims={"rows": Dim(min=0, max=100)}), seed=1)
    assert {0, 1, 63, 64, 65, 100} <= {recipe.dims["rows"] for recipe in recipes}
    assert {1, 255, 256, 257, 16385} <= {recipe.dims["cols"] for recipe in recipes}
    assert {r.layouts.get("x", "contiguous") for r in recipes} == set(LAYOUTS)
    pairs = {(r.values["x"], r.dtypes["x"]) for r in recipes if r.values}
    assert pairs == {
        (family, dtype)
        for family in {*FAMILIES, *HUGE} - {"last"}  # which a later stage adds
        for dtype in ("float32", "float16")
    }


@pytest.mark.parametrize("count", [1, 7, 500])
def test_every_recipe_is_inside_a_narrowed_domain(count):
    narrowed = {
        "dims": {"cols": Dim(min=100, multiple_of=8)},
        "dtypes": ["fp16"],
        "layouts": ["padded"],
    }
    recipes = gate_recipes(domain(narrowed, where=lambda rows, cols: cols % rows == 0), 0, count)
    assert len(recipes) == count
    for recipe in recipes:
        rows, cols = recipe.dims.values()
        assert cols >= 100 and cols % 8 == cols % rows == 0 and recipe.dtypes == {"x": "float16"}


def test_a_predicate_that_nothing_satisfies_is_an_error():
    with pytest.raises(OracleError, match="no sizes"):
        gate_recipes(
            domain(where=lambda rows: rows < 0, dims={"rows": Dim(max=2), "cols": Dim(max=2)}), 0
        )


@pytest.mark.parametrize("family", [*FAMILIES, "extreme"])
@given(
    SHAPES,
    st.sampled_from(
        ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "int32", "uint8"]
    ),
    st.sampled_from([None, (0.1, 2.3), (-7, 1), (100, np.inf)]),
)
def test_values_are_finite_and_in_range(family, shape, dtype, limits):
    spec, rng = Array("", range=limits), np.random.default_rng(0)
    values = make_values(rng, spec, shape, DTYPES[dtype], family, ReferenceFacts([10.0]))
    assert (values.shape, values.dtype.name) == (shape, dtype)
    low, high = limits or (-np.inf, np.inf)
    wide = values.astype(np.float64)
    assert np.isfinite(wide).all() and (wide >= low).all() and (wide <= high).all()


@given(st.integers(1, 40), st.integers(0, 200), st.integers(0, 99))
def test_offsets_are_sorted_and_finish_at_the_total(groups, total, seed):
    ends = make_offsets(np.random.default_rng(seed), groups, total)
    assert len(ends) == groups and ends[-1] == total and (np.diff(ends, prepend=0) >= 0).all()


@pytest.mark.parametrize("layout", LAYOUTS)
@given(SHAPES)
def test_no_layout_puts_two_elements_in_one_place(layout, shape):
    strides = place(layout, shape).strides
    assert len({int(np.dot(index, strides)) for index in np.ndindex(shape)}) == np.prod(shape)


def test_far_rows_pass_int32_with_a_stride_that_fits_it():
    assert place("far", (3, 8)).strides == (2**30, 1)


@pytest.mark.parametrize(
    "op", [swiglu_qdq, dequantize_e4m3, unpad_token_groups], ids=lambda op: op.name
)
def test_a_saved_case_opens_as_it_was(op, tmp_path):
    subject = op.subjects[0]
    for recipe in gate_recipes(Domain(op, subject), 0, 12):
        case = fill(op, subject, recipe)
        (tmp_path / "case").write_bytes(encode_case(op.name, case))
        (loaded,) = cases_in(op, read_case_file(tmp_path / "case"))
        assert (loaded.dims, loaded.scalars, loaded.layouts) == (
            case.dims,
            case.scalars,
            case.layouts,
        )
        for before, after in (case.arrays, loaded.arrays), (case.cotangents, loaded.cotangents):
            assert {n: (x.dtype, x.shape, x.tobytes()) for n, x in before.items()} == {
                n: (x.dtype, x.shape, x.tobytes()) for n, x in after.items()
            }
