"""Tuning of hopsy for a body, by short trials of each proposal with and without rounding."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import hopsy
import numpy as np

from scripts.common.billiard_tasks import Arguments, compute_min_ess

CHAINS, MIN_ESS = 4, 200  # effective draws, for an estimate to be trusted
TRIAL_SECONDS, MAX_SECONDS = 0.25, 4
BOX_RADIUS = 8  # a box that holds nearly all of a standard normal, as hopsy needs a bounded set

_tuned_runs: dict[str, Callable[[int], float]] = {}


class Setting(NamedTuple):
    name: str
    problem: Any
    proposal: Any
    thinning: int = 1
    stepsize: float | None = None


def build_problem(arguments: Arguments) -> Any:
    """A version space is a standard normal cut to its cone."""
    if "X" in arguments:
        walls = -arguments["X"] * arguments["labels"][:, None]
        cone = hopsy.Problem(walls, np.zeros(len(walls)), hopsy.Gaussian(walls.shape[1]))
        return hopsy.add_box_constraints(cone, -BOX_RADIUS, BOX_RADIUS, simplify=False)
    if "A" in arguments:
        return hopsy.Problem(arguments["A"], arguments["b"])
    (low, high), axes = arguments["bounds"].T, np.eye(len(arguments["bounds"]))
    box = hopsy.Problem(np.vstack([axes, -axes]), np.append(high, -low))
    return hopsy.add_equality_constraints(box, arguments["A_eq"], arguments["b_eq"])


def list_settings(name: str, problem: Any, on_sphere: bool) -> Iterator[Setting]:
    dim = problem.A.shape[1]
    center, radius = hopsy.compute_chebyshev_center_and_radius(problem)
    problem.starting_point = np.ravel(center)
    scale = 1.0 if on_sphere else float(np.squeeze(radius))
    for sweeps in 1, 2, 4:
        coordinates = hopsy.UniformCoordinateHitAndRunProposal
        yield Setting(f"{name}coordinates", problem, coordinates, sweeps * dim)
        if on_sphere and not name:
            yield Setting("Gibbs", problem, hopsy.TruncatedGaussianProposal, sweeps)
    for length in 0.25, 1, 4, 16:
        yield Setting(f"{name}billiard", problem, hopsy.BilliardWalkProposal, 1, length * scale)


def run_chains(setting: Setting, seconds: float, seed: int) -> tuple[float, np.ndarray]:
    """Sample for about `seconds`, after a warm-up that is not timed."""
    chains = [hopsy.MarkovChain(setting.problem, setting.proposal) for _ in range(CHAINS)]
    generators = [hopsy.RandomNumberGenerator(seed, stream) for stream in range(CHAINS)]
    if setting.stepsize is not None:
        for chain in chains:
            chain.proposal.stepsize = setting.stepsize

    def sample(draws: int) -> tuple[float, np.ndarray]:
        start_time = time.perf_counter()
        _, points = hopsy.sample(chains, generators, draws, setting.thinning)
        return time.perf_counter() - start_time, points

    for draws in (16 * 2**doublings for doublings in itertools.count()):
        if (elapsed_seconds := sample(draws)[0]) > seconds / 8:
            return sample(max(100, int(draws * seconds / elapsed_seconds)))
    raise AssertionError


def tune(body_name: str, arguments: Arguments) -> tuple[str, float]:
    """Choose the setting for `measure_best`. Return its name, and the seconds of rounding."""
    problem, on_sphere = build_problem(arguments), "X" in arguments
    start_time = time.perf_counter()
    rounded = hopsy.round(problem)
    rounding = time.perf_counter() - start_time

    def measure_rate(setting: Setting, seconds: float, seed: int) -> float:
        elapsed_seconds, points = run_chains(setting, seconds, seed)
        if on_sphere:
            points = points / np.linalg.norm(points, axis=-1, keepdims=True)
        size = compute_min_ess(points, squares="A_eq" not in arguments)
        if size > MIN_ESS:
            return size / elapsed_seconds
        # An estimate from chains that have hardly moved only counts the chains.
        should_retry = size > 5 * CHAINS and seconds < MAX_SECONDS
        return measure_rate(setting, 4 * seconds, seed) if should_retry else 0

    choices = [
        *list_settings("", problem, on_sphere),
        *list_settings("rounded ", rounded, on_sphere),
    ]
    best = max(choices, key=lambda setting: measure_rate(setting, TRIAL_SECONDS, 0))
    _tuned_runs[body_name] = lambda seed: measure_rate(best, 6 * TRIAL_SECONDS, seed)
    return best.name, rounding


def measure_best(body_name: str, seed: int) -> float:
    """Return the ESS per second of the setting that `tune` chose."""
    return _tuned_runs[body_name](seed)
