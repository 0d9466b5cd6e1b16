"""Whether an answer is wrong, told without the oracle: by its reference, run in float64."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves
from triton.runtime import JITFunction

AGREES = "it agrees with float64"
TIMES_TORCHS = 16  # the error of torch's own result, up to which an answer's counts as right
STEPS = {2: 2, 4: 64, 8: 64}  # of a type with so many bytes, that count as right in any case


def opinion(item):
    """What is wrong with an answer on any of these inputs. Give it a process of its own."""
    problem, text, cases = item
    launches, run = [], JITFunction.run
    JITFunction.run = lambda *args, **kwargs: launches.append(1) or run(*args, **kwargs)
    torch.use_deterministic_algorithms(True, warn_only=True)  # which puts NaN in new memory
    torch.backends.cudnn.allow_tf32 = False
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        sys.path.append(folder)
        Path(folder, "problem.py").write_text(problem)
        Path(folder, "answer.py").write_text(text)
        reference = import_module("problem").Model()
        try:
            answer = import_module("answer").ModelNew()
        except Exception as error:
            return f"it does not load: {error!r:.100}"
        fault = next(filter(None, (_fault(reference, answer, case) for case in cases)), None)
    return fault or (AGREES if launches else "it launches no kernel")


def _outcome(module, case, is_wide=False):
    """A call's results, and then its inputs as it leaves them."""
    given = [x.cuda() if torch.is_tensor(x) else x for x in case]
    given = [x.double() if is_wide and _is_float(x) else x for x in given]
    return [x.cpu() for x in tree_leaves([module(*given), given]) if torch.is_tensor(x)]


def _fault(reference, answer, case):
    true, theirs = _outcome(reference, case, is_wide=True), _outcome(reference, case)
    try:
        ours = _outcome(answer, case)
    except Exception as error:
        return f"it raises {error!r:.100}"
    if [(x.shape, x.dtype) for x in ours] != [(x.shape, x.dtype) for x in theirs]:
        return f"it returns {[(list(x.shape), x.dtype) for x in ours]}"
    for exact, beside, own in zip(true, theirs, ours, strict=True):
        exact = exact.double()
        counts = beside.isfinite() & exact.isfinite()
        if (own.isfinite() != beside.isfinite())[beside.isfinite() == exact.isfinite()].any():
            return "it is finite in other places than float64 is"
        usual = exact[counts].square().mean().sqrt()
        errors = ((x.double() - exact).abs() / (exact.abs() + usual + 1e-30) for x in (own, beside))
        error, torchs = (float(x[counts].max()) if counts.any() else 0 for x in errors)
        free = STEPS[own.itemsize] * torch.finfo(own.dtype).eps if _is_float(own) else 0
        if error > max(TIMES_TORCHS * torchs, free):
            return f"it is off by {error:.2g} of the values' size, and torch by {torchs:.2g}"
    return None


def _is_float(x):
    return torch.is_tensor(x) and x.is_floating_point()
