"""A row's softmax in one read: its running sums, and what follows from them.

With `top` the largest logit, a logit's depth is (logit - top) * log2(e) / temperature, and its
weight is 2^depth. A summary is (top, the sum of weights, the sum of weight * depth).
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)
LN_2 = tl.constexpr(0.6931471805599453)
LOWEST = tl.constexpr(-3.4028234663852886e38)  # finite, since -inf less -inf is NaN
DEEPEST = tl.constexpr(-200.0)  # its weight is 0 already, and 0 * -inf is NaN


@triton.jit
def empty_lanes(TILE: tl.constexpr) -> tl.tuple:
    """A summary for each lane, so that no thread waits for another until the row's end."""
    zeros = tl.zeros_like(tl.arange(0, TILE.lanes)).to(tl.float32)
    return zeros + LOWEST, zeros, zeros


@triton.jit
def with_tile(lanes: tl.tuple, x: tl.tensor, coldness: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """`coldness` is 1 / temperature. A tile that is all -inf changes no bit."""
    top, total, moment = lanes
    x = tl.reshape(x, TILE.height, TILE.lanes, TILE.run)
    new_top = tl.maximum(top, tl.max(tl.max(x, 2), 0))
    depth, sunk = _depth(x, new_top[None, :, None], coldness), _depth(top, new_top, coldness)
    weight, kept = tl.exp2(depth), tl.exp2(sunk)
    moment = tl.fma(kept, tl.fma(sunk, total, moment), _by_lane(weight * depth))
    return new_top, tl.fma(kept, total, _by_lane(weight)), moment


@triton.jit
def merged(lanes: tl.tuple, coldness: tl.tensor) -> tl.tuple:
    """The row's (top, sum of weights, mean depth)."""
    tops, totals, moments = lanes
    top = tl.max(tops)
    sunk = _depth(tops, top, coldness)
    sums = tl.join(totals, tl.fma(sunk, totals, moments)) * tl.exp2(sunk)[:, None]
    total, moment = tl.split(tl.reshape(_pairwise(sums[None, :, :]), (2,)))
    return top, total, moment / total


@triton.jit
def chosen_logit(row: tl.tensor, step: tl.tensor, token: tl.tensor, vocab: tl.tensor) -> tl.tensor:
    """NaN for a token that the vocabulary lacks."""
    known = (token >= 0) & (token < vocab)
    return tl.load(row + token * step, known, other=float("nan")).to(tl.float32)


@triton.jit
def scores(chosen: tl.tensor, summary: tl.tuple, coldness: tl.tensor) -> tl.tuple:
    """The token's log-probability, and the row's entropy."""
    top, total, mean_depth = summary
    log_total = tl.log(total)
    return (chosen - top) * coldness - log_total, log_total - mean_depth * LN_2


@triton.jit
def gradient_line(
    d_logprob: tl.tensor, d_entropy: tl.tensor, summary: tl.tuple, coldness: tl.tensor
) -> tl.tuple:
    """(a, b), where a logit's gradient is weight * (a + b * depth).

    The chosen token's has d_logprob * coldness besides.
    """
    _, total, mean_depth = summary
    share = -coldness / total
    tilt = share * d_entropy * LN_2
    return share * d_logprob - tilt * mean_depth, tilt


@triton.jit
def gradient(
    x: tl.tensor,
    top: tl.tensor,
    level: tl.tensor,
    tilt: tl.tensor,
    coldness: tl.tensor,
    TILTED: tl.constexpr,
) -> tl.tensor:
    if TILTED:
        depth = _depth(x, top, coldness)
        level = tl.fma(depth, tilt, level)
    else:
        depth = (x - top) * (coldness * LOG2_E)
    return tl.exp2(depth) * level


@triton.jit
def _depth(x: tl.tensor, top: tl.tensor, coldness: tl.tensor) -> tl.tensor:
    return tl.maximum((x - top) * (coldness * LOG2_E), DEEPEST, tl.PropagateNan.ALL)


@triton.jit
def _by_lane(x: tl.tensor) -> tl.tensor:
    """[height, lanes, run] to [lanes]."""
    height: tl.constexpr = x.shape[0]
    lanes: tl.constexpr = x.shape[1]
    runs = _pairwise(tl.reshape(x, (height * lanes, x.shape[2], 1)))
    return tl.reshape(_pairwise(tl.reshape(runs, (1, height, lanes))), (lanes,))


@triton.jit
def _pairwise(x: tl.tensor) -> tl.tensor:
    """Sums the middle of three axes. `tl.sum` would take its order from the memory's layout."""
    count: tl.constexpr = x.shape[1]
    for level in tl.static_range(1, count.bit_length()):
        x = tl.sum(tl.reshape(x, (x.shape[0], count >> level, 2, x.shape[2])), 2)
    return x
