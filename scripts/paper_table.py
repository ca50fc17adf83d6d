"""Reproduce the errors in Figure 2 of Rolet, Sebag and Teytaud (2009), and plot them against N.

python -m scripts.paper_table --out paper-runs --plot docs/error-against-walks.png
"""

import argparse
from typing import NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxmc
from jaxmc._pytree import pytree_dataclass
from scripts.common.measurement import (
    compute_standard_error,
    format_mean_and_error,
    print_header,
    print_row,
)

TASKS = [(4, 15), (8, 20)]  # dimensions and labels
WALKS = [1, 4, 16, 64, 256, 1024, 4096]
PAPER = {  # per task, in percent, as read from the figure
    ("random", 1): (12.04, 19.39),
    ("random", 4096): (3.95, 12.72),
    ("committee", 1): (2.50, 10.97),
    ("committee", 4096): (2.04, 10.15),
}


class Variant(NamedTuple):
    arms: str
    walks: int
    committee: int = jaxmc.BAAL.committee
    plans: bool = True
    exact_learner: bool = False


CONTROLS = {
    "committee, N=1, the paper's 100 members": Variant("committee", 1, committee=100),
    "committee, N=1, Gibbs draw by rejection": Variant("committee", 1, exact_learner=True),
    "random, N=4096, no plan kept": Variant("random", 4096, plans=False),
}
Errors = dict[tuple[tuple[int, int], Variant], np.ndarray]


@pytree_dataclass
class BAALWithoutPlans(jaxmc.BAAL):
    def first_plan(self, dim: int) -> None:
        return None


def draw_by_rejection(key: jax.Array, body: jaxmc.VersionSpace, guess: jax.Array) -> jax.Array:
    return jaxmc.rejection(key, body, draws=1, max_proposals=10**9).points[0]


def experiment(key: jax.Array, task: tuple[int, int], variant: Variant) -> dict[str, jax.Array]:
    """The Gibbs learner's error, in percent, at the end of a run."""
    (dim, budget), (target_key, run_key) = task, jax.random.split(key)
    strategy = (jaxmc.BAAL if variant.plans else BAALWithoutPlans)(
        variant.walks, variant.arms, committee=variant.committee, learner=jaxmc.GibbsLearner()
    )
    truth = jaxmc.Halfspace(jax.random.normal(target_key, (dim,)))
    # Long enough to forget its start at the Bayes point, which would lower its error.
    learner = draw_by_rejection if variant.exact_learner else jaxmc.GibbsLearner(legs=64)
    run = jaxmc.simulate(run_key, strategy, jaxmc.Sphere(dim), truth, budget, learner=learner)
    return {"error": 100 * run.errors[-1], "status": run.status}


def print_table(errors: Errors) -> None:
    titles = [(f"d={dim}, T={budget}", "Paper", "z") for dim, budget in TASKS]
    print_header("Arms, walks", *sum(titles, ()))
    for (arms, walks), published in PAPER.items():
        cells = []
        for task, published_error in zip(TASKS, published, strict=True):
            measured_errors = errors[task, Variant(arms, walks)]
            z = (measured_errors.mean() - published_error) / (
                np.sqrt(2) * compute_standard_error(measured_errors)
            )
            cells += [format_mean_and_error(measured_errors), f"{published_error:.2f}", f"{z:+.1f}"]
        print_row(f"{arms}, N={walks}", *cells)
    for name, variant in CONTROLS.items():
        print_row(
            name,
            *(
                cell
                for task in TASKS
                for cell in (format_mean_and_error(errors[task, variant]), "", "")
            ),
        )


def plot_errors(errors: Errors, path: str) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for column, (task, axes) in enumerate(zip(TASKS, figure.subplots(1, 2), strict=True)):
        for arms, color in (("random", "C0"), ("committee", "C1")):
            curve = [errors[task, Variant(arms, walks)] for walks in WALKS]
            means, bars = np.mean(curve, axis=1), [compute_standard_error(runs) for runs in curve]
            axes.errorbar(WALKS, means, bars, color=color, marker=".", label=f"{arms} arms")
            published = [PAPER[arms, walks][column] for walks in (1, 4096)]
            axes.plot([1, 4096], published, "D", color=color, fillstyle="none", label="the paper")
        axes.set(xscale="log", ylim=(0, None), title="d={}, T={}".format(*task))
        axes.set(xlabel="Tree walks per query, N", ylabel="Error of the Gibbs learner, %")
        axes.set_xticks(WALKS, map(str, WALKS))
        axes.minorticks_off()
    axes.legend(loc="lower left", ncols=2)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--out", metavar="DIRECTORY", help="save the runs there, and resume from it"
    )
    parser.add_argument("--plot", metavar="PNG", help="also run the N in between, and draw them")
    arguments = parser.parse_args()

    walks = WALKS if arguments.plot else (1, 4096)
    variants = {f"{a}, N={n}": Variant(a, n) for a in ("random", "committee") for n in walks}
    grid = {"task": TASKS, "variant": variants | CONTROLS}
    key = jax.random.key(arguments.seed)
    table = jaxmc.sweep(experiment, key, arguments.runs, grid, out=arguments.out)
    jaxmc.check(table["status"])
    errors = {
        (task, variant): table.where(task=task, variant=name)["error"]
        for task in TASKS
        for name, variant in grid["variant"].items()
    }
    print_table(errors)
    if arguments.plot:
        plot_errors(errors, arguments.plot)


if __name__ == "__main__":
    main()
