"""Time billiards on one idle core:  taskset -c 0 python -m scripts.bench_billiards hopsy"""

import functools
import statistics
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxmc
from scripts.common import billiard_tasks as tasks
from scripts.common.billiard_tasks import compute_min_ess
from scripts.common.measurement import (
    get_peak_mebibytes,
    print_header,
    print_row,
    run_selected_benchmark,
    start_process,
    time_call,
)
from scripts.peer_environment import start_peer_process

REJECTION_DRAWS, SEED, REPEATS = 50, 100, 3


def build_body(arguments: tasks.Arguments) -> jaxmc.Polytope | jaxmc.VersionSpace:
    return (jaxmc.VersionSpace if "X" in arguments else jaxmc.Polytope)(**arguments)


def bench_hopsy() -> None:
    """Interleave the two samplers, so that changes in system load affect them equally."""
    with start_peer_process() as call_peer:
        compare_with_hopsy(call_peer)


def compare_with_hopsy(call_peer: Callable[..., Any]) -> None:
    titles = "hopsy's best", "hopsy, ESS/s", "Ours, ESS/s", "Ratio", "Its rounding, s"
    print_header("Body", *titles, "Our set-up, s", "Compiling, s")
    for name, arguments in call_peer("scripts.common.billiard_tasks:build_suite", SEED).items():
        effective = functools.partial(compute_min_ess, squares="A_eq" not in arguments)
        proposal, rounding = call_peer("scripts.common.billiard_peers:tune", name, arguments)
        setup_seconds, body = time_call(build_body, arguments)
        cold_seconds, _ = time_call(jaxmc.billiard, jax.random.key(0), body)
        rates = []
        for seed in range(SEED, SEED + REPEATS):
            seconds, samples = time_call(jaxmc.billiard, jax.random.key(seed), body)
            jaxmc.check(samples.status)
            rates.append(
                (
                    call_peer("scripts.common.billiard_peers:measure_best", name, seed),
                    effective(samples.points) / seconds,
                )
            )
        ratio = statistics.median(jaxmc_rate / peer_rate for peer_rate, jaxmc_rate in rates)
        medians = (f"{float(f'{rate:.3g}'):,.0f}" for rate in np.median(rates, axis=0))
        times = f"{rounding:.2f}", f"{setup_seconds:.2f}", f"{cold_seconds - seconds:.1f}"
        print_row(name, proposal, *medians, f"{ratio:.1f}", *times)


def bench_rejection() -> None:
    """Compare with rejection sampling, at d=8 after 20 labels chosen by committee."""
    print_header("Target", "Volume", "Billiard, ESS/s", "Rejection, draws/s", "Ratio")
    for seed in range(5):
        target_key, run_key, key = jax.random.split(jax.random.key(seed), 3)
        truth = jaxmc.Halfspace(jax.random.normal(target_key, (8,)))
        run = jaxmc.simulate(run_key, jaxmc.QueryByCommittee(), jaxmc.Sphere(8), truth, budget=20)
        body = jaxmc.VersionSpace(run.instances, run.labels)

        reject = functools.partial(jaxmc.rejection, draws=REJECTION_DRAWS, max_proposals=10**10)
        compiled = jax.jit(reject).lower(key, body).compile()
        time_call(jaxmc.billiard, run_key, body)
        (billiard_seconds, samples), (rejection_seconds, exact) = (
            time_call(jaxmc.billiard, key, body),
            time_call(compiled, key, body),
        )
        jaxmc.check(np.array([samples.status, exact.status]))
        rates = (
            compute_min_ess(samples.points) / billiard_seconds,
            REJECTION_DRAWS / rejection_seconds,
        )
        figures = f"{rates[0]:,.0f}", f"{rates[1]:.1f}", f"{rates[0] / rates[1]:,.0f}"
        print_row(seed, f"{1 - exact.rejected:.1e}", *figures)


def make_ball(dim: int) -> jaxmc.Region:
    return jaxmc.Region(lambda x: 1 - x @ x, np.zeros(dim))


def make_polytope(rows: int, dim: int) -> jaxmc.Polytope:
    return jaxmc.Polytope(**tasks.make_random_polytope(SEED, rows, dim))


def make_version_space(rows: int, dim: int, noise: float) -> jaxmc.VersionSpace:
    return jaxmc.VersionSpace(**tasks.make_version_space(SEED, rows, dim), noise=noise)


def time_first_run(build: functools.partial[jaxmc.Body], rays: int, draws: int) -> list[str]:
    setup_seconds, body = time_call(build)
    seconds, samples = time_call(jaxmc.billiard, jax.random.key(SEED), body, rays, draws)
    jaxmc.check(samples.status)
    peak, fraction = get_peak_mebibytes(), samples.ess.min() / (rays * draws)
    figures = (
        f"{setup_seconds:.1f}",
        f"{seconds:.1f}",
        f"{peak:,.0f}",
        f"{samples.bounces.mean():.0f}",
    )
    return [*figures, f"{fraction:.2f}", f"{samples.r_hat.max():.3f}"]


def bench_sizes() -> None:
    """Time each size in a new process, including compilation."""
    titles = "Set-up, s", "First run, s", "Peak memory, MiB", "Bounces", "ESS per draw", "R-hat"
    print_header("Body", "Rays x draws", *titles)
    for name, build, sizes, rays, draws in [
        ("Polytope, {:,} walls, d={}", make_polytope, (500, 50), 64, 1000),
        ("Polytope, {:,} walls, d={}", make_polytope, (500, 50), 65_536, 10),
        ("Polytope, {:,} walls, d={}", make_polytope, (2000, 500), 64, 1000),
        ("Polytope, {:,} walls, d={}", make_polytope, (5000, 20), 64, 100),
        ("Polytope, {:,} walls, d={}", make_polytope, (50_000, 20), 64, 100),
        ("Version space, {} labels, d={}, noise {}", make_version_space, (30, 100, 0), 64, 1000),
        ("Version space, {} labels, d={}, noise {}", make_version_space, (300, 10, 0), 64, 1000),
        ("Version space, {} labels, d={}, noise {}", make_version_space, (300, 10, 0.3), 64, 1000),
        ("Ball as a `Region`, d={}", make_ball, (10,), 64, 1000),
        ("Ball as a `Region`, d={}", make_ball, (100,), 64, 1000),
    ]:
        with start_process() as call:
            figures = call(time_first_run, functools.partial(build, *sizes), rays, draws)
        print_row(name.format(*sizes), f"{rays:,} x {draws:,}", *figures)


if __name__ == "__main__":
    run_selected_benchmark(__doc__, bench_hopsy, bench_rejection, bench_sizes)
