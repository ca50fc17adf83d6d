"""Learn a slow simulator's outcome from few runs:  python -m scripts.example_simulator FILE

The simulator here takes milliseconds, but the loop is written as if each run took days: every
label is saved immediately, and a restarted script resumes from FILE.
"""

import argparse
import pathlib

import jax
import numpy as np
from scipy.integrate import solve_ivp

import jaxmc

LOW, HIGH = np.array([2.0, 0.0, 0.2]), np.array([14.0, 3.0, 2.0])


def draw_point(key: jax.Array) -> jax.Array:
    """Sample a pendulum's initial angular velocity in rad/s, damping in 1/s and length in m."""
    return jax.random.uniform(key, (3,), minval=LOW, maxval=HIGH)


def simulate_pendulum(rate: float, damping: float, length: float) -> bool:
    def compute_derivative(time: float, state: np.ndarray) -> list[float]:
        return [state[1], -damping * state[1] - 9.81 / length * np.sin(state[0])]

    return bool(solve_ivp(compute_derivative, (0, 3), [0, rate], max_step=0.05).y[0].max() > np.pi)


def map_outcomes(file: pathlib.Path, runs: int) -> jaxmc.ActiveLearner:
    if file.exists():
        learner = jaxmc.ActiveLearner.load(file, space=draw_point)
    else:
        learner = jaxmc.ActiveLearner(draw_point, budget=runs, classes=[False, True])
    while len(learner.labels) < runs:
        (point,) = learner.ask()
        learner.tell(point, simulate_pendulum(*point))
        learner.save(file)
        print(f"{point.round(2)}: {learner.labels[-1]}")
    return learner


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=pathlib.Path)
    parser.add_argument("--runs", type=int, default=30)
    learner = map_outcomes(**vars(parser.parse_args()))
    test_points = np.random.default_rng(0).uniform(LOW, HIGH, (500, 3))
    error = np.mean(
        learner.predict(test_points) != [simulate_pendulum(*point) for point in test_points]
    )
    print(f"Estimated error: {learner.estimate_error():.1%}. On 500 more runs: {error:.1%}.")
