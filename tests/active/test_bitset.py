"""Packed bits against NumPy."""

import numpy as np
import pytest

from jaxmc.active.bitset import count_bits, pack_bits


@pytest.mark.parametrize("length", [1, 32, 70])
def test_intersection_count_matches_numpy(length):
    a, b = np.random.default_rng(0).random((2, 5, length)) < 0.5
    np.testing.assert_array_equal(count_bits(pack_bits(a) & pack_bits(b)), (a & b).sum(axis=1))
