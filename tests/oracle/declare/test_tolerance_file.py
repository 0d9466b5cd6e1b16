import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import oracle
from oracle import Array, OracleError
from oracle.declare.tolerance_file import policy_for
from oracle.declare.tolerances import Tolerance, ToleranceEntry
from oracle.suite import quantize_e4m3

X = {"x": Array("rows cols")}
BOMB = "version: 1\nops:\n  a0: &a0 {}\n" + "".join(
    f"  a{n + 1}: &a{n + 1} {{outputs: {{x: *a{n}, y: *a{n}, z: *a{n}}}}}\n" for n in range(40)
)


def identity(x):
    return x


@pytest.fixture
def policy(write):
    op = oracle.op(inputs=X, name="mine")(identity)
    return lambda text: policy_for(op, write(text, "tolerances.yaml"))


def test_overrides_apply_in_order(policy):
    found = policy("""
        version: 1
        defaults: {as_written: true}
        ops:
          mine:
            why: a reason
            slack: 2
            dtypes: {BF16: {slack: 3, compute: torch.bfloat16}}
            outputs: {"grad:x": {atol: 1e-3, rtol: 0}}
            subjects: {fast: {slack: 4, dtypes: {float32: {matmul: {operands: tf32}}}}}
    """).tolerance
    assert found("slow", "float32", "out") == Tolerance(as_written=True, slack=2)
    assert found("fast", "bfloat16", "out") == Tolerance(
        as_written=True, slack=4, compute="bfloat16"
    )
    assert found("fast", "float32", "out").operands == "tf32"
    assert found("slow", "float32", "grad:x") == Tolerance("allclose", True, slack=2, atol=1e-3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ops: {}", "version: 1"),
        ("version: 2", "upgrade"),
        ("version: 1\nops: {mine: {compute: ''}}", "ops.mine"),
        ("version: 1\nops: {mine: {slack: 2}}", "ops.mine loosens the check"),
        ("version: 1\nops: {mine: {outputs: {out: {compute: bf16}}}}", "outputs.out loosens"),
        (
            "version: 1\nops: {mine: {slak: 2}}",
            "ops.mine: unknown key 'slak'; did you mean 'slack'",
        ),
        ("version: 1\nop: {}", "did you mean 'ops'"),
        (
            "version: 1\nops: {mien: {rule: exact}}",
            "ops.mien: unknown op 'mien'; did you mean 'mine'",
        ),
        ("version: 1\nops: {mine: exact}", "ops.mine must be a mapping"),
        (
            "version: 1\nops: {mine: {outputs: {y: {slack: .nan}}}}",
            "ops.mine.outputs.y.slack: .* >= 1",
        ),
        ("version: 1\nops: {mine: {atol: nan, rtol: 0, why: x}}", "ops.mine.atol: .* >= 0"),
        ("version: 1\nops: {mine: {dtypes: {bf16: {}, BF16: {}}}}", "repeated"),
        ("version: 1\nops:\n\tmine: {}", "yaml:3: .* indent with spaces"),
        ("version: 1\nops: {mine: {rule: Exakt}}", "ops.mine: unknown rule .* mean 'exact'"),
        ("version: 1\nops: &a {mine: {outputs: *a}}", "aliases"),
        ("version: !!bool maybe", "yaml:1: 'maybe' is no bool"),
        pytest.param(BOMB, "aliases", id="an alias bomb"),
        pytest.param("[" * 5000, "nested too deeply", id="deep"),
        ("version: 1\nops: {mine: {atol: -1, rtol: 0, why: x}}", ">= 0"),
        ("version: 1\nops: {mine: {atol: 1, why: x}}", "go together"),
        ("version: 1\nops: {mine: {}, mine: {}}", "yaml:2: mine is repeated"),
        ("version: [", "tolerances.yaml"),
    ],
)
def test_a_wrong_tolerance_file_says_what_is_wrong(policy, text, words):
    with pytest.raises(OracleError, match=words):
        policy(text)


def test_a_users_op_never_gets_a_built_in_entry():
    mine = oracle.op(inputs=X, name="quantize_e4m3")(
        identity
    )  # the nearest file is the built-in one
    assert policy_for(mine, None).tolerance("", "float32", "out").rule == "envelope"
    assert policy_for(quantize_e4m3, None).tolerance("", "float32", "out").rule == "exact"


def test_a_similar_op_of_another_check_file_is_no_misspelling(policy, write):
    write("@op(inputs={})\ndef mine_2(x): ...", "others/checks.py")
    found = policy("version: 1\nops: {mine_2: {rule: exact}, unrelated: {rule: exact}}")
    assert found.tolerance("", "float32", "out") == Tolerance()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_means_the_same_however_it_was_saved(encoding, newline, tmp_path):
    op, path = oracle.op(inputs=X, name="mine")(identity), tmp_path / "tolerances.yaml"
    for dtype in "bfloat16", "BF16", "bf16", "torch.bfloat16":
        entry = f"    why: &why Café.\n    dtypes: {{{dtype}: {{atol: 1e-3, rtol: 0, why: *why}}}}"
        path.write_text(f"version: 1\nops:\n  mine:\n{entry}\n", encoding, newline=newline)
        assert policy_for(op, path).tolerance("", "bfloat16", "out").atol == 0.001
    for nothing in "", "# nothing yet\n":
        path.write_text(nothing, encoding, newline=newline)
        assert policy_for(op, path).tolerance("", "bfloat16", "out") == Tolerance()


KEYS = st.sampled_from([*ToleranceEntry.__struct_fields__, "operands", "bf16", 1, None])
LEAVES = st.sampled_from([None, True, -1, 2, 1e-3, float("nan"), "1e-3", "exact", "bf16", "", []])


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.recursive(LEAVES, lambda inner: st.dictionaries(KEYS, inner, max_size=3), max_leaves=6))
def test_any_entry_is_sound_or_an_error_that_names_its_place(policy, entry):
    text = yaml.safe_dump({"version": 1, "ops": {"mine": entry}}, sort_keys=False)
    try:
        found = policy(text).tolerance("", "bfloat16", "out")
    except OracleError as error:
        assert "tolerances.yaml: ops.mine" in str(error)
    else:
        assert found.slack >= 1 and found.atol >= 0 and found.rtol >= 0
