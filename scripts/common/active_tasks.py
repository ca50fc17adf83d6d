"""The pools, simulators and splits on which active learners are compared.

JAXMC_TABLES is a directory of NAME.csv.gz files, and JAXMC_ARRAYS one of NAME.npz with X and y.
"""

import functools
import os
import pathlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import (
    load_breast_cancer,
    load_diabetes,
    load_digits,
    load_iris,
    load_wine,
    make_moons,
)
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from scripts.common.selection_tasks import load_table

# "NAME in K" cuts a numeric target into K ordered classes of equal size. "NAME padded" adds nine
# row-shuffled copies of every column. "NAME is C" keeps class C as 3% of the rows.
POOLS = ["breast cancer", "digits, 3 or 8", "ionosphere", "spambase", "wine", "digits"]
FRESH_POOLS = ["cells", "musk", "satellite", "isolet", "alzheimer"]
OTHER_POOLS = ["prostate", "arrhythmia", "nir_soil in 2", "cpu_act in 5", "breast cancer padded"]
RARE_POOLS = ["musk is 1", "satellite is 3"]
REGRESSION_POOLS = ["cpu_act", "nir_soil", "permeability", "tecator", "triazines"]
LABELS, RARE_LABELS, CALLS = 50, 100, 60
CHECKPOINTS = range(5, LABELS + 1, 5)
SEEDS = range(100, 110)  # the defaults were chosen on seeds below these
_MAX_ROWS, _PREVALENCE = 1500, 0.03


class Task(NamedTuple):
    X: np.ndarray
    X_test: np.ndarray
    y: np.ndarray  # classes, counted from 0, or floats
    y_test: np.ndarray

    @property
    def classes(self) -> np.ndarray:
        return np.unique(self.y)

    def compute_error(self, predictions: np.ndarray) -> float:
        """Return the test error in percent: of the rows, or for floats of the variance."""
        if self.y.dtype.kind == "f":
            return float(100 * np.mean((predictions - self.y_test) ** 2) / self.y_test.var())
        return float(100 * np.mean(predictions != self.y_test))


@functools.cache
def _load_rows(name: str) -> tuple[np.ndarray, np.ndarray]:
    bundled = {
        "breast cancer": load_breast_cancer,
        "diabetes": load_diabetes,
        "digits": load_digits,
        "wine": load_wine,
        "iris": load_iris,
    }
    if name in bundled:
        return bundled[name](return_X_y=True)
    if name == "moons":
        return make_moons(600, noise=0.2, random_state=0)
    if name.endswith(" padded"):
        (X, y), generator = _load_rows(name.removesuffix(" padded")), np.random.default_rng(0)
        return np.hstack([X, *(generator.permuted(X, axis=0) for _ in range(9))]), y
    if " in " in name:
        table_name, count = name.split(" in ")
        X, y = _load_rows(table_name)
        return X, np.digitize(y, np.quantile(y, np.arange(1, int(count)) / int(count)), right=True)
    if name.startswith("digits"):
        X, y = _load_rows("digits")
        mask = np.isin(y, [int(digit) for digit in name if digit.isdigit()])
        return X[mask], y[mask]
    if (path := pathlib.Path(os.environ["JAXMC_ARRAYS"]) / f"{name}.npz").exists():
        with np.load(path) as arrays:
            return arrays["X"][:_MAX_ROWS].astype(float), arrays["y"][:_MAX_ROWS]
    table = load_table(name)
    columns = pd.get_dummies(table.drop(columns="target"))
    return columns.fillna(columns.median()).to_numpy(float), table["target"].to_numpy()


def load_task(name: str, seed: int, is_regression: bool = False) -> Task:
    """One 70/30 split, stratified by class, with columns standardised on the pool."""
    X, y = _load_rows(name)
    rows = np.random.default_rng(seed).permutation(len(X))
    rows = rows if name == "digits" else rows[:_MAX_ROWS]
    X, y = X[rows], y[rows]
    y = y.astype(float) if is_regression else np.unique(y, return_inverse=True)[1]
    strata = None if is_regression else y
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=strata, random_state=seed)
    scaler = StandardScaler().fit(X)
    return Task(scaler.transform(X), scaler.transform(X_test), y, y_test)


def load_rare_task(name: str, seed: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Return a standardised pool, its booleans, and one positive and four negative initial rows."""
    table_name, target = name.split(" is ")
    (X, y), generator = _load_rows(table_name), np.random.default_rng(seed)
    order = generator.permutation(len(y))
    is_positive = np.unique(y, return_inverse=True)[1][order] == int(target)
    negatives = order[~is_positive][:_MAX_ROWS]
    positives = order[is_positive][: round(len(negatives) * _PREVALENCE / (1 - _PREVALENCE))]
    rows = generator.permutation(np.r_[positives, negatives])
    labels = np.isin(rows, positives)
    initial = [*np.flatnonzero(labels)[:1].tolist(), *np.flatnonzero(~labels)[:4].tolist()]
    return StandardScaler().fit_transform(X[rows]), labels, initial


class Simulator(NamedTuple):
    """A function of the unit cube, whose lowest values pass."""

    function: Callable[[np.ndarray], np.ndarray]
    dim: int
    passing_fraction: float

    def build_test(self) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        """Return the function that says which points pass, and 20,000 uniform points."""
        points = np.random.default_rng(0).random((20_000, self.dim))
        threshold = np.quantile(self.function(points), self.passing_fraction)
        return lambda points: self.function(points) < threshold, points


def compute_region_error(predicted: np.ndarray, expected: np.ndarray) -> float:
    """Return 1 - intersection over union of two boolean arrays."""
    return float(1 - (predicted & expected).sum() / (predicted | expected).sum())


def _evaluate_banana(u: np.ndarray) -> np.ndarray:
    z = u - np.array([0.62, 0.35, 0.55, 0.4, 0.6])[: u.shape[1]]
    z[:, 1] = 1.6 * (z[:, 1] - 1.5 * z[:, 0] ** 2)
    return (z**2).sum(axis=1)


def _evaluate_branin(u: np.ndarray) -> np.ndarray:
    a, b = 15 * u[:, 0] - 5, 15 * u[:, 1]
    valley = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a)


def _evaluate_ishigami(u: np.ndarray) -> np.ndarray:
    a, b, c = (np.pi * (2 * u - 1)).T
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def _evaluate_himmelblau(u: np.ndarray) -> np.ndarray:
    a, b = (10 * u - 5).T
    return (a**2 + b - 11) ** 2 + (a + b**2 - 7) ** 2


def _evaluate_friedman(u: np.ndarray) -> np.ndarray:
    a, b, c, d, e = u.T[:5]
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def _evaluate_rosenbrock(u: np.ndarray) -> np.ndarray:
    x = 4 * u - 2
    return (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(axis=1)


SIMULATORS = {
    "Banana, 2 inputs": Simulator(_evaluate_banana, 2, 0.05),
    "Banana, 5 inputs": Simulator(_evaluate_banana, 5, 0.05),
    "Branin": Simulator(_evaluate_branin, 2, 0.2),
    "Banana on 2 of 6 inputs": Simulator(lambda u: _evaluate_banana(u[:, :2]), 6, 0.2),
}
OTHER_SIMULATORS = {
    "Ishigami": Simulator(_evaluate_ishigami, 3, 0.2),
    "Himmelblau": Simulator(_evaluate_himmelblau, 2, 0.2),
    "Friedman, 5 of 8 inputs": Simulator(_evaluate_friedman, 8, 0.2),
    "Rosenbrock, 3 inputs": Simulator(_evaluate_rosenbrock, 3, 0.1),
}
