"""`jaxmc demo`: feature selection and active learning, evaluated on held-out rows."""

import argparse
import textwrap

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

import jaxmc

MAX_FEATURES = 10
LABEL_COUNTS = [5, 10, 20]
RUN_COUNT = 10


def run(options: argparse.Namespace) -> None:
    dataset, seed = load_breast_cancer(), options.seed
    split = train_test_split(
        dataset.data, dataset.target, test_size=0.3, stratify=dataset.target, random_state=seed
    )
    X, X_test, y, y_test = split
    print(f"Breast cancer: {len(X)} rows to learn from, {len(X_test)} held out.\n", flush=True)
    support = _run_selection(X, y, X_test, y_test, dataset.feature_names, seed)
    _run_labeling(X[:, support], y, X_test[:, support], y_test, seed)


def _run_selection(
    X: np.ndarray,
    y: np.ndarray,
    X_test: np.ndarray,
    y_test: np.ndarray,
    names: np.ndarray,
    seed: int,
) -> np.ndarray:
    model = make_pipeline(StandardScaler(), LogisticRegression())
    selector = jaxmc.NRPASelector(
        model, max_features=MAX_FEATURES, random_state=seed, progress=True
    )
    support = selector.fit(X, y).get_support()

    print("\n" + textwrap.fill(f"Stabilized NRPA kept: {', '.join(names[support])}.", 80))
    print("\nHeld-out accuracy of logistic regression on every label")
    for name, columns in (("selected", support), ("all", np.ones_like(support))):
        accuracy = model.fit(X[:, columns], y).score(X_test[:, columns], y_test)
        print(f"  {f'{name} features ({columns.sum()})':<26}{accuracy:.1%}")
    print(flush=True)
    return support


def _run_labeling(
    X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray, seed: int
) -> None:
    lines = []
    for name in ("active learning", "random labelling"):
        generator, accuracies = (
            np.random.default_rng(seed),
            np.zeros((RUN_COUNT, len(LABEL_COUNTS))),
        )
        for run_index in tqdm(range(RUN_COUNT), f"Compiling, running {name}"):
            # Each run samples 80% of the rows. On one pool, the queries would barely vary.
            pool = generator.permutation(len(X))[: len(X) * 4 // 5]
            learner = jaxmc.ActiveLearner(X[pool], LABEL_COUNTS[-1], [0, 1], random_state=run_index)
            for label_count in range(1, LABEL_COUNTS[-1] + 1):
                row = learner.ask() if name == "active learning" else label_count
                learner.tell(row, y[pool[row]])
                if label_count in LABEL_COUNTS:
                    accuracy = np.mean(learner.predict(X_test) == y_test)
                    accuracies[run_index, LABEL_COUNTS.index(label_count)] = accuracy
        errors = np.std(accuracies, axis=0, ddof=1) / np.sqrt(RUN_COUNT)
        cells = map("{:.1%} ± {:<8.1%}".format, np.mean(accuracies, axis=0), errors)
        lines.append(f"  {name:<26}{''.join(cells)}".rstrip())

    print("\nHeld-out accuracy of the Bayes point on the selected features")
    print(
        " " * 28
        + "".join(f"{f'{label_count} labels':<16}" for label_count in LABEL_COUNTS).rstrip()
    )
    print(*lines, sep="\n")
    print(
        f"\nMeans of {RUN_COUNT} runs ± standard errors. "
        "The selection had seen every training label."
    )
