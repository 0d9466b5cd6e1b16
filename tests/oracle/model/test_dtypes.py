"""Each row of the dtype table, through every stage. A new row needs no test of its own."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors

from oracle import Array
from oracle.cases.values import ReferenceFacts, families_of, make_values
from oracle.model.case import Case
from oracle.model.dtypes import RECORDS, bit_width, dtype_name, is_float
from oracle.storage import tensor_files
from oracle.storage.case_files import encode_case, read_case_file

every_row = pytest.mark.parametrize("row", RECORDS.values(), ids=lambda row: row.name)


def filled(row, family="normal"):
    spec, facts = Array("", [row.name]), ReferenceFacts(exponent=64)
    return make_values(np.random.default_rng(0), spec, (3, 37), row.numpy, family, facts)


@every_row
def test_it_can_be_named_and_is_described_as_numpy_has_it(row):
    for spelling in row.name, row.numpy, row.numpy.type, f"torch.{row.name}", *row.aliases:
        assert dtype_name(spelling) == row.name
    assert is_float(row.numpy) == (row.kind == "float")
    if row.kind != "bool":
        info = ml_dtypes.finfo if row.kind == "float" else ml_dtypes.iinfo
        assert bit_width(row.numpy) == info(row.numpy).bits


@every_row
def test_it_can_be_filled_from_every_family(row):
    for family in families_of(Array("", [row.name]), [row.name]):
        values = filled(row, family)
        assert (values.shape, values.dtype) == ((3, 37), row.numpy)
        assert np.isfinite(values.astype(np.float64)).all(), family
    assert len(np.unique(filled(row).astype(np.float64))) > 1


def assert_read_back(array, path):
    path.write_bytes(encode_case("op", Case({"x": array}, {}, {}, cotangents={"out": array})))
    file = read_case_file(path)
    for read in file.arrays["x"], file.cotangents["out"]:
        assert (read.dtype, read.shape) == (array.dtype, array.shape)
        assert read.tobytes() == array.tobytes()
    return {name: own["dtype"] for name, own in safetensors.deserialize(path.read_bytes())}


@every_row
def test_it_is_saved_and_read_back(row, tmp_path):
    stored = assert_read_back(filled(row), tmp_path / "case")
    assert stored.get("x") == row.stored_as


def test_a_dtype_that_safetensors_lacks_is_saved_as_its_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(tensor_files, "_AS_BITS", {"bfloat16"})
    stored = assert_read_back(np.arange(6).astype(ml_dtypes.bfloat16), tmp_path / "case")
    assert stored == {"x@bfloat16": "U16", "cotangent:out@bfloat16": "U16"}


@every_row
def test_a_right_kernel_passes_and_a_wrong_one_fails(row, gate, unshrunk):
    source = f"""
        @op(inputs={{"x": Array("rows cols", ["{row.name}"])}})
        def reverse(x):
            return x[:, ::-1]

        reverse.subject(framework="numpy", name="right")(lambda x: x[:, ::-1].copy())
        reverse.subject(framework="numpy", name="wrong")(lambda x: x[::-1].copy())
    """
    found = gate(source, cases=12)
    assert found.wrong == {"wrong": "value"}
    assert read_case_file(Path(found["wrong"].failure.case_file)).arrays["x"].dtype == row.numpy
