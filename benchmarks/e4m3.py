"""The E4M3 kernels against a copy of the same bytes, and against their peers. Needs a GPU.

    python -m benchmarks.e4m3 [--json FILE]

The oracle judges a sample of each result first. One of ours that fails ends the run; a peer that
fails is timed all the same, and marked.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import triton
from torch import Tensor
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx

import oracle
from benchmarks.profiling import on_cuda
from examples.compiled_swiglu import eager
from optimized import e4m3 as kernels
from optimized.e4m3._tiles import Tiling
from oracle.worker.timing.stopwatch import in_turns
from reference import e4m3 as reference

Call = Callable[[], Any]

DECODE_TOKENS = 64
FORMATS = [(32, "rceil", False), (32, "rceil", True), (128, "float32", False)]
TOKEN_GROUPS = [
    (16384, 7168, 8),
    (131072, 2048, 32),
    (131072, 2048, 256),
    (DECODE_TOKENS, 7168, 8),
]


@dataclass
class Contest:
    """`floors` are bounds on a peer's time. They compute nothing that could be judged."""

    op: str
    size: str
    moved: int  # bytes
    judge: Callable[[Any], None]
    ours: Call
    peers: dict[str, Call] = field(default_factory=dict)
    floors: dict[str, Call] = field(default_factory=dict)


def normal(rows: int, cols: int) -> Tensor:
    return torch.randn(rows, cols, dtype=torch.bfloat16, device="cuda")


def group_ends(tokens: int, groups: int) -> Tensor:
    ends = torch.randint(0, tokens, [groups], dtype=torch.int32, device="cuda").sort().values
    ends[-1] = tokens
    return ends


