"""FlashInfer-Bench's definitions, workloads and solutions."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import oracle
from oracle.commands.judge.cases import ProblemCases
from oracle.commands.judge.problem_judge import read_problem

DEFINITION = {
    "name": "segment_sum",
    "axes": {
        "groups": {"type": "var"},
        "len_indptr": {"type": "var"},
        "rows": {"type": "var"},
        "width": {"type": "const", "value": 16},
    },
    "constraints": ["len_indptr == groups + 1", "rows == indptr[-1].item()"],
    "inputs": {
        "x": {"shape": ["rows", "width"], "dtype": "float32"},
        "bias": {"shape": ["groups", "width"], "dtype": "float32"},
        "indptr": {"shape": ["len_indptr"], "dtype": "int32"},
        "scale": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"sums": {"shape": ["groups", "width"], "dtype": "float32"}},
    "reference": """
import torch

def run(x, bias, indptr, scale):
    ends = indptr.tolist()
    return torch.stack([x[a:b].sum(0) for a, b in zip(ends, ends[1:])]) * scale + bias
""",
}
KERNEL = """
import triton, triton.language as tl

@triton.jit
def kernel(x, bias, indptr, scale, sums):
    group, at = tl.program_id(0), tl.arange(0, 16)
    total, start = tl.zeros([16], tl.float32), tl.load(indptr + group)
    for row in range(start, {end}):
        total += tl.load(x + row * 16 + at)
    tl.store(sums + group * 16 + at, total * scale + tl.load(bias + group * 16 + at))
"""
GIVEN_OUTPUTS = """
from .kernels import kernel

def run(x, bias, indptr, scale, sums):
    kernel[(len(bias),)](x, bias, indptr, scale, sums)
"""
RETURNING = """
import torch
from kernels import kernel

def run(x, bias, indptr, scale):
    kernel[(len(bias),)](x, bias, indptr, scale, sums := torch.empty_like(bias))
    return sums
"""
IN_CPP = """
#include <torch/extension.h>

using torch::Tensor;

