"""Active learning: strategies that choose the next instance to label."""

from jaxmc.active.baal import BAAL
from jaxmc.active.baselines import (
    ExpectedErrorReduction,
    MarginSampling,
    QueryByCommittee,
    RandomSampling,
)
from jaxmc.active.families import Candidates, Family
from jaxmc.active.labelled import Labelled
from jaxmc.active.learners import BayesPointLearner, GibbsLearner, OptaxLearner
from jaxmc.active.linear import Halfspace, Linear
from jaxmc.active.simulation import Run, simulate
from jaxmc.active.spaces import Pool, Sampled, Space, Sphere
from jaxmc.active.strategy import Arms, Branches, Query, QueryContext, Strategy

__all__ = [
    "BAAL",
    "Arms",
    "BayesPointLearner",
    "Branches",
    "Candidates",
    "ExpectedErrorReduction",
    "Family",
    "GibbsLearner",
    "Halfspace",
    "Labelled",
    "Linear",
    "MarginSampling",
    "OptaxLearner",
    "Pool",
    "Query",
    "QueryByCommittee",
    "QueryContext",
    "RandomSampling",
    "Run",
    "Sampled",
    "Space",
    "Sphere",
    "Strategy",
    "simulate",
]
