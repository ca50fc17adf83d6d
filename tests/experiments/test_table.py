import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxmc


@pytest.fixture(scope="module")
def table():
    def experiment(key, shift, scale):
        noise = jax.random.normal(key, (3,))
        return {
            "y": shift + scale * noise[0] + shift * noise[1],
            "curve": scale * noise,
            "count": jnp.uint8(5 - shift),
            "failing": jnp.log(noise[0] + 9 * shift),
        }

    return jaxmc.sweep(experiment, jax.random.key(0), 30, {"shift": [0, 1], "scale": [1.0, 9.0]})


def test_summary_matches_pandas(table):
    expected = table.to_pandas().groupby(["shift", "scale"])["y"].agg(["mean", "sem", "size"])
    summary = table.summary("y").to_pandas().set_index(["shift", "scale"])
    assert summary.index.equals(expected.index)
    np.testing.assert_allclose(summary, expected, rtol=1e-5)


def test_array_output_is_summarized_elementwise(table):
    rows = table.where(shift=1, scale=9)
    np.testing.assert_allclose(rows.summary("curve")["error"][0], stats.sem(rows["curve"]), 1e-5)
    assert rows.to_pandas()["curve"][0].shape == (3,)


def test_difference_is_paired_by_seed_and_other_settings(table):
    differences = table.difference("y", shift=0)
    assert differences["scale"].tolist() == [1, 9] and differences["shift"].tolist() == [1, 1]
    for scale, mean, error in zip(
        differences["scale"], differences["mean"], differences["error"], strict=True
    ):
        values, baseline = (table.where(shift=shift, scale=scale)["y"] for shift in (1, 0))
        assert mean / error == pytest.approx(stats.ttest_rel(values, baseline).statistic, 1e-4)
    assert table.difference("count", shift=0, scale=1)["mean"].tolist() == [0, -1, -1]


def test_summary_propagates_nan(table):
    assert np.isnan(table.summary("failing")["mean"]).tolist() == [True, True, False, False]


def test_repr_truncates_rows_and_escapes_control_characters(table):
    assert repr(table).splitlines()[-1] == "... 120 rows in all"
    colored = jaxmc.sweep(
        lambda key, name: {"y": 1.5}, jax.random.key(0), 1, {"name": ["\x1b[31m"]}
    )
    assert repr(colored).split() == ["name", "seed", "y", r"'\x1b[31m'", "0", "1.5"]
    assert np.isnan(colored.summary("y")["error"]).all()


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda table: table["z"], "no column 'z'"),
        (lambda table: table.summary("shift"), "not one of the outputs"),
        (lambda table: table.where(seed=1), "not one of the settings"),
        (lambda table: table.difference("y", shift=2), "No row has"),
        (lambda table: table.difference("y"), "Name a baseline"),
    ],
)
def test_invalid_query_error_names_cause(table, query, message):
    with pytest.raises((KeyError, ValueError), match=message):
        query(table)
