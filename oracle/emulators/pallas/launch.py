"""Tracing a kernel for the simulator, which takes less than a TPU's compiler does."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from jax._src import core, source_info_util
from jax._src.pallas.mosaic import pipeline

from .watch import chip


def as_on_a_tpu(original: Any, *args: Any, interpret_params: Any, **params: Any) -> list[Any]:
    mapping, options = params["grid_mapping"], params["compiler_params"]
    sizes = [size for block in mapping.block_mappings for size in block.block_shape]
    if any(any(getattr(size, "padding", ())) for size in sizes):
        raise NotImplementedError("a pl.Element with padding")

    cores = 1
    if getattr(options, "dimension_semantics", None):
        parallel = _parallel_axes(options.dimension_semantics, mapping)
        semantics = ["parallel"] * parallel + ["arbitrary"] * (len(mapping.grid) - parallel)
        params["compiler_params"] = replace(options, dimension_semantics=semantics)
        cores += any(size > 1 for size in mapping.grid[:parallel])  # a second is slow to simulate

    # JAX's own pipeline copies whole tiles, which a TPU's memory always has room for.
    bounds = "padded" if any(map(_is_pipeline, _equations(params["jaxpr"]))) else "logical"
    own = replace(interpret_params, num_cores_or_threads=cores, buffer_bounds=bounds)
    results = original(*args, interpret_params=own, **params)
    # One that takes an input's place comes back with that input's last block filled out.
    pairs = zip(results, params["out_avals"], strict=True)
    return [x if x.shape == like.shape else x[(*map(slice, like.shape),)] for x, like in pairs]


def with_lines(original: Any, jaxpr: Any, *args: Any, **options: Any) -> Any:
    """What a helper such as `sync_copy` does gets the line that called it."""
    outer = source_info_util.current()
    equations = [
        own
        if source_info_util.user_frame(own.source_info.traceback)
        else own.replace(source_info=outer)
        for own in jaxpr.eqns
    ]
    return original(jaxpr.replace(eqns=equations), *args, **options)


def on_the_chip(original: Any, *args: Any) -> Any:
    """For what runs on a thread of XLA's own."""
    with chip():
        return original(*args)


def _parallel_axes(semantics: Any, mapping: Any) -> int:
    """How many of the grid's first axes are static and parallel, as each that vmap adds is."""
    declared = iter(semantics)
    flags = (
        (axis in mapping.vmapped_dims or "parallel" in str(next(declared)).lower())
        and isinstance(size, int)
        for axis, size in enumerate(mapping.grid)
    )
    return sum(itertools.takewhile(bool, flags))


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _is_pipeline(equation: Any) -> bool:
    trace = equation.source_info.traceback
    files = (code.co_filename for code in (trace.raw_frames()[0] if trace else ()))
    return pipeline.__file__ in files
