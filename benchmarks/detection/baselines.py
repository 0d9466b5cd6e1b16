"""The usual ways to test a kernel, to score beside the oracle."""

from collections.abc import Mapping

import numpy as np

from oracle.cases import Domain
from oracle.cases.space import RecipeSpace
from oracle.cases.sweep import gate_recipes
from oracle.envelope.expected import Expected
from oracle.model.case import Recipe, Sample
from oracle.model.dtypes import is_float

# (rtol, atol) by dtype. torch.testing.assert_close demands equality of any other, FP8 included.
TOLERANCES = {
    "allclose": lambda dtype: (1e-2, 1e-2) if is_float(dtype) else (0, 0),
    "assert_close": lambda dtype: {
        "float16": (1e-3, 1e-5),
        "bfloat16": (1.6e-2, 1e-5),
        "float32": (1.3e-6, 1e-5),
    }.get(dtype.name, (0, 0)),
}
LAST, OTHERS = 128, 8  # the sizes of the one shape, where the domain admits them


def alarms(expected: Expected, result: Mapping[str, Sample] | None) -> set[str]:
    """The baselines that fail this result against float64's, rounded. All fail a crash."""
    if result is None:
        return set(TOLERANCES)
    found = set()
    for name, sample in result.items():
        with np.errstate(all="ignore"):
            got, dtype = sample.period.astype(float), sample.period.dtype
            true = expected.true[name].astype(dtype).astype(float)
            for baseline, tolerance in TOLERANCES.items():
                close = np.isclose(got, true, *tolerance(dtype), equal_nan=True)
                found |= {baseline} if (expected.judged_mask(name) & ~close).any() else set()
    return found


def one_shape(domain: Domain) -> list[Recipe]:
    """Unit normal values at one round size, under each dtype and each scalar."""
    space, recipes = RecipeSpace(domain), {}
    for recipe in gate_recipes(domain, 0)[:8]:
        dims = {name: space.size(name, recipe.scalars, OTHERS) for name in domain.op.dims}
        for size in LAST, LAST // 4, OTHERS:
            last = {name: space.size(name, recipe.scalars, size) for name in list(dims)[-1:]}
            if domain.admits(dims | last, recipe.scalars):
                own = Recipe(dims | last, recipe.scalars, recipe.dtypes)
                recipes.setdefault(repr(own), own)
                break
    return list(recipes.values())
