import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmc
from tests.experiments.workloads import GRID, iterate_logistic_maps
from tests.nested.knapsack import Knapsack

KEY = jax.random.key(0)


def test_row_equals_experiment_at_its_key_and_settings():
    def experiment(key, scale, shift, size, kind):
        draw = {"normal": jax.random.normal, "uniform": jax.random.uniform}[kind]
        return {"total": scale * draw(key, (size,)).sum() + shift, "bits": jax.random.bits(key)}

    grid = {"scale": [1, 0.3], "shift": [0, 5], "size": [2, 3], "kind": ["normal", "uniform"]}
    table = jaxmc.sweep(experiment, KEY, [70, 2, 2**32 - 1], grid, static="size")
    assert list(table) == [*grid, "seed", "bits", "total"] and len(table["seed"]) == 48
    assert table["seed"][:4].tolist() == [70, 2, 2**32 - 1, 70] and table["scale"][-1] == 0.3
    for row in table.to_pandas().to_dict("records"):
        key = jax.random.fold_in(KEY, np.uint32(row["seed"]))
        expected = experiment(key, *(row[name] for name in grid))
        assert row["bits"] == int(expected["bits"])
        assert row["total"] == pytest.approx(float(expected["total"]), abs=1e-5)


@pytest.fixture(scope="module")
def full_table():
    return jaxmc.sweep(iterate_logistic_maps, KEY, 200, GRID)


@given(st.lists(st.integers(0, 199), min_size=1, unique=True), st.sampled_from([1, 2]))
def test_subset_of_rows_has_same_bits(full_table, seeds, n_jobs):
    partial_table = jaxmc.sweep(
        iterate_logistic_maps, KEY, seeds, {"rate": [4.0]}, n_jobs=n_jobs, progress=False
    )
    np.testing.assert_array_equal(partial_table["end"], full_table.where(rate=4)["end"][seeds])


def test_row_keeps_bits_that_depend_on_other_lanes():
    @jax.custom_batching.custom_vmap
    def mix_lanes(x):
        return x

    mix_lanes.def_vmap(lambda size, batched, x: (x + x[::-1] + jnp.arange(size), True))

    def experiment(key):
        return {"x": mix_lanes(jax.random.normal(key))}

    few, many = (jaxmc.sweep(experiment, KEY, seeds, width=4)["x"] for seeds in ([5], 9))
    assert few[0] == many[5] and many[5] != jax.random.normal(jax.random.fold_in(KEY, 5))


def test_traced_settings_and_later_sweeps_share_compilation(caplog):
    def run_search(key, alpha, iterations):
        return {"history": jaxmc.nrpa(key, Knapsack(), 1, iterations, alpha).history}

    def count_compilations(key, seeds, alphas):
        caplog.clear()
        with jax.log_compiles():
            grid = {"alpha": alphas, "iterations": [2, 3]}
            table = jaxmc.sweep(run_search, key, seeds, grid, static=["iterations"])
        assert [len(row) for row in table["history"][[0, -1]]] == [2, 3]
        return sum("Compiling jit(run_chunk)" in message for message in caplog.messages)

    assert count_compilations(KEY, 3, [0, 0.5, 1]) == 2
    assert count_compilations(jax.random.key(1), 100, [0.7]) == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [3, 3000])
def test_sweep_uses_data_changed_in_place(dtype, size):
    data = np.zeros(size, dtype)

    def experiment(key):
        return {"total": jnp.sum(data)}

    for value in 1, 2, 1:
        data[0] = value
        assert jaxmc.sweep(experiment, KEY, 1)["total"] == value


@pytest.mark.parametrize("transform", [jax.jit, lambda function: function])
def test_cached_executable_does_not_alias_changed_array(transform):
    def experiment(key):
        return {"total": transform(lambda: jnp.sum(data))()}

    data = np.ones(4096, np.float32)
    assert jaxmc.sweep(experiment, KEY, 1)["total"] == 4096
    data[:] = 0
    data = np.ones(4096, np.float32)
    assert jaxmc.sweep(experiment, KEY, 1)["total"] == 4096