void run(Tensor x, Tensor bias, Tensor indptr, double scale, Tensor sums) {
  auto ends = indptr.cpu();
  auto rows = x.cpu(), total = torch::zeros_like(bias.cpu());
  for (int group = 0; group < bias.size(0); group++) {
    int start = ends.data_ptr<int>()[group], end = ends.data_ptr<int>()[group + 1];
    %s
  }
  sums.copy_(total.to(bias.device()) * scale + bias);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
"""
BY_HAND = """for (int at = 16 * start; at < 16 * end; at++)
      total.data_ptr<float>()[16 * group + at % 16] += rows.data_ptr<float>()[at];"""
BY_TORCH = "total[group].copy_(rows.slice(0, start, end).sum(0));"


def solution(main=GIVEN_OUTPUTS, end="tl.load(indptr + group + 1)", file="main.py", **spec):
    sources = {file: main, "kernels.py": KERNEL.format(end=end)}
    spec = {"language": "triton", "entry_point": f"{file}::run", **spec}
    files = [{"path": path, "content": text} for path, text in sources.items()]
    return json.dumps({"name": "mine", "definition": "segment_sum", "spec": spec, "sources": files})


@pytest.fixture
def definition(write, tmp_path):
    """In the folders of a trace set. Its second workload has a group of nine rows."""
    lines = []
    for number, ends in enumerate([[0, 1, 3], [0, 9, 9, 10]]):
        (tmp_path / "blob").mkdir(exist_ok=True)
        save_file({"ends": np.int32(ends)}, tmp_path / f"blob/{number}.safetensors")
        stored = {"type": "safetensors", "path": f"./blob/{number}.safetensors"}
        inputs = {"x": {"type": "random"}, "scale": {"type": "scalar", "value": 0.3 + number}}
        inputs["indptr"] = {**stored, "tensor_key": "ends"}
        axes = {"groups": len(ends) - 1, "len_indptr": len(ends), "rows": ends[-1]}
        workload = {"uuid": str(number), "axes": axes, "inputs": inputs}
        lines.append(json.dumps({"definition": "segment_sum", "workload": workload}))
    write("\ufeff" + "\r\n".join(lines) + "\r\n\r\n", "workloads/sums/segment_sum.jsonl")
    return write(json.dumps(DEFINITION), "definitions/sums/segment_sum.json")


def test_solutions_are_judged_on_each_workloads_own_tensors(definition):
    judge = oracle.Judge(definition)
    assert judge(solution())
    assert judge(solution(RETURNING.replace("run(x, bias,", "run(bias, x,")))
    own = judge(solution(end="tl.minimum(tl.load(indptr + group + 1), start + 8)"))
    assert own.kind == "value" and "x float32[10, 16]" in own.report and "scale=1.3" in own.report


@pytest.mark.slow
def test_a_pass_names_what_was_not_there(definition, tmp_path):
    shutil.rmtree(tmp_path / "blob")
    own = oracle.Judge(definition)(solution())
    assert own and "not checked: the workloads' own indptr" in own.report
    shutil.rmtree(tmp_path / "workloads")
    own = oracle.Judge(definition)(solution())
    assert own and "not checked: production sizes" in own.report


def test_bad_files_get_a_clear_error(definition, write, tmp_path):
    judge = oracle.Judge(definition)
    for text, verdict, words in [
        ("{}", "inconclusive", "missing required field"),
        (solution(file="kernels.py/main.py"), "inconclusive", "directory"),
        (solution(file="../main.py"), "fail", "outside its solution"),
        (solution(entry_point="other.py::run"), "fail", "entry_point"),
    ]:
        own = judge(text)
        assert own.verdict == verdict and words in own.report
    with pytest.raises(oracle.OracleError, match="not for segment_sum"):
        judge(solution().replace("segment_sum", "gemm"))
    write("version https://git-lfs.github.com/spec/v1", "blob/0.safetensors")
    with pytest.raises(oracle.OracleError, match="git lfs pull"):
        oracle.Judge(definition)
    with pytest.raises(oracle.OracleError, match=r"w\.jsonl:1 is not a FlashInfer-Bench workload"):
        oracle.Judge(definition, workloads=write("[]", "w.jsonl"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ninja"), reason="needs ninja and a C++ compiler")
@pytest.mark.parametrize(("loop", "kind"), [(BY_HAND, None), (BY_TORCH, "no_kernel")])
def test_compiled_code_that_only_calls_torch_has_no_kernel(definition, loop, kind):
    own = oracle.Judge(definition)(solution(IN_CPP % loop, file="main.cpp", binding="torch"))
    assert (own.kind, own.verdict) == (kind, "fail" if kind else "pass"), own.report


@pytest.fixture
def gather(write):
    axes = {name: {"type": "var"} for name in ("num_pages", "count")}
    inputs = {"cache": {"shape": ["num_pages", "page"], "dtype": "float32"}}
    inputs["indices"] = {"shape": ["count"], "dtype": "int32"}
    definition = {
        "name": "gather",
        "axes": {**axes, "page": {"type": "const", "value": 2**15}},
        "inputs": inputs,
        "outputs": {"rows": {"shape": ["count", "page"], "dtype": "float32"}},
        "reference": "def run(cache, indices): return cache[indices]",
    }
    return write(json.dumps(definition), "gather.json")


def test_a_workload_with_nothing_to_index_is_named_and_left_out(gather, write):
    workloads = ({"axes": {"num_pages": n, "count": 2}} for n in (0, 3))
    lines = "\n".join(json.dumps({"definition": "gather", "workload": x}) for x in workloads)
    own = read_problem(gather, write(lines, "w.jsonl")).declare()
    assert [x.dims["num_pages"] for x in own.workloads] == [3]
    assert "'num_pages': 0" in own.unchecked[0]


def test_other_sizes_do_not_gather_more_than_a_small_case_holds(gather):
    problem = read_problem(gather, None)
    counts = [x.recipe.dims["count"] for x in ProblemCases(problem.declare(), 0, 0).others]
    assert 3 < max(counts) <= 2**7


@pytest.mark.slow
def test_a_reference_that_names_the_inputs_in_another_order_gets_them_by_name(definition):
    swapped = DEFINITION["reference"].replace("run(x, bias,", "run(bias, x,")
    definition.write_text(json.dumps({**DEFINITION, "reference": swapped}))
    assert oracle.Judge(definition)(solution())
