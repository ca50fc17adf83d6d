"""The tables, models and splits on which selectors are compared.

JAXMC_TABLES is a directory with a NAME.csv.gz for each table, whose label is the column "target".
Beside it, the directory `arrays` has a NAME.npz with `X` and `y` for each other table.
"""

import functools
import os
import pathlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

MAX_ROWS = 3000
SPAMBASE_ROWS = 1500  # in the tasks with no size limit

LINEAR_TABLES = ["nir_soil", "solubility", "cpu_act", "pol", "cells", "musk", "satellite"]
TABLES = {"linear": LINEAR_TABLES, "trees": LINEAR_TABLES[:-1]}
SIZES = {"linear": (4, 10), "trees": (4, 8)}
SEEDS = {"linear": range(10, 13), "trees": range(10, 12)}
UNLIMITED_TASKS = [
    "sonar, LR",
    "sonar, k-NN",
    "ionosphere, k-NN",
    "ionosphere padded, k-NN",
    "spambase padded, LR",
    "colon, LR",
    "madelon, k-NN",
]
# These did not choose any default.
RESERVED_TABLES = ["spambase", "tecator", "alzheimer", "permeability"]
RESERVED_UNLIMITED_TASKS = ["alzheimer, LR", "musk, k-NN", "prostate, LR", "cells padded, k-NN"]


class Task(NamedTuple):
    name: str  # identifies the table, the model and the split
    seed: int
    model: Any
    X: np.ndarray
    X_test: np.ndarray
    y: np.ndarray
    y_test: np.ndarray

    def compute_error(self, mask: np.ndarray) -> float:
        """Return 1 - accuracy or 1 - R² on the test rows."""
        model = clone(self.model).fit(self.X[:, mask], self.y)
        return 1 - model.score(self.X_test[:, mask], self.y_test)


def load_table(name: str) -> pd.DataFrame:
    return pd.read_csv(pathlib.Path(os.environ["JAXMC_TABLES"]) / f"{name}.csv.gz")


@functools.cache
def load_arrays(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return shuffled `X` and `y`, which is floats for regression and integers for classes."""
    path = pathlib.Path(os.environ["JAXMC_TABLES"]).parent / f"arrays/{name}.npz"
    if path.exists():
        with np.load(path) as arrays:
            return arrays["X"].astype(float), arrays["y"]
    frame = load_table(name).sample(frac=1, random_state=0)
    y = frame.pop("target").to_numpy()
    return frame.to_numpy(float), y if y.dtype == float else np.unique(y, return_inverse=True)[1]


def load_limited_task(table: str, family: str, seed: int) -> Task:
    """Return a standardized 70/30 split, for the `family` "linear" or "trees"."""
    X, y = (array[:MAX_ROWS] for array in load_arrays(table))
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=seed)
    scaler = StandardScaler().fit(X)
    X, X_test = scaler.transform(X), scaler.transform(X_test)
    model = make_model(family, classify=y.dtype.kind != "f")
    X_test = np.clip(X_test, X.min(axis=0), X.max(axis=0))
    return Task(f"{table}, {family}, {seed}", seed, model, X, X_test, y, y_test)


def make_model(family: str, classify: bool) -> Any:
    if family == "linear":
        return LogisticRegression(max_iter=300) if classify else Ridge(0.1)
    import lightgbm

    return (lightgbm.LGBMClassifier if classify else lightgbm.LGBMRegressor)(n_jobs=1, verbose=-1)


def load_unlimited_task(name: str, seed: int) -> Task:
    """Return a stratified 70/30 split. "Padded" adds three row-shuffled copies of every column."""
    table, final = name.split(", ")
    X, y = load_arrays(table.removesuffix(" padded"))
    generator = np.random.default_rng(seed)
    rows = generator.permutation(len(X))[: SPAMBASE_ROWS if table.startswith("spambase") else None]
    X, y = X[rows], y[rows]
    if table.endswith(" padded"):
        X = np.hstack([X, *(generator.permuted(X, axis=0) for _ in range(3))])
    models = {"LR": LogisticRegression(max_iter=1000), "k-NN": KNeighborsClassifier()}
    model = make_pipeline(StandardScaler(), models[final])
    strata = y if is_classifier(model) else None
    split = train_test_split(X, y, test_size=0.3, stratify=strata, random_state=seed)
    return Task(f"{name}, {seed}", seed, model, *split)
