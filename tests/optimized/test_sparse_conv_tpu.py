"""The Pallas kernel: simulated where the gate's few cases do not reach, lowered, and compiled."""

import importlib.util
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu

import oracle
from optimized.sparse_conv_tpu import sparse_conv_grad
from reference import sparse_conv as reference

X, W, G = (np.ones(shape, np.float32) for shape in ((2, 3), (1, 1, 3, 3, 4), (2, 4)))


def test_a_row_whose_pairs_cross_from_one_run_to_the_next():
    rng = np.random.default_rng(0)
    x, w, g = (rng.standard_normal(like.shape, np.float32) for like in (X, W, G))
    codes = rng.permutation(np.repeat(np.int32([0, 3, 5]), [100, 40, 3]))
    arguments = x, w, g, codes, np.int32([2, 70, 142])
    with pltpu.force_tpu_interpret_mode():
        found = sparse_conv_grad(*arguments)
    oracle.assert_matches(found, reference.sparse_conv_grad, *arguments)


def test_a_malformed_rulebook_raises_or_under_jit_gives_nan():
    rulebooks = [
        ([0, 6], [0, 1, 2]),
        ([-1, 0], [0, 1, 2]),
        ([0, 1], [1, 0, 2]),
        ([0, 1], [0, 1, 3]),
    ]
    with pltpu.force_tpu_interpret_mode():
        for codes, offsets in rulebooks:
            with pytest.raises(ValueError, match="offsets must never fall"):
                sparse_conv_grad(X, W, G, np.int32(codes), np.int32(offsets))
        found = jax.jit(sparse_conv_grad)(X, W, G, np.int32([0, 6]), np.int32([0, 1, 2]))
    assert all(np.isnan(gradient).all() for gradient in found)


def test_wrong_shapes_and_dtypes_say_so():
    rulebook = np.int32([0, 1]), np.int32([0, 1, 2])
    with pytest.raises(ValueError, match="the shapes must be"):
        sparse_conv_grad(X, W, G[:1], *rulebook)
    with pytest.raises(TypeError, match="must share one of"):
        sparse_conv_grad(X.astype(np.float16), W, G, *rulebook)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_it_lowers_for_a_tpu(dtype):
    floats = [((9000, 1100), dtype), ((3, 3, 3, 1100, 64), dtype), ((7000, 64), dtype)]
    types = [jax.ShapeDtypeStruct(*own) for own in (*floats, ((27 * 9000,), "i4"), ((7001,), "i4"))]
    exported = jax.export.export(jax.jit(sparse_conv_grad), platforms=["tpu"])(*types)
    assert "tpu_custom_call" in exported.mlir_module()


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="needs the libtpu extra")
@pytest.mark.parametrize("topology", ["v5e:2x2", "v5p:2x2x1", "v6e:2x2"])
def test_it_compiles_for_a_tpu(python, topology):
    layers = ["float32:32:64", "float16:3:5", "bfloat16:1100:1030", "float32:512:512"]
    run = python(Path(__file__).with_name("compile_for_tpu.py"), topology, *layers)
    assert run.stdout.splitlines() == [f"{layer} True" for layer in layers], run.stderr
