"""Faults that real kernels shipped with, planted in the source of ours.

Each is judged by the built-in declaration with its default inputs, which know nothing of it.
"""

import pytest

ROUND_AWAY = (
    "(tl.reshape(scaled, (HEIGHT, WIDTH)).to(tl.int32, bitcast=True) | 1)"
    ".to(tl.float32, bitcast=True).to(tl.float8e4nv)"
)
STORE = "    tl.store(where, values, inside)"
LOAD = "    where = matrix + row[:, None] * strides[0] + col[None, :] * strides[1]\n    return"

# name: (op, the failure's kind, file, the right text, the wrong text)
FAULTS = {
    "offset overflows int32": (
        "swiglu_qdq", {"cpu": "out_of_bounds", "cuda": "crash"}, "_tiles.py",
        LOAD, LOAD.replace("row[:, None]", "row.to(tl.int32)[:, None]"),
    ),
    "grid rounded down loses the tail": (
        "dequantize_e4m3", "unwritten", "_tiles.py", "max(-(-cols // width), 1)", "max(cols // width, 1)",
    ),
    "tail padded with a value that counts": (
        "pad_token_groups", "value", "_tiles.py", "other=0.0", "other=1.0",
    ),
    "vector load misaligned": (
        "unpad_token_groups", "crash", "_tiles.py",
        "    return tl.load(where, inside, other=0.0)",
        "    whole = ((row >= 0) & (row < rows))[:, None] & (col < (cols + 7) // 8 * 8)[None, :]\n"
        "    return tl.load(tl.multiple_of(where, [16, 16]), whole, other=0.0)",
    ),
    "strides ignored": (
        "quantize_e4m3", "value", "quantize.py", "x, x.stride(),", "x, (x.stride(0), 1),",
    ),
    "strides reused for the output": (
        "swiglu_qdq", "out_of_bounds", "swiglu.py", "y, y.stride(),", "y, gate.stride(),",
    ),
    "zero block divides 0 by 0": (
        "quantize_e4m3", "value", "_scales.py",
        "tl.maximum(largest.to(tl.float32, bitcast=True), 1e-10)", "largest.to(tl.float32, bitcast=True)",
    ),
    "padding left uninitialised": (
        "pad_token_groups", "unwritten", "pad.py",
        "store_tile(y, y_strides, row,",
        "store_tile(y, y_strides, tl.where(top + tl.arange(0, HEIGHT) < tokens, row, -1),",
    ),
    "scale padding left uninitialised": (
        "quantize_e4m3", "unwritten", "quantize.py", "layout.stored_rows", "rows",
    ),
    "empty group padded": (
        "pad_quantize_e4m3", "value", "_groups.py",
        "    row = staircase(first, end, gap, HEIGHT)",
        "    gap = tl.where((size == 0) & (tl.arange(0, LANES) < groups), ALIGNMENT, gap)\n"
        "    row = staircase(first, end, gap, HEIGHT)",
    ),
    "empty input raises": (
        "swiglu_qdq", "exception", "../_arguments.py",
        "if near and np.shares_memory(", "if not tensors[a].numel() or near and np.shares_memory(",
    ),
    "empty input ends the process": (
        "pad_token_groups", "crash", "pad.py",
        "    wanted = {", "    len(x) or __import__('os')._exit(1)\n    wanted = {",
    ),
    "clamp left out": (
        "swiglu_qdq", "value", "swiglu.py",
        "tl.minimum(g.to(tl.bfloat16).to(tl.float32), limit, tl.PropagateNan.ALL)",
        "g.to(tl.bfloat16).to(tl.float32)",
    ),
    "NaN turns finite": (
        "swiglu_qdq", "value", "swiglu.py", "-limit, limit, tl.PropagateNan.ALL)", "-limit, limit)",
    ),
    "0 times infinity": (
        "unpad_token_groups", "value", "unpad.py",
        "tokens, cols, values)", "tokens, cols, tl.where(values * 0 == 0, values, values * 0))",
    ),
    "rounding residue magnified": (
        "swiglu_qdq", "value", "swiglu.py", "tl.constexpr(0x38D1B717)", "tl.constexpr(0x0A000000)",
    ),
    "input overwritten": (
        "swiglu_qdq", "input_modified", "swiglu.py",
        "    grouped = tl.reshape(hidden",
        "    store_tile(gate, gate_strides, row, col, rows, cols, hidden)\n    grouped = tl.reshape(hidden",
    ),
    "a tile of a long reduction skipped": (
        "quantize_e4m3", "value", "_scales.py",
        "groups.to(tl.int32, bitcast=True) & 0x7FFFFFFF,",
        "tl.where(tl.arange(0, groups.shape[2]) < 96, groups.to(tl.int32, bitcast=True) & 0x7FFFFFFF, 0),",
    ),
    "strides swapped in the gradient": (
        "pad_token_groups", "value", "autograd.py",
        "_Unpad.apply(grad,", "_Unpad.apply(grad.reshape(grad.shape[::-1]).T,",
    ),
    "one word of groups": (
        "pad_token_groups", "value", "_groups.py",
        "(group >= BY) &", "(group >= BY) & (group < 32) &",
    ),
    "float32 copied as 2-byte elements": (
        "unpad_token_groups", "value", "unpad.py",
        "tokens, cols, values)", "tokens, cols, values.to(tl.bfloat16) if values.dtype == tl.float32 else values)",
    ),
    "ties rounded away from zero": (
        "quantize_e4m3", "value", "_scales.py",
        "tl.reshape(scaled, (HEIGHT, WIDTH)).to(tl.float8e4nv)", ROUND_AWAY,
    ),
    "ties rounded away from zero, behind exp": (
        "swiglu_qdq", "value", "swiglu.py",
        "[:, :, None]).to(tl.float8e4nv)",
        "[:, :, None]).to(tl.int32, bitcast=True).__or__(1).to(tl.float32, bitcast=True).to(tl.float8e4nv)",
    ),
    "bfloat16 rounding left out": (
        "swiglu_qdq", "value", "swiglu.py", "* u)).to(tl.bfloat16).to(tl.float32)", "* u))",
    ),
    "segfault": (  # a pointer that was an integer belongs to no tensor, so nothing stops it
        "dequantize_e4m3", "crash", "_tiles.py",
        STORE, STORE.replace("where", "(where.to(tl.int64) - 2**45).to(where.dtype)"),
    ),
}  # fmt: skip


