"""The fits and sweeps whose files jaxmc 0.1.0 (commit 9e6f72a) wrote under `saved_runs/`.

With that commit on `PYTHONPATH`, `python saved_runs.py saved_runs/NAME` wrote each directory:
`jax-0.10` on Python 3.11, JAX 0.10.2 and scikit-learn 1.9.1, and `jax-0.12` on Python 3.15,
JAX 0.12.2 and scikit-learn 1.10.0. The data is made of integers, so it is equal on every CPU.
"""

import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import Ridge

import jaxmc

DIRECTORIES = [Path(__file__).with_suffix("") / name for name in ("jax-0.10", "jax-0.12")]
GRID = {"scale": [0.5, 2.0]}


def make_table():
    integers = np.random.RandomState(0).randint(-9, 10, size=(40, 9)).astype(float)
    X, noise = integers[:, :8], integers[:, 8]
    return X, X[:, [1, 4, 6]] @ [3, -2, 1] + noise


def negative_absolute_error(model, X, y):
    return -np.abs(model.predict(X) - y).mean()


SELECTOR_SETTINGS = {
    "maximise": {"mode": "maximise", "backend": "host"},
    "device": {"mode": "generalise", "backend": "auto"},
    "metric": {"mode": "plain", "scoring": negative_absolute_error},
}


def make_selector(name, checkpoint, **changes):
    settings = {"rounds": 2, "iterations": 3, "playouts": 6, "random_state": 3}
    settings |= SELECTOR_SETTINGS[name] | changes
    return jaxmc.NRPASelector(Ridge(), checkpoint=checkpoint, **settings)


def make_array_experiment(shift=0):
    weights = np.arange(600, dtype=np.float32) % 7 + shift  # too large for the lowered text

    def experiment(key, scale):
        draws = jax.random.normal(key, (600,))
        total = jax.lax.fori_loop(0, 3, lambda _, x: x + scale * jnp.abs(draws) @ weights, 0.0)
        return {"total": total, "bits": jax.random.bits(key)}

    return experiment


def make_callback_experiment(shift=0):
    def experiment(key, scale):
        draw = jax.random.randint(key, (), 0, 1000)
        count = jax.pure_callback(lambda draw: np.asarray(draw) + np.int32(shift), draw, draw)
        return {"total": scale * count}

    return experiment


EXPERIMENTS = {"arrays": make_array_experiment, "callback": make_callback_experiment}


def write_files(directory):
    directory.mkdir(parents=True)
    results = {}
    for name in SELECTOR_SETTINGS:
        selector = make_selector(name, directory / f"{name}.npz").fit(*make_table())
        results[name] = {"support": selector.support_.tolist(), "score": selector.best_score_}
    (directory / "results.json").write_text(json.dumps(results) + "\n")
    for name, make_experiment in EXPERIMENTS.items():
        jaxmc.sweep(make_experiment(), jax.random.key(0), 2, GRID, out=directory / name)
        (directory / name / ".lock").unlink(missing_ok=True)


if __name__ == "__main__":
    write_files(Path(sys.argv[1]))
