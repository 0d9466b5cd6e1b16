"""Case files as people make them, and as they go wrong."""

import io
import json
import os
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from oracle import OracleError
from oracle.storage.captured import cases_in
from oracle.storage.case_files import read_case_file
from oracle.suite import quantize_e4m3, swiglu_qdq

X = torch.arange(64.0).reshape(32, 2).T
WRITERS = {
    "safetensors": lambda x, file: safetensors.torch.save_file({"x": x.contiguous()}, file),
    "npz": lambda x, file: np.savez(file, x=x.numpy().astype(">f4"), group=32, rule="ceil"),
    "compressed npz": lambda x, file: np.savez_compressed(file, x=x.numpy()),
    "torch": lambda x, file: torch.save({"x": torch.nn.Parameter(x), "group": 32}, file),
    "old torch": lambda x, file: torch.save({"x": x}, file, _use_new_zipfile_serialization=False),
}
many = settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "case.npz"  # the name tells nothing


@pytest.fixture
def plain(tmp_path):
    def read(metadata=None, **arrays):
        save_file(arrays, tmp_path / "plain.safetensors", metadata)
        return read_case_file(tmp_path / "plain.safetensors")

    return read


def test_a_plain_file_runs_under_each_scalar_that_fits(plain):
    cases = cases_in(quantize_e4m3, plain(x=np.ones((2, 96), np.float32), blocked=np.array(True)))
    assert [case.scalars["rule"] for case in cases] == list(quantize_e4m3.choices["rule"])
    assert {(c.scalars["group"], c.scalars["blocked"], c.dims["cols"]) for c in cases} == {
        (32, True, 96)
    }


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"up": np.ones((2, 64), np.float32)}, r"up has shape \[2, 64\]"),
        ({"up": np.ones((2, 32), np.float16)}, "up is float16"),
        ({"weight": np.ones((2, 1), np.float32)}, r"not \[rows\]"),
        ({"cotangent:typo": np.ones(1)}, "plain.safetensors .* cotangent's name: 'typo'"),
        ({"extra": np.ones(1)}, "it holds"),
        ({"metadata": {"kernel_oracle": '{"version": 2}'}}, "upgrade"),
        ({"metadata": {"kernel_oracle": '{"layouts": {"up": "odd"}}'}}, "unknown layout"),
        ({"metadata": {"kernel_oracle": "{"}}, "not JSON"),
        (
            {"metadata": {"kernel_oracle": '{"repeat": {"dim": "rows", "size": 9999999999}}'}},
            "limit",
        ),
    ],
)
def test_a_file_that_does_not_fit_says_why(plain, change, words):
    matrix = np.ones((2, 32), np.float32)
    with pytest.raises(OracleError, match=words):
        cases_in(
            swiglu_qdq, plain(**{"gate": matrix, "up": matrix, "weight": matrix[0, :2], **change})
        )


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_gives_the_same_case_and_no_part_of_one_loads(kind, path):
    WRITERS[kind](X, path)
    case = cases_in(quantize_e4m3, read_case_file(path))[0]
    assert (
        case.dims == {"rows": 2, "cols": 32} and case.arrays["x"].tobytes() == X.numpy().tobytes()
    )
    whole = path.read_bytes()
    for size in 0, 1, 9, len(whole) // 2, len(whole) - 5:
        path.write_bytes(whole[:size])
        with pytest.raises(OracleError, match=r"case\.npz: .*; save"):
            read_case_file(path)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "bool"])
def test_torchs_types_and_scalars_keep_their_values(dtype, path):
    x = X.to(getattr(torch, dtype))
    torch.save({"x": x, "one": x[1, 1], "none": x[:0], "rule": "ceil"}, path)
    file = read_case_file(path)
    assert file.arrays["x"].dtype.name == dtype and file.header.scalars == {"rule": "ceil"}
    assert file.arrays["x"].astype(float).tolist() == x.float().tolist()
    assert (file.arrays["one"].shape, file.arrays["none"].shape) == ((), (0, 32))


@pytest.mark.parametrize("kind", ["npz", "torch"])
def test_nothing_is_unpickled(kind, path, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    if kind == "npz":
        np.savez(path, x=np.array([Trap()]))
    else:
        torch.save({"x": Trap()}, path)
    with pytest.raises(OracleError, match="holds objects"):
        read_case_file(path)
    assert not (tmp_path / "sprung").exists()


def test_a_small_file_that_claims_terabytes_is_refused(path):
    header = io.BytesIO()
    claim = {"descr": "<f4", "fortran_order": False, "shape": (2**20, 2**20)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(OracleError, match="the limit is 4 GiB"):
        read_case_file(path)
    torch.save({"x": torch.ones(1).expand(2**20, 2**20)}, path)
    with pytest.raises(OracleError, match="the limit is 4 GiB"):
        read_case_file(path)


KEYS = st.sampled_from(["rows", "cols", "x", "group", "dim", "size", "params", "config"])
LEAVES = st.sampled_from([None, True, -1, 0, 2, 32, 2**70, 0.5, "rows", "padded", [], {}])
FIELDS = st.sampled_from(["version", "op", "dims", "scalars", "layouts", "repeat", "tuning"])


@many
@given(st.dictionaries(FIELDS, LEAVES | st.dictionaries(KEYS, LEAVES, max_size=2), max_size=2))
def test_any_metadata_gives_the_files_own_case_or_a_clear_error(plain, fields):
    try:
        file = plain({"kernel_oracle": json.dumps(fields)}, x=np.ones((2, 32), np.float32))
        assert cases_in(quantize_e4m3, file)[0].dims == {"rows": 2, "cols": 32}
    except OracleError as error:
        assert "plain.safetensors" in str(error)


@many
@given(st.sampled_from(["safetensors", "npz", "compressed npz"]), st.data())
def test_a_damaged_byte_gives_arrays_or_a_clear_error(path, kind, data):
    WRITERS[kind](X, path)
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    try:
        assert all(x.size in (1, 64) for x in read_case_file(path).arrays.values())
    except OracleError as error:
        assert "case.npz" in str(error)
