"""A report suggests a looser entry only for an error of rounding, and never for a logic fault."""

import pytest

from benchmarks.detection.explanations import every_fault, explained

pytestmark = pytest.mark.usefixtures("lasting_workers")

ATTENTION = """
WINDOW = {window}

@op(
    inputs=dict(q=Array("2 32", {dtypes}), k=Array("keys 32", dtype_of="q"), v=Array("keys 32", dtype_of="q")),
    dims=dict(keys=Dim(max=WINDOW + 40)),
)
def attention(q, k, v):
    scores = q.astype("float32") @ k.astype("float32").T * 32**-0.5
    scores = jnp.where(jnp.arange(len(k)) >= len(k) - WINDOW, scores, -jnp.inf)
    return (jax.nn.softmax(scores) @ v.astype("float32")).astype(q.dtype)

def add(name, window=WINDOW, scale=1.0, skipped=0, extra=0.0):
    @attention.subject(framework="numpy", name=name, layouts=["contiguous"])
    def _(q, k, v):
        start = max(len(k) - window, 0)
        keys, values = (x[start : len(k) - skipped * (len(k) > 64)].astype("float32") for x in (k, v))
        scores = q.astype("float32") @ keys.T * np.float32(scale * 32**-0.5)
        weights = np.exp(scores - scores.max(1, keepdims=True))
        return (weights @ values / (weights.sum(1, keepdims=True) + extra)).astype(q.dtype)

add("window too wide", window=WINDOW + 1)
add("window too narrow", window=WINDOW - 1)
add("last key lost", skipped=1)
add("scale off", scale=1.03)
add("epsilon in the sum", extra=0.05)
"""  # noqa: E501
TOTAL = """
@op(inputs=dict(x=Array("rows cols", {dtypes})), dims=dict(rows=Dim(max=40), cols=Dim(max=600)))
def total(x):
    return x.astype("float32").sum(1).astype(x.dtype)

@total.subject(framework="numpy", layouts=["contiguous"])
def narrow(x):
    sums = np.zeros(len(x), {accumulator})
    for start in range(0, x.shape[1], 4):
        sums = (sums + x[:, start : start + 4].astype("float32").sum(1)).astype(sums.dtype)
    return sums.astype(x.dtype)
"""


def entries(failures):
    hints = [hint for failure in failures for hint in failure.hints]
    return [hint.partition("\n")[2] for hint in hints if "tolerances.yaml" in hint]


@pytest.mark.parametrize(
    ("window", "dtypes"),
    [(128, ["bfloat16"]), pytest.param(1024, ["bfloat16", "float16"], marks=pytest.mark.slow)],
)
def test_a_fault_in_attentions_logic_gets_no_entry(window, dtypes, gate):
    found = gate(ATTENTION.format(window=window, dtypes=dtypes), fail_fast=False)
    assert found.wrong == dict.fromkeys(found, "value")
    assert entries(failure for result in found.values() for failure in result.failures) == []


def test_a_constant_that_is_off_by_less_than_one_rounding_gets_no_entry(gate):
    found = gate("""
        @op(inputs={"x": Array("rows cols", ["bfloat16"])}, dims={"rows": Dim(max=4)})
        def softmax(x):
            return jax.nn.softmax(x.astype("float32")).astype(x.dtype)

        def add(name, powers):
            @softmax.subject(framework="numpy", name=name, layouts=["contiguous"])
            def _(x):
                h = powers(x.astype("float32") - x.astype("float32").max(1, keepdims=True))
                return (h / h.sum(1, keepdims=True)).astype(x.dtype)

        add("short constant", lambda x: np.exp2(np.float32(1.44) * x))
        add("rounded", lambda x: np.exp(x).astype(jnp.bfloat16).astype("float32"))
    """)
    assert {name: len(entries(own.failures)) for name, own in found.items()} == {
        "short constant": 0,
        "rounded": 1,
    }


@pytest.mark.parametrize(("window", "seed"), [(256, 2), (1024, 1)])
def test_a_long_window_that_is_one_key_off_fails_in_16_bits(window, seed, gate, unshrunk):
    source = ATTENTION.format(window=window, dtypes=["bfloat16"]) + 'add("right")'
    found = gate(source, subjects=["window too wide", "window too narrow", "right"], seed=seed)
    assert found.wrong == {"window too wide": "value", "window too narrow": "value"}
    assert found["right"].verdict == "pass"


def test_a_rounding_that_is_left_out_is_named_though_it_differs_by_dtype(gate):
    found = gate("""
        @op(inputs={"x": Array("n", ["float32", "float16"], range=(1, 2))}, dims={"n": Dim(min=64)})
        def triple(x):
            x = x.astype("bfloat16").astype("float32")
            return (3 * x).astype("bfloat16").astype("float32") + 0.5

        @triple.subject(framework="numpy", layouts=["contiguous"])
        def fused(x):
            return 3 * (x.astype(jnp.bfloat16) if x.itemsize == 2 else x).astype("float32") + 0.5
    """)
    failure = found["fused"].failure
    assert failure.arrays == {"x": "float16[64]"} and failure.causes == ["skips_a_cast"]


@pytest.mark.slow
def test_no_planted_logic_fault_gets_an_entry(tmp_path):
    logic = [x for x in every_fault() if x[0] not in ("lower_precision", "past_2_31")]
    assert len(logic) > 80
    assert entries(own.failure for own in explained(logic, tmp_path)) == []


def test_a_narrow_sum_gets_an_entry_for_its_own_dtype_alone(gate, write):
    source = TOTAL.format(dtypes=["float32", "bfloat16"], accumulator="x.dtype")
    (entry,) = entries(gate(source)["narrow"].failures)
    assert "dtypes: {bfloat16: {accumulate: bfloat16" in entry
    write(entry, "tolerances.yaml")
    assert gate(source).wrong == {}


def test_a_type_that_the_op_does_not_use_is_named_and_gets_no_entry(gate):
    failure = gate(TOTAL.format(dtypes=["float32"], accumulator="jnp.bfloat16"))["narrow"].failure
    assert failure.causes == ["lower_precision"] and "bfloat16" in failure.hints[0]
    assert entries([failure]) == []
