"""What each sort of draw offers, and what it is given."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from oracle.declare.tolerances import Tolerance
from oracle.graph import Arrays, Graph, Node
from oracle.model.problem import WrongOutput

from ..interval import Value

UNKNOWN = -1  # the outcome of a draw that a result does not show


class Setting(NamedTuple):
    """One case. `allowed` gives what each output may be, if some nodes have the given values."""

    graph: Graph
    inputs: Arrays
    tolerances: Mapping[str, Tolerance]
    specified: Arrays
    allowed: Callable[[Mapping[Node, Value]], Mapping[str, Value]]


class Event(NamedTuple):
    """Something that each draw may do, with the least and the greatest chance that it does."""

    text: str  # it follows "40% of the draws"
    outcomes: np.ndarray  # for each draw and outcome, whether that is the event
    low: np.ndarray
    high: np.ndarray
    tests_independence: bool = False
    scales: np.ndarray | int = 0  # a number that draws share if their values are of like size


class Draws(Protocol):
    """Independent draws of one sort, in one case. Outcomes are numbered from 0."""

    output: str  # the first that shows them

    @property
    def telling(self) -> np.ndarray:
        """Which draws can go several ways, and show their outcome in any possible result."""

    @property
    def sources(self) -> np.ndarray:
        """For each draw, a number for the call in the reference that makes it."""

    @property
    def blurred(self) -> int:
        """How many others may matter, although the reference leaves their outcomes unclear."""

    @property
    def rare(self) -> float:
        """How many draws of one call should have the least likely of many outcomes."""

    def read(self, result: Arrays) -> np.ndarray | WrongOutput:
        """Each draw's outcome in a kernel's result, or why that result is not possible."""

    def follow(self, outcomes: np.ndarray) -> dict[Node, Value]:
        """What the nodes that the draws decide may be, given the outcomes."""

    def beside_a_sample(self, outcomes: np.ndarray) -> list[np.ndarray]:
        """For a few cheap events: whether each happened in these outcomes, and in right ones."""

    def is_rarer(self, outcomes: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """Which draws have an outcome that is surely no likelier than their given chance."""

    def events(self) -> list[Event]:
        """Those whose frequencies are to be tested, for the `telling` draws."""


Outcomes = Mapping[Draws, np.ndarray]  # of one call
