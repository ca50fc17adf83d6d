"""What each part of the learner adds:  python -m scripts.bench_ablations relevance"""

import dataclasses
import time
from unittest import mock

import jax
import numpy as np

from jaxmc.gp.config import PRIORS
from jaxmc.labelling.model import Examples, ModelFitter
from scripts.common import active_tasks as tasks
from scripts.common.active_runs import run_pool, run_simulator
from scripts.common.active_tasks import SEEDS, load_task
from scripts.common.measurement import (
    format_mean_and_error,
    print_header,
    print_row,
    run_selected_benchmark,
)


def bench_relevance() -> None:
    """Fix every column's relevance at its prior."""
    fixed = {name: dataclasses.replace(p, relevance_std=(0, 0)) for name, p in PRIORS.items()}
    runs = {
        "Banana on 2 of 6 inputs": lambda s: run_simulator(
            tasks.SIMULATORS["Banana on 2 of 6 inputs"], s
        ),
        "cpu_act": lambda s: run_pool(load_task("cpu_act", s, True), s, task="regression"),
    }
    print_header("Task", "Learned", "Fixed")
    for name, run in runs.items():
        learned_errors = np.array([run(seed).mean_error for seed in SEEDS[:4]])
        with mock.patch.dict(PRIORS, fixed):
            fixed_errors = np.array([run(seed).mean_error for seed in SEEDS[:4]])
        print_row(name, *map(format_mean_and_error, (learned_errors, fixed_errors)))


def bench_billiard() -> None:
    """Fit the same random labels by expectation propagation, and twice by billiard."""
    print_header(
        "Pool", "Labels", "EP, %", "Billiard, %", "Two billiards differ, %", "EP, s", "Billiard, s"
    )
    for name, count, seeds in (
        ("cells", 50, SEEDS[:4]),
        ("digits", 500, SEEDS[:1]),
    ):
        results = []
        for seed in seeds:
            task, predictions, seconds = load_task(name, seed), [], []
            examples = Examples(task.X[:count], task.y[:count], "classification", len(task.classes))
            for inference in ("ep", "billiard"):
                fitter = ModelFitter(task.X, "auto", seed, inference=inference)
                model = fitter.fit_model(examples, "query")
                predictions.append(model.predict_probabilities(task.X_test).argmax(axis=1))
                arguments = jax.random.key(0), model.labelled, model.posterior.parameters, 512
                start_time = time.process_time()
                posterior = jax.block_until_ready(model.family.fit_posterior(*arguments))
                seconds.append(time.process_time() - start_time)
            repeated = model._replace(posterior=posterior).predict_probabilities(task.X_test)
            difference = 100 * np.mean(repeated.argmax(axis=1) != predictions[1])
            results.append([*map(task.compute_error, predictions), difference, *seconds])
        print_row(name, count, *(f"{value:.3g}" for value in np.mean(results, axis=0)))


def bench_tree() -> None:
    """Compare 256 walks with one, on the same seeds."""
    simulator = tasks.OTHER_SIMULATORS["Ishigami"]
    runs = {
        "Ishigami, 1 - IoU": lambda s, n: run_simulator(simulator, s, walks=n).mean_error,
    }
    print_header("Task", "1 walk", "256 walks", "Difference")
    for name, run in runs.items():
        single, tree = np.array([[run(seed, walks) for seed in SEEDS[:4]] for walks in (1, 256)])
        print_row(name, *map(format_mean_and_error, (single, tree, tree - single)))


if __name__ == "__main__":
    run_selected_benchmark(__doc__, bench_relevance, bench_billiard, bench_tree)
