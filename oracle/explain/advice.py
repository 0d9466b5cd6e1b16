"""What to look for, where the kind of a failure says so without any experiment."""

from collections.abc import Iterator

from oracle.run.messages import Problem

from .lab import Hint

_BY_KIND = {
    "batch_dependent": (
        "its values are right in this batch: look for a tile size, a split or a shift that is "
        "chosen from the whole batch, and for a path that depends on where a row starts"
    ),
    "autotune_rerun": (
        "the autotuner runs a kernel many times on the same arguments: name what it updates in "
        "restore_value=[...], and what it adds to from zero in reset_to_zero=[...]"
    ),
    "second_backward": (
        "the first backward pass is right: look for a saved tensor that it overwrites, and for "
        "sums that it does not clear. To refuse a second pass, use `raise` or `assert`."
    ),
    "overwritten": (
        "look for a buffer that is kept from call to call, and is returned or saved; if callers "
        "expect a result to be overwritten, name it in mutates=[...]"
    ),
    "other_stream": (
        "launch on the caller's current stream; any other must wait for that one first, and be "
        "waited for before the call returns"
    ),
    "allocation": "look for a size that has wrapped, or is worked out from a value or a stride",
}
_NARROWING = (
    "if the kernel is not meant to take this case, narrow its domain in subject(...): "
    'dims={"name": oracle.Dim(max=..., multiple_of=...)}, dtypes=[...] or supports=lambda ...'
)
_REQUIRING = 'if the module is optional, declare it in subject(...): requires=["name"]'


def advice_for(problem: Problem) -> Iterator[Hint]:
    is_slip = problem.is_mistake or "parsing error" in problem.message  # the second in a shader
    if problem.kind in _BY_KIND:
        yield Hint(_BY_KIND[problem.kind])
    elif problem.kind == "exception" and "ModuleNotFoundError" in problem.message:
        yield Hint(_REQUIRING)
    elif problem.kind == "exception" and not is_slip:
        yield Hint(_NARROWING)
