"""`oracle.verify`: the whole gate for a kernel and a reference, with a declaration that is guessed.

`guessing` takes a `draft` from the `examples` through what `integers` hold, the `ties` between axes
and their `bounds`, by `probes` of the reference and of the kernel's wrapper.
"""

import inspect
import math
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any

from oracle.declare.calls import is_module, signature_of
from oracle.declare.op import Function
from oracle.declare.targets import Check
from oracle.declare.tolerances import policy_from
from oracle.declare.validate import case_count
from oracle.diagnose.findings import HUGE
from oracle.engine import Engine
from oracle.errors import Mismatch, OracleError, printable, require_known
from oracle.gate.settings import Settings
from oracle.model.memory import COTANGENT_LAYOUTS
from oracle.model.result import Result
from oracle.report.terminal import Terminal
from oracle.report.wording import report
from oracle.storage.case_files import read_case_file
from oracle.worker.client import Worker
from oracle.worker.pickling import pickled

from .draft import Draft, name_of
from .examples import Examples
from .guessing import Guesser, with_independent_rows
from .probes import WrapperProbe
from .weights import sharing_weights
from .wording import declaration, summary

MOST_ON_A_CPU = 2**22  # elements in an example whose own sizes are run with no accelerator
MOST_LEFT_OUT = 4  # cases, for each that ran
_OF_OP = "where", "grad", "writes", "outputs"
_OF_SUBJECT = ["device", "requires", "layouts", "supports", "mutates", "backward", "params"]
_OF_SUBJECT += ["deterministic", "claims", "xfail"]
_FOR_GUESSES = "inputs", "dims", "examples", "weights"
_PAST_2_31 = "arrays of over 2^31 elements, since no example is that large"
_TOO_FEW = "too few of its cases could run; give dims= or where= for the sizes that it takes"


@dataclass(frozen=True, repr=False)
class Verified:
    """A pass: its `report`, and the source of the `declaration` that the call amounts to."""

    report: str
    declaration: str

    def __repr__(self) -> str:
        return self.report.partition("\n")[0]