def sample(array: Tensor, axis: int, whole: int, run: int) -> Tensor:
    """The first, middle and last runs along an axis that stands for `whole` indices."""
    if whole <= 3 * run:
        return array
    runs = array.unflatten(axis, (whole // run, -1))
    picked = [runs.select(axis, index) for index in (0, whole // run // 2, -1)]
    return torch.cat([part.view(torch.uint8) for part in picked], axis).view(array.dtype)


def into(function: Callable[..., Any], *inputs: Any) -> tuple[Call, int]:
    """The `out=` form of a call, and the bytes of its inputs and outputs."""
    out = function(*inputs)
    arrays = [*inputs, *(out if isinstance(out, tuple) else [out])]
    return partial(function, *inputs, out=out), sum(getattr(x, "nbytes", 0) for x in arrays)


def by_rows(op: Callable[..., Any], rows: int, tolerance: str | None, *inputs: Any) -> Any:
    def cut(x: Any) -> Any:
        if isinstance(x, tuple):
            return tuple(map(cut, x))
        return sample(x, 0, rows, 128) if isinstance(x, Tensor) else x

    return lambda result: oracle.assert_matches(cut(result), op, *cut(inputs), tolerance=tolerance)


def by_columns(op: Callable[..., Any], cols: int, *inputs: Any) -> Any:
    def cut(x: Any) -> Any:
        if isinstance(x, tuple):
            return tuple(map(cut, x))
        return sample(x, 1, cols, 32) if isinstance(x, Tensor) and x.ndim == 2 else x

    return lambda result: oracle.assert_matches(cut(result), op, *cut(inputs), tolerance="exact")


def swiglu(rows: int, cols: int) -> Contest:
    gate, up = (4 * normal(rows, 2 * cols)).chunk(2, dim=1)
    inputs = gate, up, torch.rand(rows, device="cuda"), 10.0
    ours, moved = into(kernels.swiglu_qdq, *inputs)

    def narrow_tiles() -> Tensor:
        with patch("optimized.e4m3.swiglu.TILING", Tiling(elements=64, widest=64, warps=2)):
            return ours()

    peers = {
        "64 channels a program": narrow_tiles,
        "torch.compile": partial(torch.compile(eager.function, dynamic=False), *inputs),
    }
    judge = by_rows(reference.swiglu_qdq, rows, None, *inputs)
    return Contest("swiglu_qdq", f"{rows} x {cols}", moved, judge, ours, peers)


def quantization(rows: int, cols: int, group: int, rule: str, blocked: bool) -> Iterator[Contest]:
    size = f"{rows} x {cols}, {rule}/{group}" + ", blocked" * blocked
    inputs = normal(rows, cols), group, rule, blocked
    ours, moved = into(kernels.quantize_e4m3, *inputs)
    compiled = torch.compile(to_mx, dynamic=False)

    def torchao() -> tuple[Tensor, Tensor]:
        mode = ScaleCalculationMode.RCEIL
        scales, codes = compiled(inputs[0], torch.float8_e4m3fn, group, mode, blocked)
        return codes, scales.view(torch.uint8).view(ours.keywords["out"][1].shape)

    peers = {"torchao to_mx, compiled": torchao} if rule == "rceil" else {}
    judge = by_rows(reference.quantize_e4m3, rows, "exact", *inputs)
    yield Contest("quantize_e4m3", size, moved, judge, ours, peers)

    stored = *ours(), group, blocked
    restore, moved = into(kernels.dequantize_e4m3, *stored)
    judge = by_rows(reference.dequantize_e4m3, rows, "exact", *stored)
    yield Contest("dequantize_e4m3", size, moved, judge, restore)


def padding(tokens: int, cols: int, groups: int) -> Iterator[Contest]:
    size = f"{tokens} x {cols}, {groups} groups"
    x, ends = normal(tokens, cols), group_ends(tokens, groups)
    pad, moved = into(kernels.pad_token_groups, x, ends)
    y, starts, padded_ends = pad()
    other = torch.empty_like(y)
    floors = {"zero fill, then a plain copy": lambda: other.zero_()[:tokens].copy_(x)}
    judge = by_columns(reference.pad_token_groups, cols, x, ends)
    yield Contest("pad_token_groups", size, moved, judge, pad, floors=floors)

    unpad, _ = into(kernels.unpad_token_groups, y, ends, starts, tokens)
    judge = by_columns(reference.unpad_token_groups, cols, y, ends, starts, tokens)
    yield Contest("unpad_token_groups", size, 2 * x.nbytes, judge, unpad)  # it reads no padding

    fused, moved = into(kernels.pad_quantize_e4m3, x, ends)
    quantize, _ = into(kernels.quantize_e4m3, y)

    def two_kernels() -> tuple[Tensor, ...]:
        pad()
        return *quantize(), starts, padded_ends

    judge = by_columns(reference.pad_quantize_e4m3, cols, x, ends)
    yield Contest(
        "pad_quantize_e4m3", size, moved, judge, fused, {"pad, then quantize": two_kernels}
    )


def contests() -> Iterator[Contest]:
    for rows, cols in (16384, 2048), (32768, 4096), (DECODE_TOKENS, 2048):
        yield swiglu(rows, cols)
    for format in FORMATS:
        yield from quantization(16384, 7168, *format)
    for rows, cols in (16384, 2048), (32768, 4096), (131072, 2048), (DECODE_TOKENS, 7168):
        yield from quantization(rows, cols, *FORMATS[0])
    for sizes in TOKEN_GROUPS:
        yield from padding(*sizes)


def measure(contest: Contest) -> dict[str, Any]:
    contest.judge(contest.ours())
    others = dict(contest.floors)
    for name, call in contest.peers.items():
        try:
            contest.judge(call())
            others[name] = call
        except oracle.Mismatch:
            others[f"{name} (fails the oracle)"] = call
    cuda, stopwatch = on_cuda()
    calls = {"ours": contest.ours, "copy": cuda.copier(contest.moved // 2), **others}
    times = in_turns(stopwatch.on_device, calls)
    return {"op": contest.op, "size": contest.size, "microseconds": times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", type=Path, help="write the times here")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    torch.manual_seed(0)
    torch._dynamo.config.recompile_limit = 64  # past it, a peer would silently run uncompiled
    where = (
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}"
    )
    print(f"{where}\n\n| op | size | µs | over copy | peers, over ours |\n|---|---|---|---|---|")
    results = []
    for contest in contests():
        results.append(measure(contest))
        (_, ours), (_, copy), *peers = results[-1]["microseconds"].items()
        versus = "; ".join(f"{name} {time / ours:.2f}" for name, time in peers)
        print(f"| {contest.op} | {contest.size} | {ours:.1f} | {ours / copy:.3f} | {versus} |")
    if arguments.json:
        arguments.json.write_text(json.dumps({"where": where, "results": results}, indent=1))


if __name__ == "__main__":
    main()
