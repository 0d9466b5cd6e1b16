"""The sparse convolution's reference, against a dense convolution and against spconv."""

from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from oracle.suite.sparse_cases import rulebook_of, scene
from reference import sparse_conv as reference

GRID, BATCHES, CI, CO = (7, 6, 9), 2, 3, 5

# The window, the stride and the padding. No stride stands for a submanifold convolution.
LAYERS = [
    ((3, 3, 3), (2, 2, 2), (1, 1, 1)),
    ((2, 4, 1), (1, 3, 2), (0, 2, 0)),
    ((3, 3, 3), None, (1, 1, 1)),
    ((5, 1, 7), None, (2, 0, 3)),
]

forward, gradients = jax.jit(reference.sparse_conv), jax.jit(reference.sparse_conv_grad)
strided = jax.jit(reference.rulebook, static_argnums=2)
submanifold = jax.jit(reference.submanifold_rulebook, static_argnums=2)


def integers(rng, *shape):
    """With these, every order of summation gives the same."""
    return rng.integers(-4, 5, shape).astype(np.float32)


def layer(window, stride, padding, repeats=0):
    """Sites, features, a weight, the output sites, their gradient, and the rulebook."""
    rng = np.random.default_rng(0)
    cells = rng.choice(BATCHES * np.prod(GRID), 90, replace=False)
    sites = np.stack(
        np.unravel_index(np.r_[cells, cells[:repeats]], (BATCHES, *GRID)), 1, dtype="i4"
    )
    book = (
        strided(sites, GRID, window, stride, padding)
        if stride
        else submanifold(sites, GRID, window)
    )
    rows = int(book.rows)
    x, w, g = integers(rng, len(sites), CI), integers(rng, *window, CI, CO), integers(rng, rows, CO)
    return (
        sites,
        x,
        w,
        np.asarray(book.sites[:rows]),
        g,
        (book.sorted_indices, book.offsets[: rows + 1]),
    )


def test_the_worked_example():
    sites = np.int32([[0, 0, 0, 0], [0, 1, 0, 0], [0, 3, 0, 0]])
    book = strided(sites, (4, 1, 1), (3, 1, 1), (2, 1, 1), (1, 0, 0))
    assert book.sorted_indices.tolist() == [0, 2, 4, 6, 7, 1, 5, 3, 8]
    assert (book.rows, book.offsets.tolist()) == (2, [5, 7] + [9] * 8)
    x, w = np.float32([[1], [2], [3]]), np.float32([10, 20, 30]).reshape(3, 1, 1, 1, 1)
    rulebook = book.sorted_indices, book.offsets[:3]
    dx, dw = gradients(x, w, np.float32([[1], [2]]), *rulebook)
    assert forward(x, w, *rulebook).ravel().tolist() == [80, 110]
    assert (dx.ravel().tolist(), dw.ravel().tolist()) == ([20, 50, 60], [4, 1, 8])


@pytest.mark.parametrize(("window", "stride", "padding"), LAYERS)
def test_it_is_a_dense_convolution_read_at_the_active_outputs(window, stride, padding):
    sites, x, w, outputs, g, rulebook = layer(window, stride, padding, repeats=4 * bool(stride))

    def dense(x, w):
        volume = jnp.zeros((BATCHES, *GRID, CI)).at[tuple(sites.T)].add(x)
        ends, axes = [(p, p) for p in padding], ("NXYZC", "XYZIO", "NXYZC")
        return jax.lax.conv_general_dilated(
            volume, w, stride or (1, 1, 1), ends, dimension_numbers=axes
        )

    active = np.argwhere(dense(np.ones_like(x), np.ones_like(w))[..., 0])
    np.testing.assert_array_equal(outputs, active if stride else sites)
    np.testing.assert_array_equal(forward(x, w, *rulebook), dense(x, w)[tuple(outputs.T)])
    wanted = jax.grad(lambda x, w: (dense(x, w)[tuple(outputs.T)] * g).sum(), (0, 1))(x, w)
    for found, expected in zip(gradients(x, w, g, *rulebook), wanted, strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("window", "stride", "padding"), LAYERS)
