"""Detection of the dimension of a polytope, and of empty and unbounded ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from jaxmc import Polytope


@given(seed=st.integers(0, 10**6))
def test_float32_input_keeps_its_dimension(seed):
    row = np.random.default_rng(seed).normal(size=3)
    assert Polytope(np.float32([row, -3 * row]), [0, 0], bounds=(-1, 1)).slabs.size == 2
    powers = np.float32(np.arange(2000, 2006) ** np.arange(3)[:, None])
    assert (
        Polytope(A_eq=powers, b_eq=powers.mean(axis=1, dtype=float), bounds=(0, 1)).slabs.size == 3
    )


@given(
    seed=st.integers(0, 10**6), implicit_count=st.integers(0, 3), explicit_count=st.integers(0, 2)
)
def test_dimension_and_center_are_found_at_any_scale(seed, implicit_count, explicit_count):
    generator, dim = np.random.default_rng(seed), 8
    interior_point, scales = generator.normal(size=dim), 10 ** generator.uniform(-4, 4, dim)
    tight_rows, A_eq = (
        generator.normal(size=(implicit_count, dim)),
        generator.normal(size=(explicit_count, dim)),
    )
    tight_rows = np.vstack(
        [tight_rows, -generator.uniform(0.01, 1, implicit_count) @ tight_rows]
    )  # a positive combination of these rows is 0
    A = np.vstack([tight_rows, generator.normal(size=(6, dim))])
    b = A @ interior_point + np.append(np.zeros(implicit_count + 1), generator.uniform(0.1, 1, 6))
    bounds = np.column_stack([interior_point - 1, interior_point + 2]) * scales[:, None]
    slabs = Polytope(A / scales, b, A_eq / scales, A_eq @ interior_point, bounds).slabs
    center = np.asarray(slabs.origin, float) / scales
    assert slabs.size == dim - implicit_count - explicit_count
    np.testing.assert_allclose(A_eq @ center, A_eq @ interior_point, atol=1e-5)
    assert (A @ center < b + 1e-5).all() and (A @ center < b - 1e-3)[implicit_count + 1 :].all()


@given(seed=st.integers(0, 10**6), rows=st.integers(1, 12))
def test_empty_and_unbounded_sets_match_linprog(seed, rows):
    generator = np.random.default_rng(seed)
    A, b = generator.normal(size=(rows, 3)), generator.normal(0.5, size=rows)
    statuses = [
        linprog(c, A, b, bounds=(None, None)).status for c in (0 * A[0], *np.eye(3), *-np.eye(3))
    ]
    if any(statuses):
        with pytest.raises(ValueError, match="empty" if statuses[0] else "unbounded"):
            Polytope(A, b)
    else:
        assert (A @ np.asarray(Polytope(A, b).slabs.origin) < b).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": [(0, 1), (2, 1)]}, "empty"),
        ({"bounds": [(0, 1), (1 + 1e-8, 1)]}, "empty"),
        ({"A": [[0, 0]], "b": [-1], "bounds": (0, 1)}, "empty"),
        ({"A_eq": [[1, 1], [2, 2]], "b_eq": [1, 3], "bounds": (0, 1)}, "equalities contradict"),
        ({"A_eq": [[1, 1]], "b_eq": [3], "bounds": (0, 1)}, "empty"),
        (
            {
                "A": [[-1, -1, 0, 0]],
                "b": [-15],
                "A_eq": np.float32([[0.1, 0.1, 0, 0], [0, 0, 1, 1]]),
                "b_eq": [1, 1e7],
                "bounds": (0, None),
            },
            "empty",
        ),
        ({"bounds": np.float32([(1e6 - 0.5, 1e6 + 0.5)] * 2)}, "float32 cannot hold"),
        ({"bounds": [(0, 1), (0, None)]}, "unbounded"),
        ({"A": [[1, -1], [-1, 1]], "b": [0, 0]}, "unbounded"),
        ({"A_eq": [[1, 1]], "b_eq": [1]}, "unbounded"),
    ],
)
def test_unusable_polytope_raises_with_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        Polytope(**arguments)
