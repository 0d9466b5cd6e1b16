"""A recipe again, at other sizes."""

from bisect import bisect_left
from dataclasses import replace
from itertools import chain

from oracle.model.case import Recipe

from . import Domain

LEAST_TILE = 16
SHORT = 32


def halved(domain: Domain, recipe: Recipe, name: str) -> Recipe | None:
    """The recipe with one dimension just over half as long, if the domain admits such a size."""
    size = recipe.dims.get(name, 0)
    if size <= 2 * LEAST_TILE:
        return None
    sizes = domain.sizes(name, recipe.scalars, size)
    start = bisect_left(sizes, size // 2 + 1)
    for shorter in chain(sizes[start : start + 1], sizes[:start][::-1][:256]):
        dims = {**recipe.dims, name: shorter}
        if LEAST_TILE < shorter < size and domain.admits(dims, recipe.scalars):
            return replace(recipe, dims=dims)
    return None


def thinned(domain: Domain, recipe: Recipe) -> Recipe | None:
    """A recipe that is long in one dimension only, with the others as short as they can be."""
    short = [name for name, size in recipe.dims.items() if size <= LEAST_TILE]
    dims = {
        **recipe.dims,
        **{name: next(filter(None, domain.sizes(name, recipe.scalars)), 0) for name in short},
    }
    is_thinner = len(short) == len(dims) - 1 and dims != recipe.dims
    return (
        replace(recipe, dims=dims) if is_thinner and domain.admits(dims, recipe.scalars) else None
    )


def thickened(domain: Domain, recipe: Recipe) -> Recipe | None:
    """A recipe with each of its short dimensions past two tiles, where the domain goes so far."""
    dims = dict(recipe.dims)
    for name, size in recipe.dims.items():
        longer = (own for own in domain.sizes(name, recipe.scalars) if own > 2 * LEAST_TILE)
        dims[name] = max(size, next(longer, size))
    is_thicker = dims != recipe.dims and domain.admits(dims, recipe.scalars)
    return replace(recipe, dims=dims) if is_thicker else None


def shortened(domain: Domain, recipe: Recipe) -> Recipe:
    """The recipe at sizes of a few tiles, if the domain has such."""
    dims = {
        name: min(size, next((n for n in domain.sizes(name, recipe.scalars) if n >= SHORT), size))
        for name, size in recipe.dims.items()
    }
    return replace(recipe, dims=dims) if domain.admits(dims, recipe.scalars) else recipe


def tiny(domain: Domain, recipe: Recipe) -> Recipe:
    """The recipe at the least sizes that have a layout, or else at short ones."""
    sizes = {name: domain.sizes(name, recipe.scalars) for name in recipe.dims}
    dims = {name: next((n for n in own if n > 1), own[-1]) for name, own in sizes.items()}
    is_admitted = domain.admits(dims, recipe.scalars)
    return replace(recipe, dims=dims) if is_admitted else shortened(domain, recipe)
