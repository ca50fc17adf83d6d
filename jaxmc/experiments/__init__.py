"""Reproducible, resumable sweeps of an experiment over seeds and settings."""

from jaxmc.experiments.sweep import sweep
from jaxmc.experiments.table import Table

__all__ = ["Table", "sweep"]
