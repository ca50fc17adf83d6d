"""Uniform sampling from a body by billiard trajectories, which reflect at its walls."""

from jaxmc.billiards.adaptation import Rays
from jaxmc.billiards.polytope import Polytope
from jaxmc.billiards.region import Body, Region
from jaxmc.billiards.rejection_sampler import rejection
from jaxmc.billiards.sampler import advance, bayes_point, billiard, init, paths, step
from jaxmc.billiards.samples import Samples
from jaxmc.billiards.version_space import VersionSpace

__all__ = [
    "Body",
    "Polytope",
    "Rays",
    "Region",
    "Samples",
    "VersionSpace",
    "advance",
    "bayes_point",
    "billiard",
    "init",
    "paths",
    "rejection",
    "step",
]
