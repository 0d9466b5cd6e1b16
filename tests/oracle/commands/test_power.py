"""`oracle power`."""

import json

from oracle.commands.power import power_of
from oracle.commands.power.faults import faults_in
from oracle.declare.targets import find_ops
from oracle.gate.settings import Settings
from oracle.gate.subject_run import silently

SOURCE = """
def meaning(x, y):
    h = jnp.minimum(x, 10.0)
    h = jnp.exp(h / 4) - y
    return h.astype(jnp.bfloat16), h + h.sum(1, keepdims=True)

def declared(name, **options):
    inputs = {"x": Array("rows cols", **options), "y": Array("rows cols")}
    return op(name=name, inputs=inputs, dims={"rows": Dim(max=3), "cols": Dim(max=70)})(meaning)

whole = declared("whole")
narrow = declared("narrow", range=(-1, 1))
loose = declared("loose")
"""
LOOSE = "version: 1\nops: {loose: {compute: bfloat16, why: A test.}}"
KINDS = {
    "a lost term", "a narrower intermediate", "a truncating cast", "a missing clamp",
    "swapped operands", "a zeroed tail",
}  # fmt: skip


def test_every_kind_is_planted_and_caught(write, monkeypatch):
    planted = set()

    def noting(graph):
        planted.update(found := faults_in(graph))
        return found

    monkeypatch.setattr("oracle.commands.power.faults_in", noting)
    op = next(op for op in find_ops([str(write(SOURCE))]) if op.name == "whole")
    power = power_of(op, Settings(), silently)
    assert {fault.kind for fault in planted} == KINDS
    assert power.planted == len(planted) and not power.missed


def test_it_lists_what_the_inputs_and_the_tolerance_let_through(write, cli, tmp_path):
    lines = write(SOURCE).read_text().splitlines()
    write(LOOSE, "tolerances.yaml")
    done = cli("power", "checks.py", "--op=narrow", "--op=loose", "--cases=40", "--json=p.json")
    assert done.returncode == 0, done.stderr
    narrow, loose = json.loads((tmp_path / "p.json").read_text())["power"]

    (missed,) = narrow["missed"]
    place = f"checks.py:{lines.index('    h = jnp.minimum(x, 10.0)') + 1}"
    assert (missed["source"], missed["kind"], missed["changed"]) == (place, "a missing clamp", 0)
    assert f"{place}: a missing clamp (min) in `jnp.minimum(x, 10.0)`" in done.stdout

    assert "a narrower intermediate" in {x["kind"] for x in loose["missed"] if x["changed"]}
    assert "a lost term" not in {x["kind"] for x in loose["missed"]}
    assert "the tolerance lets these through" in done.stdout
