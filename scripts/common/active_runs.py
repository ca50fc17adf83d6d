"""One run of `ActiveLearner` on each kind of task. Keyword `settings` go to the learner."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxmc
from scripts.common import active_tasks as tasks


class LearnerRun(NamedTuple):
    rows: list[Any]
    mean_error: float  # over the checkpoints; for a simulator, the final 1 - IoU
    final_error: float  # in percent of the rows, or a regression's root mean squared error
    estimate: np.ndarray  # of `final_error`, with the ends of its interval


def _summarize_run(learner: Any, mean_error: float, X_test: Any, y_test: Any) -> LearnerRun:
    estimate, interval = learner.estimate_error(return_interval=True)
    predictions, estimates = learner.predict(X_test), np.array([estimate, *interval])
    if y_test.dtype.kind == "f":
        error = np.mean((predictions - y_test) ** 2) ** 0.5
    else:
        error, estimates = 100 * np.mean(predictions != y_test), 100 * estimates
    return LearnerRun(learner.labelled.tolist(), mean_error, error, estimates)


def run_pool(
    pool: tasks.Task, seed: int, checkpoints: Sequence[int] = tasks.CHECKPOINTS, **settings: Any
) -> LearnerRun:
    learner, errors = jaxmc.ActiveLearner(pool.X, tasks.LABELS, None, seed, **settings), []
    for count in range(1, tasks.LABELS + 1):
        learner.tell(asked := learner.ask(), pool.y[asked])
        if count in checkpoints:
            errors.append(pool.compute_error(learner.predict(pool.X_test)))
    return _summarize_run(learner, float(np.mean(errors)), pool.X_test, pool.y_test)


def run_simulator(simulator: tasks.Simulator, seed: int, **settings: Any) -> LearnerRun:
    """The learner sees a box whose sides differ by factors of ten."""
    (passes, test_points), sides = simulator.build_test(), 10.0 ** (np.arange(simulator.dim) % 4)

    def draw(key: jax.Array) -> jax.Array:
        return sides * jax.random.uniform(key, (simulator.dim,))

    learner = jaxmc.ActiveLearner(draw, tasks.CALLS, [False, True], seed, **settings)
    for _ in range(tasks.CALLS):
        learner.tell(points := learner.ask(), passes(points / sides))
    X_test, y_test = sides * test_points, passes(test_points)
    error = tasks.compute_region_error(learner.predict(X_test), y_test)
    return _summarize_run(learner, error, X_test, y_test)


def run_search(name: str, seed: int, **settings: Any) -> int:
    """Return the number of positives found, besides the initial one."""
    X, y, initial = tasks.load_rare_task(name, seed)
    learner = jaxmc.ActiveLearner(
        X, tasks.RARE_LABELS, [False, True], seed, target_label=True, **settings
    )
    learner.tell(initial, y[initial])
    for _ in range(tasks.RARE_LABELS - len(initial)):
        learner.tell(asked := learner.ask(), y[asked])
    return int(learner.labels[len(initial) :].sum())
