"""Feature selection by nested search."""

from jaxmc.selection.nested_cv import NestedEstimate, nested_estimate
from jaxmc.selection.prior import selection_prior
from jaxmc.selection.scorer import cv_scorer
from jaxmc.selection.selector import NRPASelector
from jaxmc.selection.subsets import FeatureSubsets

__all__ = [
    "FeatureSubsets",
    "NRPASelector",
    "NestedEstimate",
    "cv_scorer",
    "nested_estimate",
    "selection_prior",
]
