"""Gates each KernelBench model as its own reference, and again with its output scaled by 1.001.

    python -m benchmarks.kernelbench FOLDER... [--full] [--cases N] [--jobs N] [--only TEXT]

A folder holds problems, as KernelBench's `level1` does. The first must pass, and the second fail.
Each finished problem is added to the log, and a run that is started again skips those.
"""

import argparse
import ast
import contextlib
import copy
import io
import json
import multiprocessing
import os
import re
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import torch

import oracle

FLOORS = 8, 16, 32, 64  # the least that a reduced size may be, in the order to try


class Reduced(ast.NodeTransformer):
    """Brings down each size that a problem's file assigns to a name."""

    def __init__(self, floor, spread):
        self.floor, self.spread, self.is_size = floor, spread, False

    def visit_Assign(self, node):
        self.is_size = not re.search(
            "kernel|stride|padd|dilat|scal|val|fact", ast.unparse(node.targets)
        )
        self.generic_visit(node)
        self.is_size = False
        return node

    def visit_ClassDef(self, node):
        return node

    def visit_Constant(self, node):
        if self.is_size and type(node.value) is int and node.value > self.floor:
            times = 1 + node.value.bit_length() % self.spread
            return ast.copy_location(ast.Constant(self.floor * times), node)
        return node


def built(path, tree, device):
    scope = {"__name__": "problem"}
    exec(compile(tree, str(path), "exec"), scope)
    torch.manual_seed(0)
    with torch.device(device), torch.no_grad():
        model, inputs = scope["Model"](*scope["get_init_inputs"]()).eval(), scope["get_inputs"]()
        return model, inputs, model(*inputs)


def problem(path, is_full, device):
    """The model, its inputs and its output."""
    tree = ast.parse(path.read_text())
    if is_full:
        return built(path, tree, device)
    for floor, spread in ((floor, spread) for floor in FLOORS for spread in (3, 2, 1)):
        with contextlib.suppress(RuntimeError, ValueError, AssertionError, IndexError):
            return built(path, Reduced(floor, spread).visit(copy.deepcopy(tree)), device)
    raise ValueError("it runs at no reduced size")


class Kernel(torch.nn.Module):
    """A copy of a model, with TF32 off and its output scaled."""

    def __init__(self, model, scale):
        super().__init__()
        self.model, self.scale = copy.deepcopy(model), scale

    def forward(self, *inputs):
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        y = self.model(*inputs)
        return y * self.scale if self.scale != 1 else y


def verdict(kernel, model, inputs, cases):
    """The gate's verdict, and its report."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            # cuDNN's transposed convolutions add with atomics.
            options = {"deterministic": not torch.cuda.is_available(), "cases": cases}
            options["fail_fast"] = kernel.scale != 1
            return "pass", oracle.verify(kernel, model, *inputs, **options).report
    except oracle.Mismatch as error:
        return str(error).split()[0].lower(), str(error)
    except oracle.OracleError as error:
        return "error", str(error)


def job(path, options):
    start = time.monotonic()
    torch.set_num_threads(1)
    model, inputs, output = problem(path, options.full, options.device)
    record = {"problem": f"{path.parent.name}/{path.stem}"}
    record["own"], record["report"] = verdict(Kernel(model, 1), model, inputs, options.cases)
    if options.full and "own sizes are too large" in record["report"]:
        record["own"] = "not at its own sizes"
    if output.is_floating_point() and output.any() and not options.full:
        record["scaled"], text = verdict(Kernel(model, 1.001), model, inputs, options.cases)
        record["report"] += "" if record["scaled"] == "fail" else f"\nscaled: {text}"
    return record | {"seconds": round(time.monotonic() - start)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--full", action="store_true", help="at the problems' own sizes")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--cases", type=int)
    parser.add_argument("--only", default="", help="a pattern for the names")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--log", type=Path, default=Path(".oracle/kernelbench.jsonl"))
    options = parser.parse_args()
    options.log.parent.mkdir(parents=True, exist_ok=True)
    options.log.touch()
    records = [json.loads(line) for line in options.log.read_text().splitlines()]
    paths = {
        f"{x.parent.name}/{x.stem}": x
        for folder in options.folders
        for x in sorted(folder.glob("*.py"))
    }
    done = {record["problem"] for record in records}
    left = [x for name, x in paths.items() if name not in done and re.search(options.only, name)]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for future in as_completed([pool.submit(job, path, options) for path in left]):
            records.append(future.result())
            with options.log.open("a") as log:
                print(json.dumps(records[-1]), file=log)
    for record in records:
        if record["own"] != "pass" or record.get("scaled", "fail") != "fail":
            print(f"{record['problem']}\n{record['report']}\n")
    for key in "own", "scaled":
        print(key, dict(Counter(record[key] for record in records if key in record)))


if __name__ == "__main__":
    main()
