"""`oracle tighten`, and the gate that holds subjects to its record."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from oracle.cases import Domain
from oracle.cases.accuracy import accuracy_recipes
from oracle.cases.repeat import make_case
from oracle.commands.tighten.record import record
from oracle.commands.tighten.yaml_edit import with_values
from oracle.declare.targets import find_ops
from oracle.declare.tolerance_file import policy_for, read_tolerances
from oracle.engine import Engine
from oracle.errors import OracleError
from oracle.gate.settings import Settings
from oracle.model.error_size import ErrorSize, Measured

ROOT_OF = """
import os

@op(inputs={"x": Array("n", range=(1, 100))}, dims={"n": Dim(max=2000)})
def root(x):
    return x**0.5 + x**0.25

@root.subject(framework="numpy")
def kernel(x):
    x = x.astype(float)
    return ((x**0.5 + x**0.25) * (1 + float(os.environ.get("OFF_BY", 0)))).astype("float32")
"""
NOTES = "# Grüße\nversion: 1   # the format\nops:\n  root: {slack: 2, why: 'a: b'}  # kept\n"
PLACE = Measured("cpu", "float32", "out", "normal")


@pytest.fixture
def check(write):
    (((own,),),) = [find_ops([str(write(ROOT_OF))]).values()]
    return own


def test_a_loss_within_the_envelope_fails_once_accuracy_is_recorded(cli, write, tmp_path):
    write(ROOT_OF)
    loses = {"OFF_BY": str(2.0**-22)}
    assert cli("check", "checks.py", **loses).returncode == 0
    run = cli("tighten", "checks.py")
    assert run.returncode == 0 and "+accuracy:" in run.stdout
    recorded = (tmp_path / "tolerances.yaml").read_bytes()
    assert "as accurate as recorded for cpu" in cli("check", "checks.py", "--seed", 7).stdout

    run = cli("tighten", "checks.py", **loses)
    assert run.returncode == 1 and (tmp_path / "tolerances.yaml").read_bytes() == recorded
    assert cli("check", "checks.py", "--json", "report.json", **loses).returncode == 1
    (result,) = json.loads((tmp_path / "report.json").read_text())["results"]
    assert result["failure"]["kind"] == "less_accurate"
    again = "check", "checks.py", "--case", result["failure"]["case_file"]
    assert (cli(*again, **loses).returncode, cli(*again).returncode) == (1, 0)


def test_a_loss_in_long_rows_alone_fails_and_one_more_rounding_does_not(cli, write):
    write("""
        import os
        import numpy as np

        @op(inputs={"x": Array("rows cols", range=(-9, 9))}, cases=4)
        def mean(x):
            return x.mean(1), x / 3

        @mean.subject(framework="numpy")
        def kernel(x):
            is_in_order = "IN_ORDER" in os.environ and x.shape[1] > 4096
            sums = x.cumsum(1)[:, -1] if is_in_order else x.sum(1, dtype=float).astype(x.dtype)
            return sums / x.shape[1], x * np.float32(1 / 3) if "TIMES" in os.environ else x / 3
    """)
    assert cli("tighten", "checks.py", "--tolerances", "tolerances.yaml").returncode == 0
    assert cli("check", "checks.py", TIMES="1").returncode == 0
    run = cli("check", "checks.py", IN_ORDER="1")
    assert run.returncode == 1 and "long cases" in run.stdout
    assert "accuracy.mean.kernel" in run.stdout


def test_another_way_to_break_ties_is_no_loss(cli, write):
    write("""
        import os
        import jax.numpy as jnp

        @op(inputs={"x": Array("rows 4", dtypes=["bfloat16"])}, grad=["x"], cases=4)
        def largest(x):
            return jnp.abs(x).max(1)

        @largest.subject(framework="torch", device="cpu")
        def kernel(x):
            return x.abs().max(1).values if "FIRST_WINS" in os.environ else x.abs().amax(1)
    """)
    assert "grad:x" in cli("tighten", "checks.py").stdout
    run = cli("check", "checks.py", FIRST_WINS="1")
    assert run.returncode == 0 and "as accurate as recorded" in run.stdout


def test_a_wide_allowance_is_no_tie(write):
    source = """
        @op(inputs={"x": Array("n", dtypes=["float16"]), "beta": OneOf(0.999)}, grad=["x"])
        def decayed(x, beta):
            return x.astype("float32") * (1 - beta), jax.nn.softmax(x.astype("float32"))

        decayed.subject(framework="jax")(decayed.reference.function)
    """
    ((check,),) = find_ops([str(write(source))]).values()
    with Engine(Settings()) as engine:
        runner, _ = engine.runner(check).load()
        _, recipe = next(accuracy_recipes(runner.domain))
        moves = runner.expect(make_case(runner.domain, recipe)).open_by_ties
    assert len(moves) == 3
    assert moves.pop("grad:x").max() <= 2.0**-24  # one subnormal step of float16
    assert max(x.max() for x in moves.values()) < 1e-12


def test_a_record_under_an_ops_former_name_is_an_error(check, tmp_path):
    record(check, {PLACE: ErrorSize(2.0, 8.0)}, Settings())
    path = tmp_path / "tolerances.yaml"
    path.write_text(path.read_text().replace("root:", "roots:"))
    with pytest.raises(OracleError, match=r"accuracy\.roots: unknown op"):
        policy_for(check.op, path)


def test_a_record_for_another_device_claims_nothing(gate, write, check):
    record(check, {PLACE._replace(device="tpu"): ErrorSize(0.01, 0.01)}, Settings())
    result = gate(ROOT_OF, cases=2)["kernel"]
    assert result.verdict == "pass" and "has not recorded for cpu" in " ".join(result.unchecked)


def test_limits_whose_cases_did_not_run_are_not_claimed(gate, check):
    limits = dict.fromkeys([PLACE, PLACE._replace(dtype="float16")], ErrorSize(9, 9))
    record(check, limits, Settings())
    result = gate(ROOT_OF)["kernel"]
    assert not result.claims and "1 of its 2 limits" in " ".join(result.unchecked)


def test_a_limit_is_never_raised(check, tmp_path):
    for usual, relative in (2.0, 8.0), (3.0, 4.0), (1.9, 100.0):
        change = record(check, {PLACE: ErrorSize(usual, relative)}, Settings())
    assert not change
    limits = read_tolerances(tmp_path / "tolerances.yaml").accuracy["root"]["kernel"]
    assert limits == {PLACE: (2.0, 4.0)}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_rest_of_the_file_stays_to_the_byte(check, tmp_path, encoding, newline):
    path, before = tmp_path / "tolerances.yaml", NOTES.replace("\n", newline).encode(encoding)
    path.write_bytes(before)
    record(check, {PLACE: ErrorSize(2.0, 8.0)}, Settings())
    assert path.read_bytes().startswith(before) and read_tolerances(path).accuracy
    text = path.read_bytes().decode(encoding)
    assert text.count("\n") == text.count(newline)


def test_an_alias_is_not_tightened_along_with_its_anchor(check, tmp_path):
    limits = "{cpu: {float32: {out: {normal: [9, 9]}}}}"
    text = f"version: 1\naccuracy:\n  root:\n    kernel: &same {limits}\n    other: *same\n"
    (path := tmp_path / "tolerances.yaml").write_text(text)
    with pytest.raises(OracleError, match="without aliases"):
        record(check, {PLACE: ErrorSize(2.0, 8.0)}, Settings())
    assert path.read_text() == text


def nested(depth):
    names = st.sampled_from(["a", "no", "1", "x: y", "#", "é"])
    pair = st.lists(st.sampled_from([0.5, 2.0, 1e-7, 3e20]), min_size=2, max_size=2)
    return st.dictionaries(names, nested(depth - 1) if depth else pair, min_size=1, max_size=3)


def flat(tree):
    return {(a, b, c): x for a in tree for b in tree[a] for c, x in tree[a][b].items()}


@given(nested(2), nested(2), st.sampled_from([None, False, True]), st.sampled_from([2, 4]))
def test_any_values_merge_into_any_style(old, new, flow, indent):
    text = yaml.safe_dump(old, default_flow_style=flow, indent=indent)
    after = with_values(f"# first\n{text}# last\n", new)
    assert after.startswith("# first\n") and "# last\n" in after
    assert flat(yaml.safe_load(after)) == flat(old) | flat(new)


def test_the_cases_that_stored_limits_refer_to_never_change(write):
    source = """
        @op(inputs={"x": Array("rows cols", dtypes=["float32", "float16"]), "by": OneOf(2, 3)})
        def scale(x, by):
            return x * by

        scale.subject(framework="numpy")(lambda x, by: x * by)
    """
    ((op, (check,)),) = find_ops([str(write(source))]).items()
    domain = Domain(op, check.subject)
    cases = [(name, make_case(domain, recipe)) for name, recipe in accuracy_recipes(domain)]
    shapes = {(*case.arrays["x"].shape, case.scalars["by"]) for _, case in cases}
    assert len(cases) == 20
    assert shapes == {(127, 127, 2), (1021, 4, 3), (4, 1021, 2), (4, 16385, 2)}
    last = {name: float(case.arrays["x"][0, 0]) for name, case in cases}
    assert last.pop("long") == 0.05206298828125
    assert last == {"normal": -0.728515625, "fourfold": -2.9140625, "positive": 0.048492431640625}
