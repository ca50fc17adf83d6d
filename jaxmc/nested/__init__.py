"""Nested Monte-Carlo search over any `Problem`. Higher scores are better."""

from jaxmc.nested.best_sequence import SearchResult
from jaxmc.nested.check_problem import check_problem
from jaxmc.nested.nmcs import nmcs
from jaxmc.nested.nrpa import (
    SearchState,
    absorb,
    adapt,
    advance,
    init_nrpa,
    init_stabilized_nrpa,
    nrpa,
    propose,
    result,
    stabilized_nrpa,
    step,
)
from jaxmc.nested.playout import Opening, Playout, playout, scored_playouts
from jaxmc.nested.problem import Moves, PolicyRow, Problem
from jaxmc.nested.sampling import draw_categorical
from jaxmc.nested.solve import Solution, solve

__all__ = [
    "Moves",
    "Opening",
    "Playout",
    "PolicyRow",
    "Problem",
    "SearchResult",
    "SearchState",
    "Solution",
    "absorb",
    "adapt",
    "advance",
    "check_problem",
    "draw_categorical",
    "init_nrpa",
    "init_stabilized_nrpa",
    "nmcs",
    "nrpa",
    "playout",
    "propose",
    "result",
    "scored_playouts",
    "solve",
    "stabilized_nrpa",
    "step",
]
