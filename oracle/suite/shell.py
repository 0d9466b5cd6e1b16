"""The struck shell's ops: a few steps from any state, and a whole run judged by its sound."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import oracle
from oracle import Dim
from reference import shell as reference

from .shell_cases import any_state_case, two_strokes_case

Inputs = dict[str, Any]

REQUIRES = {
    "wgsl_dispatch": [],
    "wgsl_one_workgroup": [],
    "wgsl_persistent": ["gpu"],  # a software driver does not run workgroups side by side
    "cuda": ["sm90"],
}


def _record_from(record: Any, inputs: Inputs) -> Any:
    return record(*(inputs[name] for name in record._fields))


@oracle.op(
    build=any_state_case,
    dims={
        "rows": Dim(min=8, max=72),
        "angles": Dim(min=3, max=72),
        "elements": Dim(values=[3, 8, 32]),  # of the stick
        "strokes": Dim(min=0, max=3),
        "steps": Dim(max=8),
        "chunk": Dim(max=8),  # the most steps that a kernel may take in one launch
    },
    examples=[
        {"rows": rows, "angles": angles, "elements": 8, "strokes": 2, "steps": 8, "chunk": 5}
        for rows, angles in [(32, 50), (64, 64)]
    ],
    stepper=oracle.Stepper(steps="steps"),
)
def shell_steps(**inputs: Any) -> Inputs:
    model, state = _record_from(reference.Model, inputs), _record_from(reference.State, inputs)
    state, sound = reference.run(model, state, inputs["steps"])
    return state._asdict() | sound._asdict()


@oracle.op(
    build=two_strokes_case,
    dims={"rows": Dim(min=8, max=12), "angles": Dim(min=3, max=10), "steps": Dim(values=[1024])},
    cases=2,
)
def shell_sound(**inputs: Any) -> Any:
    model = _record_from(reference.Model, inputs)
    return reference.run(model, reference.at_rest(model), inputs["steps"])[1].acceleration


def simulation(backend: str, inputs: Inputs, has_state: bool) -> Any:
    """Set up the kernels for a case. A late import lets the suite list without wgpu or CuPy."""
    fetch, device = ("get", None) if backend == "cuda" else ("read", inputs["fourier"].device)
    host = {name: getattr(x, fetch)() for name, x in inputs.items() if not isinstance(x, int)}
    return import_module("optimized.shell").Simulation(
        host,
        host if has_state else None,
        backend=backend,
        chunk=inputs.get("chunk"),
        fallback=False,
        device=device,
    )


def steps_on(backend: str) -> Callable[..., Inputs]:
    def run(**inputs: Any) -> Inputs:
        own = simulation(backend, inputs, has_state=True)
        sound = own.run(inputs["steps"])
        return {name: _result(backend, x) for name, x in (own.state() | sound._asdict()).items()}

    return run


def sound_on(backend: str) -> Callable[..., Any]:
    def run(**inputs: Any) -> Any:
        sound = simulation(backend, inputs, has_state=False).run(inputs["steps"])
        return _result(backend, sound.acceleration)

    return run


def _result(backend: str, array: Any) -> Any:
    return import_module("cupy").asarray(array) if backend == "cuda" else array


for _backend, _requires in REQUIRES.items():
    for _op, _kernel in (shell_steps, steps_on(_backend)), (shell_sound, sound_on(_backend)):
        _op.subject(
            framework="cupy" if _backend == "cuda" else "wgpu",
            name=_backend,
            requires=_requires,
            layouts=["contiguous"],  # the kernels pack what they are given
        )(_kernel)
