"""A Gaussian-process classifier, as a hypothesis family for `jaxmc.active`."""

from jaxmc.gp.family import Kernel

__all__ = ["Kernel"]