# The quick tests take one fault of each kind that others have shipped with.
ALSO = [*list(FAULTS)[-5:], "scale padding left uninitialised", "empty input ends the process"]


@pytest.mark.parametrize(
    "fault", [pytest.param(name, marks=[pytest.mark.slow] * (name in ALSO)) for name in FAULTS]
)
def test_the_gate_catches(fault, plant, gate, device, unshrunk):
    op, kind, file, *edit = FAULTS[fault]
    plant(f"e4m3/{file}", *edit)
    result = gate(f"from oracle.suite import {op}", subjects=["triton"])["triton"]
    assert result.verdict == "fail"
    assert result.failure.kind == (kind[device] if isinstance(kind, dict) else kind), result.failure
    assert "CompilationError" not in result.failure.message


@pytest.mark.slow
def test_the_run_carries_on_past_a_segfault_and_a_hang(gate, device):
    results = gate(
        """
        import torch, triton, triton.language as tl

        @op(inputs={"x": Array("n")}, dims={"n": Dim(values=[1, 2, 3, 4, 40, 41, 64])})
        def double(x):
            return 2 * x

        @triton.jit
        def kernel(x, y, n, offset, stop):
            i, turn = tl.arange(0, 64), 0
            while turn != stop:
                turn += 2
            n += turn - stop
            tl.store(y + offset + i, 2 * tl.load(x + i, i < n), i < n)

        def launch(x, offset=0, stop=0):
            y = torch.empty(len(x), device=x.device)
            kernel[(1,)](x, y, len(x), offset, stop)
            return y

        subject = double.subject(framework="torch", layouts=["contiguous"])

        @subject
        def segfault(x):
            return launch(x, 2**45 if len(x) >= 3 else 0)

        @subject
        def hang(x):
            if x.device.type == "cuda":  # where a loop with no end could hold the device
                __import__("time").sleep(600 * (len(x) > 40))
                return launch(x)
            return launch(x, stop=3 if len(x) > 40 else 4)

        @subject
        def right(x):
            return launch(x)
        """,
        timeout=3 if device == "cpu" else 8,
    )
    found = {name: r.failure and (r.failure.kind, r.failure.dims) for name, r in results.items()}
    stray = "out_of_bounds" if device == "cpu" else "crash"
    assert found == {"segfault": (stray, {"n": 3}), "hang": ("hang", {"n": 41}), "right": None}
    assert results["right"].verdict == "pass"
