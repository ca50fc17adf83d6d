"""Validation of the arguments of `Polytope`."""

import jax
import numpy as np
import pytest

from jaxmc import Polytope


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"A": [[1, np.nan]], "b": [1], "bounds": (0, 1)}, r"A holds NaN at index \[0, 1\]"),
        ({"bounds": [(0, np.nan)]}, "bounds holds NaN"),
        ({"A": [[1, np.inf]], "b": [1]}, "A holds infinity"),
        ({"A": [[1, 1]]}, "both A and b.*got b=None"),
        ({"A": [[1, 1]], "b": [1, 2]}, "one per row"),
        ({"A": [[1, 1]], "b": [1], "bounds": [(0, 1)] * 3}, "number of variables"),
        ({"bounds": (0, 1)}, "for each variable"),
        ({"bounds": [(0, 1)] * 5001}, "at most 5,000"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        Polytope(**arguments)


def test_traced_arguments_raise():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda b: Polytope([[1.0], [-1.0]], b))(np.ones(2))
