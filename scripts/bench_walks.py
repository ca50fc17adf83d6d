"""Error against the number of walks, for each kind of arm:  python -m scripts.bench_walks sphere"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxmc
from jaxmc._math import normalize
from scripts.common.measurement import (
    format_mean_and_error,
    print_header,
    print_row,
    run_selected_benchmark,
)

ARMS = ["random", "committee", "lookahead"]
SPHERES = [(4, 15), (8, 20)]  # dimensions and labels


def simulate_on_sphere(
    key: jax.Array, task: tuple[int, int], **settings: int | str
) -> dict[str, jax.Array]:
    """Return the Bayes point's error on the target, and its mean over the version space."""
    (dim, budget), (data_key, run_key, sample_key) = task, jax.random.split(key, 3)
    points = normalize(jax.random.normal(data_key, (1 + 1000, dim)))
    target, pool = points[0], points[1:]
    run = jaxmc.simulate(run_key, jaxmc.BAAL(**settings), pool, jnp.sign(pool @ target), budget)
    samples = jaxmc.billiard(sample_key, jaxmc.VersionSpace(run.instances, run.labels), draws=16)
    cosines = {"target": target @ run.weights, "fitting": samples.points @ run.weights}
    return {n: 100 * jnp.arccos(jnp.clip(c, -1, 1)).mean() / jnp.pi for n, c in cosines.items()}


def bench_default() -> None:
    simulate = jax.jit(simulate_on_sphere, static_argnums=1)
    print_header("Task", "Against all that fit")
    for task in SPHERES:
        errors = np.array([simulate(jax.random.key(seed), task)["fitting"] for seed in range(6)])
        print_row("d={}, T={}".format(*task), format_mean_and_error(errors))


def bench_sphere() -> None:
    grid = {"task": SPHERES, "arms": ARMS, "walks": [1, 256, 4096]}
    table = jaxmc.sweep(simulate_on_sphere, jax.random.key(1000), 200, grid, static="walks")
    print_header("Task", "Arms", *(f"N={n:,}" for n in grid["walks"]))
    for task in SPHERES:
        for arms in ARMS:
            errors = (table.where(task=task, arms=arms, walks=n)["fitting"] for n in grid["walks"])
            print_row("d={}, T={}".format(*task), arms, *map(format_mean_and_error, errors))


if __name__ == "__main__":
    run_selected_benchmark(__doc__, bench_default, bench_sphere)
