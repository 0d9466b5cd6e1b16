"""Compile the Pallas kernel for a TPU that is not here. It needs the `libtpu` extra.

Usage: compile_for_tpu.py TOPOLOGY DTYPE:CI:CO ...
"""

import os
import sys

# Without these, libtpu would ask a cloud's metadata service what machine this is.
os.environ.update(
    TPU_SKIP_MDS_QUERY="1",
    JAX_PLATFORMS="cpu",
    TPU_ACCELERATOR_TYPE="v5litepod-4",
    TPU_WORKER_HOSTNAMES="localhost",
)

import jax
from jax.experimental import topologies

from optimized.sparse_conv_tpu import sparse_conv_grad

topology, *layers = sys.argv[1:]
chip = jax.sharding.SingleDeviceSharding(topologies.get_topology_desc(topology, "tpu").devices[0])
for layer in layers:
    dtype, *channels = layer.split(":")
    (ci, co), rows = map(int, channels), 2000
    floats = [((rows, ci), dtype), ((3, 3, 3, ci, co), dtype), ((rows, co), dtype)]
    types = [*floats, ((27 * rows,), "int32"), ((rows + 1,), "int32")]
    arguments = [jax.ShapeDtypeStruct(*own, sharding=chip) for own in types]
    compiled = jax.jit(sparse_conv_grad).lower(*arguments).compile()
    print(layer, "tpu_custom_call" in compiled.as_text())
