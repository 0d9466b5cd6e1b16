"""A subclass of `Property` is all that it takes to add one, and the runner never changes."""

from dataclasses import dataclass, replace

from oracle.cases.repeat import make_case
from oracle.cases.sweep import gate_recipes
from oracle.declare.targets import find_ops
from oracle.engine import Engine
from oracle.gate.properties.base import Property, differences
from oracle.gate.settings import Settings
from oracle.model.case import Sample
from oracle.model.problem import Kind, Problem

SOURCE = """
@op(inputs={"x": Array("n", ["float32"], range=(1, 2))})
def sine(x):
    return jnp.sin(x)

@sine.subject(framework="numpy", claims=["odd"])
def odd_right(x):
    return np.sin(x)

@sine.subject(framework="numpy", claims=["odd"])
def odd_wrong(x):
    return np.nextafter(np.sin(x), np.float32(np.inf))
"""


@dataclass(frozen=True)
class Odd(Property):
    """Negating the input negates the output, to the bit."""

    claim = "odd"

    cases: int = 0

    def test(self, run):
        negated = run.run(replace(run.case, arrays={"x": -run.case.arrays["x"]}))
        if negated.obstacle:
            return self, negated.obstacle
        mirrored = {"out": Sample(-negated.results[0]["out"].period)}
        for name, message in differences(run.outcome.results[0], mirrored, "the negated input"):
            return self, Problem(Kind.DIFFERENT_BITS, message, name)
        return replace(self, cases=self.cases + 1), None

    def held(self):
        yield f"odd in {self.cases} cases"


def test_a_new_property_is_tested_reported_and_shrunk(gate):
    found = gate(SOURCE, cases=8)
    assert found.wrong == {"odd_wrong": "different_bits"}
    assert found["odd_right"].claims == ["odd in 8 cases"]
    assert found["odd_wrong"].failure.dims == {"n": 1}


def test_a_case_is_counted_in_its_attempt_and_not_in_the_runner(write):
    ((check, _),) = find_ops([str(write(SOURCE))]).values()
    with Engine(Settings()) as engine:
        runner, _ = engine.runner(check).load()
        attempt = runner.attempt(make_case(runner.domain, gate_recipes(runner.domain, 0, 1)[0]))
    assert Odd(0) in runner.history.properties
    assert Odd(1) in runner.after(attempt).history.properties
