"""Problems for nested search that have published optima."""

from jaxmc.problems.schur import WeakSchur
from jaxmc.problems.tsptw import TSPTW

__all__ = ["TSPTW", "WeakSchur"]
