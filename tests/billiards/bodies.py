"""Version spaces of one shape, which share compilations."""

import numpy as np

from jaxmc import VersionSpace

ROWS, DIM = 12, 4


def make_version_space(walls, noise=0.0):
    """Return the version space with the normals `walls`, padded to `ROWS` rows."""
    X = np.zeros((ROWS, DIM))
    X[: len(walls)] = np.reshape(walls, (-1, DIM))
    return VersionSpace(X, np.ones(ROWS), noise, mask=np.arange(ROWS) < len(walls))


def make_wedge(angle):
    """Return the hypotheses whose first two coordinates have a polar angle in [0, angle]."""
    return make_version_space([[0, 1, 0, 0], [np.sin(angle), -np.cos(angle), 0, 0]])
