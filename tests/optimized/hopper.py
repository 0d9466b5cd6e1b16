"""Compiling Triton kernels for Hopper in place of launching them, with no GPU."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import triton
from triton.backends.compiler import GPUTarget


@contextmanager
def compiled_only(report):
    """`report` is given each compiled kernel."""
    run = triton.JITFunction.run

    def compile_only(function, *arguments, warmup, **options):
        kernel = run(function, *arguments, warmup=True, **options)
        report(kernel)
        return kernel

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )
    with patch.object(triton.JITFunction, "run", compile_only):
        yield
