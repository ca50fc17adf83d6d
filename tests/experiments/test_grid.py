import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmc


def run_sweep(values, **options):
    def experiment(key, x):
        return {"received": x}

    return jaxmc.sweep(experiment, jax.random.key(0), 1, {"x": values}, progress=False, **options)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1700000001.5, 1700000002.5], "float32 cannot distinguish from 1700000001.5"),
        ([2**24, 2**24 + 1, 0.5], "float32 cannot distinguish"),
        ([0.1, np.float32(0.1)], "float32 cannot distinguish"),
        ([0, 2**31], "2147483648, which is too large to trace as int32"),
        ([0, -(2**31) - 1], "too large to trace as int32"),
        ([1.0, 1e39], "too large to trace as float32"),
        ([1.0, 10**400], "too large to trace as float32"),
        ([1.0, 1e-50], "too small to trace as float32"),
        ([1.0, -1e-40], "too small to trace as float32"),
    ],
)
def test_unrepresentable_values_are_refused_before_any_output(tmp_path, values, message):
    with pytest.raises(ValueError, match=message):
        run_sweep(values, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("values", [[-(2**31), 2**31 - 2, 2**31 - 1], [-np.inf, 0.0, np.inf]])
def test_extreme_representable_values_are_exact(values):
    assert run_sweep(values)["received"].tolist() == values


def test_double_precision_distinguishes_close_values():
    with jax.enable_x64():
        assert run_sweep([1e9 + 0.5, 1e9 + 1.5])["received"].tolist() == [1e9 + 0.5, 1e9 + 1.5]


@given(st.lists(st.integers(0, 12), min_size=2, max_size=4, unique=True))
def test_values_are_refused_exactly_when_float32_merges_them(offsets):
    values = [2.0**25 + offset for offset in offsets]
    if len(np.unique(np.float32(values))) == len(values):
        np.testing.assert_array_equal(run_sweep(values)["received"], np.float32(values))
    else:
        with pytest.raises(ValueError, match="cannot distinguish"):
            run_sweep(values)


def test_extension_refuses_value_that_rounds_to_saved_value(tmp_path):
    run_sweep([0.1], out=tmp_path)
    with pytest.raises(ValueError, match=r"cannot distinguish from the saved value 0\.1\."):
        run_sweep([0.1 + 1e-12], out=tmp_path)
    assert run_sweep([0.1, 0.2], out=tmp_path)["x"].tolist() == [0.1, 0.2]
