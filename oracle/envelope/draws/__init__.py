"""A reference's random numbers. It defines a distribution, and a kernel may use any generator.

Each "draw" node decides some `coins`, which have two outcomes, or some `picks` of one index among
many. Their outcomes are read from a kernel's result, and the reference is then bounded as if it had
drawn the same.

| file | job |
|---|---|
| `base` | What both sorts of draw offer |
| `coins`, `places`, `halves` | Draws with two outcomes, and the elements that each one decides |
| `picks`, `weights` | Sampled tokens, and their chances |
| `races`, `inversions` | The two ways in which a reference takes them |
| `statistics`, `seeds` | Test the outcomes of many calls, and find the inputs to vary |
"""

from dataclasses import replace

import numpy as np

from oracle.errors import DeclarationError
from oracle.graph import Arrays, Graph, Node
from oracle.model.problem import WrongOutput

from ..interval import Interval, Value, choose, whole_range
from .base import Draws, Outcomes, Setting
from .coins import Coins
from .picks import Picks, picks_in


def draws_in(setting: Setting) -> list[Draws]:
    """What each of a graph's draws decides in one case. Raise if no output shows that."""
    graph = setting.graph
    if inner := [*set(graph.draws).difference(graph.nodes)]:
        raise DeclarationError(f"{inner[0].source}: the oracle cannot follow draws in a while_loop")
    picks = picks_in(setting)
    coins = [node for node in graph.draws if node not in picks and 0 not in node.shape]
    return [*picks.values(), Coins(setting, coins)] if coins else [*picks.values()]


def outcomes_in(draws: list[Draws], result: Arrays) -> Outcomes | WrongOutput:
    """How the draws fell in a kernel's result, or why no draws give that result."""
    outcomes = {}
    for own in draws:
        if isinstance(read := own.read(result), WrongOutput):
            return read
        outcomes[own] = read
    return outcomes


def as_drawn(setting: Setting, outcomes: Outcomes, result: Arrays) -> Graph:
    """The graph with a kernel's draws in place of its own."""
    graph, drawn = setting.graph, dict[Node, Value]()
    for own, read in outcomes.items():
        drawn |= own.follow(read)
    # The tokens are judged already, and the reference's order of ties may have no place for them.
    picks = [own for own in outcomes if isinstance(own, Picks)]
    for name in result.keys() & {own.output for own in picks}:
        got, node = Interval.of(result[name]), graph.outputs[name]
        is_token, is_judged = np.zeros(node.shape, bool), np.zeros(node.shape, bool)
        for own in (own for own in picks if own.output == name):
            is_token.flat[own.places], is_judged.flat[own.places] = own.is_shown, own.is_judged
        tokens = choose(is_judged, got, whole_range(node.dtype))
        others = tokens if is_token.all() else Interval.of(setting.allowed(drawn)[name])
        drawn[node] = choose(is_token, tokens, others)
    return replace(graph, drawn=drawn)