def test_it_agrees_with_spconv(window, stride, padding, request):
    spconv = pytest.importorskip("spconv.pytorch")
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(1)  # on more, spconv is silently wrong

    sites, x, w, outputs, g, rulebook = layer(window, stride, padding)
    kind = spconv.SparseConv3d if stride else spconv.SubMConv3d
    module = kind(CI, CO, window, stride or 1, padding, bias=False)
    module.weight.data = torch.tensor(np.moveaxis(w, -1, 0).copy())
    features = torch.tensor(x, requires_grad=True)
    with patch("spconv.pytorch.ops.get_current_stream", lambda: 0):
        y = module(spconv.SparseConvTensor(features, torch.tensor(sites), list(GRID), BATCHES))
        order = np.lexsort(y.indices.numpy().T[::-1]) if stride else np.arange(len(sites))
        y.features[order].backward(torch.tensor(g))

    dx, dw = gradients(x, w, g, *rulebook)
    np.testing.assert_array_equal(outputs, y.indices[order])
    np.testing.assert_array_equal(forward(x, w, *rulebook), y.features.detach()[order])
    np.testing.assert_array_equal(dx, features.grad)
    np.testing.assert_array_equal(dw, module.weight.grad.movedim(0, -1))


def test_any_rulebook_gives_the_sums_over_its_live_pairs():
    """Pairs repeat, a tap has several runs, and values are not finite, in used rows and unused."""
    rng, taps = np.random.default_rng(0), 4
    x, w, g = integers(rng, 40, 2), integers(rng, taps, 2, 3), integers(rng, 30, 3)
    x[[0, 39], 0], g[[5, 29], 0], w[1, 0, 1], w[3] = np.nan, np.inf, -np.inf, np.nan
    codes = (rng.integers(0, 39, 900) * taps + rng.choice([0, 0, 0, 2], 900)).astype(np.int32)
    codes[[100, 200]] += 1
    codes[:3], codes[-3:] = [39 * taps, -7, 2**31 - 1], 3
    offsets = np.r_[3, np.sort(rng.integers(3, 897, 28)), 897, 897].astype(np.int32)

    y, dx, dw = np.zeros_like(g), np.zeros_like(x), np.zeros_like(w)
    with np.errstate(invalid="ignore"):
        for j in range(len(g)):
            for i, k in zip(*np.divmod(codes[offsets[j] : offsets[j + 1]], taps), strict=True):
                y[j] += x[i] @ w[k]
                dx[i] += w[k] @ g[j]
                dw[k] += np.outer(x[i], g[j])
    found = gradients(x, w[None, None], g, codes, offsets)
    assert np.isfinite(dx).mean() > 0.2 and not dx[39].any() and not dw[3].any()
    np.testing.assert_array_equal(forward(x, w[None, None], codes, offsets), y)
    np.testing.assert_array_equal(found.features_grad, dx)
    np.testing.assert_array_equal(found.weight_grad[0, 0], dw)


def test_a_grid_past_2_to_the_31_cells_changes_nothing():
    window, stride, padding = LAYERS[0]
    sites = layer(*LAYERS[0])[0] + np.int32([0, 2, 2, 2])
    near = strided(sites, (16, 16, 16), window, stride, padding)
    far = strided(sites + np.int32([0, *[2**30] * 3]), (2**30 + 16,) * 3, window, stride, padding)
    np.testing.assert_array_equal(near.sorted_indices, far.sorted_indices)
    np.testing.assert_array_equal(near.offsets, far.offsets)


def test_the_suites_rulebooks_are_the_references():
    for seed in range(40):
        keeps_sites = seed % 2 == 0
        own = scene(np.random.default_rng(seed), 9, (3, 1, 5), keeps_sites, repeats=False)
        arguments = own.sites, own.grid, (3, 1, 5)
        book = (
            submanifold(*arguments) if keeps_sites else strided(*arguments, own.stride, own.padding)
        )
        codes, offsets = rulebook_of(own)
        assert len(np.unique(own.sites, axis=0)) == 9 and (own.sites >= 0).all()
        np.testing.assert_array_equal(codes, book.sorted_indices)
        np.testing.assert_array_equal(offsets, book.offsets[: book.rows + 1])