def test_stored_traceback_does_not_hide_changed_data(tmp_path):
    data = np.zeros(3)

    def experiment(key):
        return {"total": jnp.sum(data)}

    jaxmc.sweep(experiment, KEY, 1, out=tmp_path)
    data[0] = 1
    with pytest.raises(ValueError, match="different experiment") as caught:
        jaxmc.sweep(experiment, KEY, 1, out=tmp_path)
    data[0] = 2
    assert jaxmc.sweep(experiment, KEY, 1)["total"] == 2 and caught.tb is not None


def test_programs_that_differ_only_in_callback_do_not_share_executable():
    def experiment(key, function):
        return {"y": jax.pure_callback(function, jax.ShapeDtypeStruct((), jnp.float32))}

    grid = {"function": {"one": lambda: np.float32(1), "two": lambda: np.float32(2)}}
    assert jaxmc.sweep(experiment, KEY, 1, grid)["y"].tolist() == [1, 2]


def test_objects_are_passed_by_label():
    grid = {"f": {"sine": jnp.sin, "cosine": jnp.cos}, "shape": [(), (2,)]}
    table = jaxmc.sweep(lambda key, f, shape: {"y": f(jnp.zeros(shape)).sum()}, KEY, 1, grid)
    assert table["f"].tolist() == ["sine", "sine", "cosine", "cosine"]
    assert table["shape"].tolist() == [(), (2,), (), (2,)] and table["y"].tolist() == [0, 0, 1, 2]


def test_double_precision_and_legacy_keys():
    with jax.enable_x64():
        table = jaxmc.sweep(lambda key, x: {"y": x + 1}, jax.random.PRNGKey(0), 2, {"x": [1e-12]})
    assert table["y"].tolist() == [1 + 1e-12] * 2


def test_progress_bar_counts_rows_and_can_be_disabled(capsys):
    jaxmc.sweep(iterate_logistic_maps, KEY, 5, GRID)
    assert "10/10" in capsys.readouterr().err
    jaxmc.sweep(iterate_logistic_maps, KEY, 5, GRID, progress=False)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seeds": 0}, "seeds must be at least 1"),
        ({"seeds": 2.5}, "seeds must be a Python int"),
        ({"seeds": [1, 1]}, "distinct"),
        ({"seeds": [-1]}, "from 0"),
        ({"seeds": 10**6, "grid": {"rate": range(101)}}, "at most 100,000,000"),
        ({"key": jax.random.key(0, impl="rbg")}, "rbg"),
        ({"key": 0}, "one PRNG key"),
        ({"key": jax.random.split(KEY)}, "one PRNG key"),
        ({"grid": {"rate": 4.0}}, "needs a list"),
        ({"grid": {"rate": []}}, "no values"),
        ({"grid": {"rate": [4, 4.0]}}, "repeats a value"),
        ({"grid": {"rate": [np.nan]}}, "NaN"),
        ({"grid": {"rate": [2**40]}}, "too large"),
        ({"grid": {"rate": [object()]}}, "Give each value of that setting a name"),
        ({"grid": {"seed": [1]}}, 'named "seed"'),
        ({"grid": GRID | {"size": [3]}}, "name it in static="),
        ({"version": [1]}, "version must be"),
        ({"static": ["sise"]}, "sise"),
        ({"width": 0}, "width must be at least 1"),
        ({"experiment": lambda key, rate: rate}, "dict of arrays"),
        ({"experiment": lambda key, rate: {"rate": rate}}, "cannot be named 'rate'"),
        ({"experiment": lambda key, rate: {"key": key}}, "'key' must be an array"),
        ({"experiment": lambda key, rate: {"a": {"b": rate}}}, "'a' must be an array"),
        ({"experiment": lambda key, rate: {"a": jnp.bfloat16(rate)}}, "'a' must be an array"),
        ({"experiment": lambda key, rate: {str(rate): 1}, "static": "rate"}, "the same names"),
    ],
)
def test_invalid_argument_error_names_cause(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxmc.sweep(
            **{"experiment": iterate_logistic_maps, "key": KEY, "seeds": 2, "grid": GRID}
            | arguments
        )
