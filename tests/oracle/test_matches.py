import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from oracle import Mismatch, OracleError, assert_matches

X = np.random.default_rng(0).standard_normal((4, 9))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_right_result_passes_and_one_a_few_roundings_off_does_not(dtype, device):
    x = torch.tensor(X, dtype=dtype, device=device)
    y = torch.softmax(x, 0)
    assert_matches(y, jax.nn.softmax, x, axis=0)
    with pytest.raises(Mismatch, match="outside the envelope"):
        assert_matches(
            y * (1 + 1000 * min(torch.finfo(dtype).eps, 1e-4)), jax.nn.softmax, x, axis=0
        )


def test_structures_scalars_and_other_frameworks():
    def reference(x, scale, shift):
        return {"y": x * scale + shift, "count": (x > 0).sum()}

    x = X.astype(np.float32)
    right = {"count": (x > 0).sum(), "y": jnp.asarray(x * 3 + x)}
    assert_matches(right, reference, x, np.float64(3), shift=jnp.asarray(x))
    for wrong, words in [
        ({**right, "count": right["count"] + 1}, "elements of count"),
        ({**right, "y": x[0]}, "shape"),
        ({**right, "y": X}, "is float64, not float32"),
        (x, r"the reference \(y, count\)"),
    ]:
        with pytest.raises(Mismatch, match=words):
            assert_matches(wrong, reference, x, 3, shift=x)


def test_torchs_gelu_passes_everywhere():
    x = torch.linspace(-6, 6, 200_001)
    assert_matches(torch.nn.functional.gelu(x), jax.nn.gelu, x, approximate=False)


def test_python_numbers_dtypes_and_old_habits():
    x = X.astype(np.float32)
    assert_matches(x.sum().item(), jnp.sum, x, dtype=np.float32)
    with pytest.raises(OracleError, match="needs no atol"):
        assert_matches(x, jnp.abs, x, atol=1e-3)


def test_tolerances():
    x = np.array([0.0, 1.0], np.float32)
    assert_matches(np.array([0.0, -1], np.float32), jnp.negative, x)
    with pytest.raises(Mismatch, match="got 0   allowed -0"):
        assert_matches(np.array([0.0, -1], np.float32), jnp.negative, x, tolerance="exact")
    assert_matches(x + 0.01, jnp.abs, x, tolerance={"atol": 0.02, "rtol": 0})
    with pytest.raises(OracleError, match="slak"):
        assert_matches(x, jnp.abs, x, tolerance={"slak": 2})


def test_a_comparison_that_proves_nothing_raises():
    x = np.ones(3, np.float32)
    with pytest.raises(Mismatch, match="zeros would have passed"):
        assert_matches(x, lambda x: (x + 1e9) - 1e9, x)


def test_it_warns_of_the_uncorrected_interpreter(python):
    script = "import triton, numpy, oracle; x = numpy.ones(1); oracle.assert_matches(x, abs, x)"
    assert "Triton's interpreter is on" in python("-c", script, TRITON_INTERPRET="1").stderr


@pytest.mark.gpu
def test_it_leaves_the_gpus_memory_alone(python):
    script = (
        "import jax, torch, oracle; x = torch.rand(9, device='cuda')\n"
        "oracle.assert_matches(x * 2, lambda x: x * jax.numpy.array([2.0]), x)\n"
        "print((jax.devices()[0].memory_stats() or {}).get('pool_bytes', 0))"
    )
    assert int(python("-c", script).stdout) < 2**26
