"""A dry run: the wrapper gets arrays that are only reserved, and a few of its programs run.

It shows what depends on the sizes alone: an offset that wraps, or a grid that is too large.
"""

from oracle.declare.op import DeclaredOp
from oracle.declare.subject import Subject
from oracle.emulators.triton import budget
from oracle.emulators.triton.watch import LaunchWatch, watching
from oracle.model.problem import Stop

from ..frameworks import Framework, autotune
from ..messages import CaseRequest, Outcome
from .case_run import CaseRun


def run_dry(
    framework: Framework, op: DeclaredOp, subject: Subject, request: CaseRequest
) -> Outcome:
    budget.begin(request.budget)
    autotune.begin(request.tuning.config)
    run = CaseRun(framework, op, subject, request)
    watch = LaunchWatch(is_dry=True, compiles=request.compiles)
    try:
        without_data, buffers = framework.without_data(), run.new_buffers()
        buffers.fill(request.values)
        with without_data, watching(watch):
            forward = buffers.forward()
            if subject.grad:
                forward.backward(False)
    except (Stop, SystemExit, Exception) as error:
        return Outcome(problem=run.problem_of(error), steps=budget.spent())
    return Outcome(steps=budget.spent(), tiles=watch.tiles)
