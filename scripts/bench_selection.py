"""Compare NRPASelector with other selectors, on the tables of scripts/common/selection_tasks.py.

Run each part on one idle core:  taskset -c 0 python -m scripts.bench_selection linear
`linear` and `trees` first need the masks of abess and CatBoost, from an environment that has them:
    .venv-peers/bin/python -m scripts.common.selection_peers
Delete .peers to run the peers again.
"""

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import jaxmc
from scripts.common import selection_peers as peers
from scripts.common import selection_tasks as tasks
from scripts.common.measurement import (
    compute_standard_error,
    get_peak_mebibytes,
    print_header,
    print_row,
    run_selected_benchmark,
    start_process,
    time_call,
)
from scripts.common.selection_tasks import Task

# The defaults were chosen on seeds below 10 for limited sizes, and below 200 otherwise.
ABLATIONS = {"`NRPASelector`": {}, "No Adapt": {"alpha": 0}, "No search": {"rounds": 0}}
Method = Callable[..., np.ndarray]  # from a task, and a size if there is a limit, to a mask


def wrap_selector(**settings: Any) -> Method:
    def select(task: Task, size: int | None = None) -> np.ndarray:
        selector = jaxmc.NRPASelector(task.model, max_features=size, random_state=task.seed)
        return selector.set_params(**settings).fit(task.X, task.y).support_

    return select


def wrap_peer(peer: Method) -> Method:
    return lambda task, *size: peers.run_cached(peer, task, *size)


def compare_limited(
    family: str, tables: list[str], seeds: range, methods: dict[str, Method]
) -> None:
    """Print each method's held-out errors, and their ratio to the first's, paired by split."""
    splits = [[tasks.load_limited_task(table, family, seed) for seed in seeds] for table in tables]
    for size in tasks.SIZES[family]:
        print_header(f"k={size}", *tables, "Mean", "Over the first")
        first = None
        for name, method in methods.items():
            errors = np.array([[t.compute_error(method(t, size)) for t in row] for row in splits])
            first = errors if first is None else first
            means = errors.mean(axis=1)
            ratio = np.exp(np.log(means / first.mean(axis=1)).mean())
            # The delta method, for the logarithm of a ratio of means.
            differences = errors / means[:, None] - first / first.mean(axis=1, keepdims=True)
            error = np.linalg.norm([*map(compute_standard_error, differences)]) / len(tables)
            cells = [f"{value:.4f}" for value in (*means, np.exp(np.log(means).mean()))]
            print_row(name, *cells, f"{ratio:.3f} ± {ratio * error:.3f}")


def get_limited_methods(family: str, ablate: bool, with_external: bool) -> dict[str, Method]:
    variants = dict(itertools.islice(ABLATIONS.items(), None if ablate else 1))
    peer_methods = peers.LIMITED_PEERS | (peers.EXTERNAL_PEERS[family] if with_external else {})
    return {name: wrap_selector(**settings) for name, settings in variants.items()} | {
        name: wrap_peer(peer) for name, peer in peer_methods.items()
    }


def bench_linear() -> None:
    methods = get_limited_methods("linear", ablate=True, with_external=True)
    compare_limited("linear", tasks.TABLES["linear"], tasks.SEEDS["linear"], methods)


def bench_trees() -> None:
    methods = get_limited_methods("trees", ablate=True, with_external=True)
    compare_limited("trees", tasks.TABLES["trees"], tasks.SEEDS["trees"], methods)


def bench_adapt() -> None:
    methods = {name: wrap_selector(**settings) for name, settings in ABLATIONS.items()}
    methods["Forward, then swaps"] = wrap_peer(peers.select_forward_with_swaps)
    compare_limited("linear", tasks.TABLES["linear"], range(10, 25), methods)


def bench_reserved() -> None:
    for family in tasks.TABLES:
        methods = get_limited_methods(family, ablate=False, with_external=False)
        compare_limited(family, tasks.RESERVED_TABLES, tasks.SEEDS[family], methods)


def bench_speed() -> None:
    for family, tables in tasks.TABLES.items():
        print_header(f"{family}: seconds, and speed over sequential selection", *tables, "Median")
        for size in tasks.SIZES[family]:
            cells, ratios = [], []
            for table in tables:
                warm_up, task = (tasks.load_limited_task(table, family, seed) for seed in (9, 10))
                selector = jaxmc.NRPASelector(warm_up.model, max_features=size)
                selector.set_params(max_evaluations=1).fit(warm_up.X, warm_up.y)
                seconds, _ = time_call(wrap_selector(), task, size)
                ratios.append(peers.estimate_sequential_seconds(task, size) / seconds)
                cells.append(f"{seconds:.2f}, {ratios[-1]:.0f}x")
            print_row(f"k={size}", *cells, f"{np.median(ratios):.1f}x")