def verify(
    kernel: Function,
    reference: Function,
    /,
    *examples: Any,
    tolerance: str | Mapping[str, Any] | None = None,
    dtypes: Any = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    name: str | None = None,
    cases: int | None = None,
    seed: int = 0,
    fail_fast: bool = False,
    timeout: float = Settings.timeout,
    case: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Verified:
    """Run the whole gate on a kernel. Print its report if it passes, and else raise `Mismatch`.

    Both functions, or modules, are called as f(*examples), at other sizes and on harder values.

    tolerance: a rule's name, or an entry as in tolerances.yaml.
    dtypes: to try in place of the first float example's, and of the others that share it.
    ranges: the least and greatest value of some inputs, by name.
    case: a saved case, to run in place of the gate.
    options: those of `oracle.op` and of its `subject`, each in place of a guess. Any other that
        the reference takes is passed to both functions.
    """
    __tracebackhide__ = True
    # Tracing may start JAX's GPU back end, which would take most of the device's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not (callable(kernel) and callable(reference)):
        raise OracleError("verify takes two functions or modules: the kernel, and the reference")
    own = [*inspect.signature(verify).parameters][3:-1]
    known = [*_OF_OP, *_OF_SUBJECT, *_FOR_GUESSES, *own]
    theirs = [] if is_module(reference) or is_module(kernel) else signature_of(reference).parameters
    require_known("keyword", options, [*known, *theirs])
    if passed := {key: value for key, value in options.items() if key not in known}:
        kernel, reference = (_with_keywords(x, passed) for x in (kernel, reference))
    files, policy = [read_case_file(Path(case))] if case else [], policy_from(tolerance)
    settings = Settings(
        seed, case_count(cases), timeout, files=files, policy=policy, fail_fast=fail_fast
    )
    given, ranges = Examples.of(reference, examples), ranges or {}
    require_known("input", [*ranges, *options.get("inputs", ())], [*given.given, *given.weights])
    caller = sys._getframe(1).f_globals.get("__name__", "")
    kernel, weights = sharing_weights(kernel, reference, len(examples), caller)
    inputs = given.guesses(dtypes, ranges)
    draft = _first_draft(kernel, reference, given, name, inputs, {"weights": weights, **options})

    def as_check(draft: Draft) -> Check:
        op, device = draft.declare(), getattr(given.first, "device", None)
        return Check("verify", op, op.subjects[0], pickled(draft.declare, caller, device))

    guesser = Guesser(given, draft, {**options, "ranges": ranges})
    # The gate gets a worker of its own, and meets nothing that the probes have left behind.
    worker = _new_worker(given.framework, options.get("device"))
    try:
        with warnings.catch_warnings(action="ignore"):  # about sizes that are only tried
            draft = guesser.declaration(lambda own: WrapperProbe(as_check(own), worker, timeout))
    finally:
        worker.stop()
    largest = _largest_example(draft)
    settings = replace(settings, examples=largest <= MOST_ON_A_CPU or None)
    settings = replace(settings, fails_past_2_31=largest >= HUGE)
    if largest > MOST_ON_A_CPU:
        draft = with_independent_rows(draft)
    if not settings.fails_past_2_31 and "layouts" not in options:  # "far" rows lie over 2^31 apart
        near = [layout for layout in COTANGENT_LAYOUTS if layout != "far"]
        draft = replace(draft, subject={**draft.subject, "layouts": near})
    check = as_check(replace(draft, is_final=True))
    with Engine(settings, _new_worker) as engine, Terminal().progress() as progress:
        (result,) = engine.run([check], progress)
    result.unchecked += [*guesser.unchecked, *_unchecked_weights(given, draft)]
    if not settings.fails_past_2_31:
        result.unchecked.append(_PAST_2_31)
        result.domain = [x for x in result.domain if "layouts" in options or "layouts=" not in x]
    return _concluded(result, draft, guesser.of_both_signs)


def _new_worker(framework: str, device: str | None) -> Worker:
    return Worker(framework, device, search_path=list(sys.path))


def _first_draft(
    kernel: Function,
    reference: Function,
    given: Examples,
    name: str | None,
    inputs: Mapping[str, Any],
    options: Mapping[str, Any],
) -> Draft:
    if given.constants and (is_module(kernel) or is_module(reference)):
        raise OracleError("a module's examples are arrays and scalars; for others, use a lambda")
    weights = options["weights"]
    trained = [own for own in weights if getattr(given.weights.get(own), "requires_grad", False)]
    op = {
        "framework": "torch" if given.framework == "torch" else None,
        "weights": weights if is_module(reference) else None,
        "grad": given.varied and [*given.varied, *trained],
        "writes": (),
    }
    op |= {key: options[key] for key in _OF_OP if key in options}
    subject = {"framework": given.framework, "name": name_of(kernel, "kernel")}
    subject |= {key: options[key] for key in _OF_SUBJECT if key in options}
    name = name or name_of(reference, "reference")
    return Draft(name, reference, kernel, inputs, given.constants, {}, op, subject)


def _with_keywords(function: Function, keywords: Mapping[str, Any]) -> Function:
    return update_wrapper(partial(function, **keywords), function, updated=())


def _unchecked_weights(given: Examples, draft: Draft) -> Iterator[str]:
    inputs = draft.op["weights"] or ()
    if kept := [name for name in given.weights if name not in inputs]:
        yield f"other values of {', '.join(kept)}, which the kernel is not given"
    trained = (name for name in inputs if given.weights[name].requires_grad)
    if names := [name for name in trained if name not in draft.op["grad"]]:
        yield f"the gradients of {', '.join(names)}; grad=[...] asks for them"


def _largest_example(draft: Draft) -> int:
    """The elements of the largest input, at any of the op's `examples`."""
    op = draft.declare()
    scalars = {name: own[0] for name, own in op.choices.items()}
    return max(math.prod(x) for own in op.examples for x in op.shapes(scalars | own).values())


def _concluded(result: Result, draft: Draft, positive: list[str]) -> Verified:
    """`positive` inputs got values of either sign, although their examples have one."""
    __tracebackhide__ = True
    if result.verdict == "pass" and len(result.left_out) > MOST_LEFT_OUT * result.cases:
        result = replace(result, verdict="inconclusive", reason=_TOO_FEW)
    guesses = ["guessed from the examples (keywords override it):", *summary(draft)]
    text = f"{report(result)}\n  " + "\n    ".join(map(printable, guesses))
    files = (read_case_file(Path(x.case_file)) for x in result.failures if x.case_file)
    negative = {n for x in files for n in positive if n in x.arrays and (x.arrays[n] < 0).any()}
    if positive := sorted(negative):
        text += f"\n  if {' or '.join(positive)} must be positive, as in the examples, say so:"
        text += f" ranges={{{positive[0]!r}: (0, 1)}}"
    if result.verdict == "not_run":
        raise OracleError(text)
    if result.label not in ("pass", "xfail"):
        raise Mismatch(text, declaration=declaration(draft))
    print(text)
    return Verified(text, declaration(draft))
