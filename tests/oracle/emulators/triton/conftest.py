"""One kernel source, one answer: these run on the GPU if there is one, else in the emulator."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def apply(x, y, out, FUNCTION: tl.constexpr, N: tl.constexpr):
    index = tl.program_id(0) * N + tl.arange(0, N)
    results = FUNCTION(tl.load(x + index), tl.load(y + index))
    for row in tl.static_range(len(results)):
        tl.store(out + row * tl.num_programs(0) * N + index, results[row])


@pytest.fixture
def same():
    """Compare rows of results with named answers, and show every row that differs."""

    def compare(rows, answers, rtol=0.0, atol=0.0):
        report = []
        for row, (name, answer) in zip(rows, answers.items(), strict=True):
            wide = torch.float64 if row.is_floating_point() else torch.int64
            got = row.cpu().to(wide).flatten()
            wanted = torch.as_tensor(answer, dtype=wide).flatten().expand_as(got)
            if row.is_floating_point():
                wrong = ~torch.isclose(got, wanted, rtol, atol, equal_nan=True)
            else:
                wrong = got != wanted
            if len(at := wrong.nonzero().flatten()[:8]):
                found = f"got {got[at].tolist()}, wanted {wanted[at].tolist()}"
                report.append(f"{name}: {int(wrong.sum())} differ; at {at.tolist()} {found}")
        assert not report, "\n".join(report)

    return compare


@pytest.fixture
def conforms(device, same):
    """Check a function of two blocks, which returns a tuple: one result for each named answer."""

    def check(function, x, y, answers, dtype=torch.float64, **closeness):
        out, block = torch.zeros(len(answers), len(x), dtype=dtype).to(device), min(len(x), 1024)
        launch = apply[(len(x) // block,)]
        launch(x.to(device), y.to(device), out, function, block, enable_fp_fusion=False)
        same(out, answers, **closeness)

    return check


@pytest.fixture
def whole_numbers():
    """Small ones, on which every order of summation is exact."""
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randint(-2, 3, shape, generator=generator).float()