def compare_unlimited(names: Sequence[str], seeds: range, methods: dict[str, Method]) -> None:
    """Print held-out accuracies and column counts, and each method's lead over the first."""
    print_header("Method", *names, "Mean", "Against the first")
    first = None
    for label, method in methods.items():
        result = np.zeros((len(names), len(seeds), 2))
        for row, column in np.ndindex(result.shape[:2]):
            task = tasks.load_unlimited_task(names[row], seeds[column])
            mask = method(task)
            result[row, column] = 100 * (1 - task.compute_error(mask)), mask.sum()
        first = result if first is None else first
        scores, column_counts = result.mean(axis=1).T
        differences = (result - first)[..., 0].mean(axis=0)
        print_row(
            label,
            *map("{:.1f} ({:.0f})".format, scores, column_counts),
            f"{scores.mean():.2f} ({np.exp(np.log(column_counts).mean()):.1f})",
            f"{differences.mean():+.2f} ± {compute_standard_error(differences):.2f}",
        )


def bench_unlimited() -> None:
    methods = {
        "Forest top-k": wrap_peer(peers.select_forest_top_k),
        "All columns": peers.select_all,
        "`NRPASelector`": wrap_selector(),
    }
    compare_unlimited(tasks.UNLIMITED_TASKS, range(200, 215), methods)
    compare_unlimited(tasks.RESERVED_UNLIMITED_TASKS, range(200, 205), methods)


def bench_optimum() -> None:
    """Compare the size path with brute force, on 20 random columns of each regression table."""
    print_header("Table", "Subsets at the optimum")
    for table in ("nir_soil", "solubility", "cpu_act", "pol", "tecator", "permeability"):
        matches = []
        for seed in range(10, 15):
            task = tasks.load_limited_task(table, "linear", seed)
            varying = np.flatnonzero(task.X.std(axis=0) > 0)
            task = task._replace(X=task.X[:, np.random.default_rng(seed).permutation(varying)[:20]])
            selector = jaxmc.NRPASelector(task.model, max_features=6).fit(task.X, task.y)
            model = peers.LeastSquares(task)
            for size in range(2, 7):
                best = model.explain(np.array(list(itertools.combinations(range(20), size)))).max()
                found = model.explain(selector.get_support(indices=True, size=size)[None])[0]
                matches.append(found >= best * (1 - 1e-6))
        print_row(table, f"{sum(matches)} of {len(matches)}")


def bench_pairs() -> None:
    print_header("Pair among 1,000 columns, 500 rows", "Found alone, of 10")
    boosting = tasks.make_model("trees", classify=True)
    cases = {"Suppressor, ridge": Ridge(), "Product, k-NN": KNeighborsClassifier()}
    for name, model in (cases | {"Product, LightGBM": boosting}).items():
        found_count = 0
        for seed in range(200, 210):
            generator = np.random.default_rng(seed)
            X, pair = generator.normal(size=(500, 1000)), generator.choice(1000, 2, replace=False)
            y = X[:, pair].prod(axis=1) > 0
            if isinstance(model, Ridge):
                signal = generator.normal(size=500)
                X[:, pair[0]] = 10 * X[:, pair[1]] + signal
                X, y = scale(X), signal + 0.5 * generator.normal(size=500)
            columns = jaxmc.NRPASelector(model).fit(X, y).get_support(indices=True)
            found_count += set(columns) == set(pair)
        print_row(name, found_count)


def time_large_fit(family: str, method_name: str) -> list[str]:
    """Return the seconds, the peak memory and the recall of one fit. Call it in a new process."""
    generator = np.random.default_rng(0)
    X, columns = generator.normal(size=(100_000, 1000)), generator.choice(1000, 20, replace=False)
    y = X[:, columns] @ np.linspace(0.2, 1, 20) + generator.normal(size=len(X))
    task = Task("large", 0, tasks.make_model(family, classify=False), X, X[:0], y, y[:0])
    method = peers.LIMITED_PEERS.get(method_name) or wrap_selector()
    with threadpool_limits(1):
        seconds, support = time_call(method, task, 20)
        memory = get_peak_mebibytes() * 2**20 / X.nbytes
        # A second fit of trees would take minutes, and differ only by its compilation.
        warm = f"{time_call(method, task, 20)[0]:.1f}" if family == "linear" else ""
    return [f"{seconds:.1f}", warm, f"{memory:.1f}", f"{support[columns].sum()}"]


def bench_large() -> None:
    print_header("100,000 x 1,000", "Cold, s", "Warm, s", "Peak memory / table", "Found, of 20")
    for family, name in itertools.product(
        tasks.TABLES, ("`NRPASelector`", "Recursive elimination")
    ):
        with start_process() as call:
            print_row(f"{family}: {name}", *call(time_large_fit, family, name))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        run_selected_benchmark(
            __doc__,
            bench_linear,
            bench_trees,
            bench_adapt,
            bench_reserved,
            bench_speed,
            bench_unlimited,
            bench_optimum,
            bench_pairs,
            bench_large,
        )
