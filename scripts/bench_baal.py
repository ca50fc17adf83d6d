"""Time BAAL. Run each part on one idle core:  taskset -c 0 python -m scripts.bench_baal speed"""

import statistics

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import trange

import jaxmc
from scripts.common.measurement import (
    COST_TITLES,
    format_mean_and_error,
    get_peak_mebibytes,
    measure_costs,
    print_header,
    print_row,
    run_selected_benchmark,
    time_call,
)
from tests.active import reference

DIM, BUDGET, POOL = 8, 20, 1000


def make_sphere_pool(seed: int, rows: int = POOL, dim: int = DIM) -> tuple[np.ndarray, np.ndarray]:
    """Return a pool of unit vectors, and a target hypothesis."""
    points = np.random.default_rng(seed).normal(size=(1 + rows, dim))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return points[1:], points[0]


def run_reference(pool: np.ndarray, target: np.ndarray, walks: int) -> None:
    generator, walls = np.random.default_rng(0), np.zeros((0, DIM))
    for horizon in trange(BUDGET, 0, -1, desc="NumPy"):
        # The target is its initial point, so it needs no feasibility search.
        root = reference.run_baal(
            generator, pool, walls, target, horizon, walks, reference.sample_by_billiard
        )
        asked = reference.find_most_visited(root)
        walls = np.vstack([walls, pool[asked] * np.sign(pool[asked] @ target)])
        pool = np.delete(pool, asked, axis=0)


def bench_speed() -> None:
    """Time a run with random arms against the sequential NumPy reference."""
    walks = 16_000

    def run(seed: int) -> jax.Array:
        pool, target = make_sphere_pool(seed)
        strategy, truth = jaxmc.BAAL(walks, "random"), np.sign(pool @ target)
        return jaxmc.simulate(jax.random.key(seed), strategy, pool, truth, BUDGET).status

    seconds, statuses = zip(*(time_call(run, seed) for seed in range(6)), strict=True)
    jaxmc.check(np.array(statuses))
    warm_seconds = statistics.median(seconds[1:])
    megabytes = get_peak_mebibytes()
    print_header("Warm, s", "Tracing and compiling, s", "Peak memory, MiB", "NumPy, s", "Ratio")
    with threadpool_limits(1):
        reference_seconds, _ = time_call(run_reference, *make_sphere_pool(1), walks)
    figures = (
        f"{warm_seconds:.2f}",
        f"{seconds[0] - warm_seconds:.1f}",
        f"{megabytes:.0f}",
        f"{reference_seconds:.0f}",
    )
    print_row(*figures, f"{reference_seconds / warm_seconds:.0f}")


def bench_waves() -> None:
    """Compare the errors of the default `wave` and `wave=1`, on the same pools and targets."""

    def compute_expected_error(
        key: jax.Array, **settings: int | str | None
    ) -> dict[str, jax.Array]:
        """Return the Bayes point's mean error over the version space, to reduce variance."""
        pool_key, target_key, run_key, sample_key = jax.random.split(key, 4)
        pool = jaxmc.Pool(jax.random.normal(pool_key, (POOL, DIM)), isotropic=True)
        truth = jaxmc.Halfspace(jax.random.normal(target_key, (DIM,)))
        run = jaxmc.simulate(run_key, jaxmc.BAAL(**settings), pool, truth, BUDGET)
        targets = jaxmc.billiard(
            sample_key, jaxmc.VersionSpace(run.instances, run.labels), draws=32
        )
        angles = jnp.arccos(jnp.clip(targets.points @ run.weights, -1, 1))
        return {"error": 100 * angles.mean() / jnp.pi}

    print_header("Arms", "Walks", "Runs", "Wave of one, %", "Default wave, %", "Difference")
    for arms, walks, runs in (
        ("random", 1024, 200),
        ("committee", 1024, 100),
        ("random", 16000, 40),
    ):
        grid = {"arms": [arms], "walks": [walks], "wave": [1, None]}
        table = jaxmc.sweep(compute_expected_error, jax.random.key(0), runs, grid, static="walks")
        sequential_errors, default_errors = (
            table.where(wave=wave)["error"] for wave in grid["wave"]
        )
        print_row(
            arms,
            walks,
            runs,
            *map(
                format_mean_and_error,
                (sequential_errors, default_errors, default_errors - sequential_errors),
            ),
        )


def bench_sizes() -> None:
    """Time one query of the default BAAL, with each size in turn multiplied by ten."""
    default_sizes = {"walks": 4096, "rows": 1000, "dim": 8, "labels": 20, "horizon": 20}

    def measure(walks: int, rows: int, dim: int, labels: int, horizon: int) -> list[str]:
        pool, target = make_sphere_pool(0, rows, dim)
        known = np.where(np.arange(rows) < labels, np.sign(pool @ target), 0)
        return measure_costs(
            lambda key, pool: jaxmc.BAAL(walks).query(key, pool, known, horizon), pool
        )

    print_header("Size", *COST_TITLES)
    print_row("usual", *measure(**default_sizes))
    for name, size in default_sizes.items():
        print_row(f"{name} = {10 * size:,}", *measure(**default_sizes | {name: 10 * size}))


if __name__ == "__main__":
    run_selected_benchmark(__doc__, bench_speed, bench_waves, bench_sizes)
