from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import oracle
from oracle import Array, DeclarationError, Dim, OneOf, Size, Stepper
from oracle.cases import Domain
from oracle.cases.sweep import gate_recipes
from oracle.gate.properties.resume import choose_cuts
from oracle.model.case import Case
from oracle.model.result import WIDTH, Failure
from oracle.storage.case_files import encode_case, read_case_file

# A leaky sum of a force. `y` trails `x` by a step, and the clock is an integer of rank 0.
LEAKY = """
def leaky(x, y, clock, force, steps):
    def step(state, push):
        x, y, clock = state
        return (0.75 * x + push + clock % 3, x, clock + 1), x[0]
    (x, y, clock), heard = jax.lax.scan(step, (x, y, clock), force)
    return {"heard": heard, "y": y, "x": x, "clock": clock}

def declare(steps, name="leaky", **options):
    inputs = {"x": Array("n", range=(-4, 4)), "y": Array("n"), "steps": steps}
    inputs["clock"] = Array("", dtypes=["int32"], range=(0, 50))
    inputs["force"] = Array("steps n", range=(-4, 4))
    dims = {"n": Dim(max=3), **options.pop("dims", {})}
    return op(inputs=inputs, name=name, dims=dims, stepper=Stepper("steps"), **options)(leaky)

def run(x, y, clock, force, steps, held=np.float32, slips_at=None):
    x, heard = x.astype(held), np.empty(steps, np.float32)
    for k in range(steps):
        heard[k], y = x[0], x.astype(np.float32)
        x = held(0.75) * x + force[k] + held((int(clock) + k) % 3) + held(k + 1 == slips_at)
    clock = np.asarray(clock + steps, np.int32)
    return {"heard": heard, "y": y, "x": x.astype(np.float32), "clock": clock}

def add(to, name, how={}, **options):
    def kernel(x, y, clock, force, steps, **params): return run(x, y, clock, force, steps, **how, **params)
    to.subject(framework="numpy", name=name, **options)(kernel)
"""  # noqa: E501


def test_right_steppers_pass_and_one_that_depends_on_the_cut_fails(gate, lasting_workers):
    source = LEAKY + """
short = declare(Size("steps"), dims={"steps": Dim(min=0, max=6)}, cases=12)
add(short, "right")
add(short, "wider", {"held": np.float64})
add(short, "wider_and_may_vary", {"held": np.float64}, deterministic=False)
add(short, "wider_in_one_tuning", params={"held": [np.float32, np.float64]})
add(short, "never_cut", dims={"steps": Dim(values=[5])})

@short.subject(framework="numpy", dims={"steps": Dim(multiple_of=2)})
def in_pairs(x, y, clock, force, steps):
    assert steps % 2 == 0
    return run(x, y, clock, force, steps)

written = declare(OneOf(5), "written", writes=["x", "y", "clock"], cases=6)

@written.subject(framework="numpy", out=["heard"], scratch={"spare": "steps"})
def in_place(x, y, clock, force, steps, heard, spare):
    assert len(spare) == steps
    after = run(x, y, clock, force, steps)
    heard[:], y[:], x[:], clock[...] = after.values()

@written.subject(framework="numpy", deterministic=False)
def wrong_in_short_calls(x, y, clock, force, steps):
    after = run(x, y, clock, force, steps, slips_at=steps if steps < 5 else None)
    heard, y[:], x[:], clock[...] = after.values()
    return heard
"""  # fmt: skip
    found = gate(source)
    wrong = ["wider", "wider_in_one_tuning", "wrong_in_short_calls"]
    assert found.wrong == dict.fromkeys(wrong, "cut_dependent")
    assert (found["right"].cases, found["right"].unchecked) == (12, [])
    assert not found["in_pairs"].unchecked and not found["in_place"].unchecked
    assert "cut and resumed" in found["never_cut"].unchecked[0]

    failure = found["wider"].failure
    assert f"run as {failure.cuts[0]} + " in failure.message
    assert failure.first_wrong.step > failure.cuts[0]
    file = read_case_file(Path(failure.case_file))
    again = gate(source, subjects=["wider"], files=[file])["wider"].failure
    assert (again.message, again.first_wrong) == (failure.message, failure.first_wrong)


def test_a_failure_names_its_first_step_and_field(gate, lasting_workers, tmp_path):
    source = LEAKY + """
add(declare(OneOf(8), cases=1), "third", {"slips_at": 3})
add(declare(OneOf(20), "longer", cases=1), "late", {"slips_at": 13})
even = declare(Size("steps"), "even", dims={"steps": Dim(values=[12], multiple_of=4)}, cases=1)
add(even, "by_fours", {"slips_at": 8})
"""  # fmt: skip
    found = gate(source)
    assert "first wrong after step 3 of 8, in x; then also heard, y" in [
        *found["third"].failure.lines()
    ]
    assert found["late"].failure.first_wrong.step == 13
    assert "one of steps 5 to 8 of 12, in x" in str(found["by_fours"].failure.first_wrong)

    ones = np.ones(2, np.float32)
    arrays = {"x": ones, "y": ones, "clock": np.array(7, np.int32), "force": np.stack([ones] * 8)}
    path = tmp_path / "saved.safetensors"
    path.write_bytes(encode_case("leaky", Case(arrays, {"steps": 8}, {"n": 2})))
    failure = gate(source, files=[read_case_file(path)])["third"].failure
    assert failure.first_wrong == found["third"].failure.first_wrong
    assert "clock=7   steps=8" in next(failure.lines())


BUILT = """
def build(rng, dims):
    return {"x": rng.random(2, np.float32), "force": rng.random(dims.k, np.float32), "steps": dims.k}

@op(build=build, dims={"k": Dim(values=[4])}, stepper=Stepper("steps", per_step=PER_STEP), cases=2)
def pushed(x, force, steps):
    for k in range(steps):
        x = x + force[k]
    return RESULT

@pushed.subject(framework="numpy")
def right(x, force, steps): return pushed(x, force, steps)
"""  # noqa: E501


