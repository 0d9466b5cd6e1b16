"""What users stored in version 1 of each format must open in every later release."""

import json
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from oracle import OracleError
from oracle.model.result import Result
from oracle.storage.case_files import read_case_file

STORED = Path(__file__).with_name("stored")
REPORT = json.loads((STORED / "report_v1.json").read_text())


def holds(now, then):
    """Whether all that was stored is still there. Later versions may add keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return now == then


def test_a_report_loads_whole():
    assert REPORT["version"] == 1 and len(REPORT["results"]) == 2
    for stored in REPORT["results"]:
        assert holds(json.loads(msgspec.json.encode(msgspec.convert(stored, Result))), stored)


def test_a_case_file_fails_as_it_did(gate, lasting_workers):
    stored = REPORT["results"][1]["failure"]
    file = read_case_file(STORED / stored["case_file"])
    assert file.cotangents["out"].shape == (2, 2)
    found = gate(STORED / "checks.py", files=[file])
    assert found.wrong == {"in_memory_order": "value"}
    failure = found["in_memory_order"].failure
    for key in "dims", "arrays", "scalars", "layouts":
        assert getattr(failure, key) == stored[key]
    short = replace(file, cotangents={"out": file.cotangents["out"][:1]})
    with pytest.raises(OracleError, match=r"safetensors does not fit scale: the cotangent of out"):
        gate(STORED / "checks.py", files=[short])
