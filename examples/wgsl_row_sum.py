"""A WGSL workgroup reduction. With no GPU it runs on a software Vulkan driver."""

from pathlib import Path

import numpy as np

import oracle

SOURCE = Path(__file__).with_suffix(".wgsl").read_text()


# A dispatch may have 65,535 workgroups along each dimension.
@oracle.op(inputs={"x": oracle.Array("rows cols")}, dims={"rows": oracle.Dim(max=65535)})
def row_sum(x):
    return x.sum(axis=-1)


@row_sum.subject(framework="wgpu", out=["sums"])
def workgroup_per_row(x, sums):
    rows, cols = x.shape
    oracle.dispatch_wgsl(SOURCE, [x, sums, np.uint32(cols)], workgroups=rows)