def built(per_step, result="{'x': x}"):
    return BUILT.replace("PER_STEP", repr(per_step)).replace("RESULT", result)


def test_a_reference_that_cannot_be_resumed_is_no_fault_of_the_kernels(gate, lasting_workers):
    with pytest.raises(DeclarationError, match=r"reference's own x changes when 4 .* per_step"):
        gate(built([]))


def test_a_built_force_is_cut_too_and_the_callers_count_of_cases_wins(gate):
    result = gate(built(["force"]), cases=3)["right"]
    assert (result.verdict, result.cases, result.unchecked) == ("pass", 3, [])


@pytest.mark.parametrize(
    ("per_step", "result", "message"),
    [
        (["x"], "{'x': x}", r"x is in per_step, but has shape \[2\]"),
        (["force"], "{'x': x[:1]}", "cannot be handed back"),
        (["force"], "{'x': x, 'energy': x @ x}", "one entry a step"),
        (["force"], "{'x': x, 'steps': steps}", "must be an array"),
    ],
)
def test_results_that_do_not_fit(gate, per_step, result, message):
    with pytest.raises(DeclarationError, match=message):
        gate(built(per_step, result))


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ({}, {"stepper": Stepper("step")}, "input in the Stepper's steps"),
        ({}, {"stepper": Stepper("steps", per_step=["f"])}, "array in the Stepper's per_step"),
        ({}, {"stepper": "steps"}, "must be an oracle.Stepper"),
        ({}, {"cases": 0}, "positive integer"),
        ({}, {"dims": {"k": Dim(independent=True)}}, "cannot be independent"),
        ({"steps": OneOf(0.5)}, {}, "OneOf of counts"),
        ({"steps": Size("2*k")}, {}, "Size of one dimension"),
        ({"x": Array("n k")}, {}, "the shape of x depends on k"),
    ],
)
def test_declarations_that_do_not_fit(inputs, options, message):
    inputs = {"x": Array("n"), "steps": Size("k"), **inputs}
    with pytest.raises(DeclarationError, match=message):
        oracle.op(inputs=inputs, **{"stepper": Stepper("steps"), **options})(lambda x, steps: x)


def domain_of(op):
    return Domain(op, op.subject(framework="numpy", name="kernel")(op.reference.function))


def test_a_long_run_is_cut_at_many_places():
    inputs = {"x": Array("n"), "steps": OneOf(44100)}
    domain = domain_of(oracle.op(inputs=inputs, stepper=Stepper("steps"))(lambda x, steps: x))
    cases = (Case({"x": np.float32([x])}, {"steps": 44100}, {"n": 1}) for x in range(40))
    cuts = {choose_cuts(domain, case) for case in cases}
    assert len(cuts) > 20 and {len(own) for own in cuts} == {1, 2}
    assert {1, 44099} <= {own[0] for own in cuts}


def test_a_built_op_meets_each_size_once_and_only_layouts_that_differ():
    def build(rng, dims):
        return {"x": np.zeros(dims.n, np.float32), "rate": np.zeros((), np.float32)}

    domain = domain_of(oracle.op(build=build, dims={"n": Dim(max=600)})(lambda x, rate: x))
    sweep = gate_recipes(domain, seed=0)[:-16]
    assert {name for recipe in sweep for name in recipe.layouts} == {"x"}
    assert [recipe.dims["n"] for recipe in sweep].count(513) == 1
    assert [recipe.dims["n"] for recipe in sweep].count(600) == 2  # as an edge, and as large


def test_many_inputs_are_wrapped():
    values = {f"constant_{n}": "0.125" for n in range(40)}
    arrays = {"x": "float32[3]", **dict.fromkeys(values, "float32[]")}
    failure = Failure("value", "wrong", "x", {}, arrays, {"steps": 2}, {}, [], None)
    *lines, _ = replace(failure, values=values).lines()
    assert max(map(len, lines)) <= WIDTH and len(lines) < 12
    shown = ["x float32[3]", *(f"{name}=0.125" for name in values), "steps=2"]
    assert "   ".join(lines) == "   ".join(shown)


def test_hints_for_a_wrong_count_and_for_a_late_fault(gate, lasting_workers):
    source = """
@op(inputs={"x": Array("3", range=(1, 2)), "steps": OneOf(2)}, stepper=Stepper("steps"), cases=1)
def fade(x, steps):
    return {"x": jax.lax.fori_loop(0, steps, lambda _, x: 0.75 * x, x)}

@fade.subject(framework="numpy")
def even_only(x, steps):
    return {"x": x * 0.75 ** (steps - steps % 2)}

@fade.subject(framework="numpy")
def slips_late(x, steps):
    return {"x": x * 0.75**steps * (1.0001 if steps > 1 else 1)}
"""  # fmt: skip
    found = gate(source)
    odd, late = found["even_only"].failure, found["slips_late"].failure
    assert odd.first_wrong.step == 1 and "steps=1 is wrong too" in odd.hints[0]
    assert late.first_wrong.step == 2 and "float16" not in str(late.hints)


def test_a_trusted_function_in_float64_gets_its_first_wrong_step(gate):
    source = """
def trusted(x, y, clock, force, steps):
    results = run(x, y, clock, force, steps, slips_at=4)
    return {**results, "x": results["x"].astype(float)}

add(declare(Size("steps"), dims={"steps": Dim(values=[6])}, agrees_with=trusted), "right")
"""
    with pytest.raises(DeclarationError, match="first wrong after step 4 of 6"):
        gate(LEAKY + source)
