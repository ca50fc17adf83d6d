"""`ActiveLearner`: an ask-and-tell interface for labels from an annotator or a simulator."""

import uuid
from typing import Any, Literal, Self, overload

import jax
import numpy as np

from jaxmc._validation import as_count
from jaxmc.active import BAAL, ExpectedErrorReduction, Strategy
from jaxmc.active.baal import MAX_WALKS
from jaxmc.labelling import error_estimate, model, queries, serialization
from jaxmc.labelling.config import TASK_CONFIG
from jaxmc.labelling.label_log import LabelLog, LogEntry, as_python_labels, check_not_blank
from jaxmc.labelling.scaling import get_scaling_mode
from jaxmc.labelling.sources import Item, PoolSource, build_source

_MAX_BATCH_SIZE = 10_000


class ActiveLearner:
    """Chooses the instances to label next, and predicts the labels of the others.

    Its state is only the settings and the labels so far. So `ask` returns the same result if called
    twice, after `undo`, or after `save` and `load`.

    Args:
        space: A pool: a `[rows, dim]` array, sparse matrix or DataFrame, which may hold text and
            missing values. Or a continuous space: a `Polytope`, `Region`, `Sampled` or `Sphere`,
            or a JAX function `draw(key)` that returns one point, `[dim]`.
        budget: The number of labels that the search plans for. `ask` still works beyond it.
        classes: Every label that can occur. If `None`, classes are added as they are observed.
        random_state: Seeds the candidates and the search. `None` draws a seed, which `save` keeps.
        kernel: `"auto"`, `"linear"`, `"rbf"`, or a JAX function `kernel(A, B)` of scaled rows.
        noise: The standard deviation of the scores' noise. `None` infers it, and 0 makes every
            label a hard constraint.
        scale: Whether to standardise the columns. Set it to `False` for embeddings.
        walks: The walks of `BAAL`'s tree per query. With 1, a query looks one label ahead.
        task: `"classification"`, `"ordinal"` for ordered classes, or `"regression"`. `"auto"`
            infers it from the labels.
        target_label: A class. Queries then find as many instances of it as the budget allows.
        strategy: A `Strategy` that chooses the queries, instead of `walks`. The learner's model
            replaces its `family`.
    """

    def __init__(
        self,
        space: Any,
        budget: int = 50,
        classes: Any = None,
        random_state: int | None = 0,
        *,
        kernel: Any = "auto",
        noise: float | None = None,
        scale: bool = True,
        walks: int = 1,
        task: model.Task = "auto",
        target_label: Any = None,
        strategy: Strategy | None = None,
    ) -> None:
        if classes is not None:
            classes = as_python_labels("classes", classes)
            if not 2 <= len(set(classes)) == len(classes):
                raise ValueError(f"classes must list two or more labels, once each; got {classes}")
            model.check_size_limits(0, len(classes))
        if target_label is not None:
            (target_label,) = as_python_labels("target_label", [target_label])
        _check_task(task, classes, target_label)
        if strategy is not None:
            _check_strategy(strategy, walks)
        self.budget = as_count("budget", budget)
        if random_state is None:
            random_state = int(np.random.default_rng().integers(2**32))
        self._seed = as_count("random_state", random_state, minimum=0, maximum=2**32 - 1)
        self._walks = as_count("walks", walks, maximum=MAX_WALKS)
        self._kernel, self._scale = kernel, bool(scale)
        self._task, self._target_label, self._strategy = task, target_label, strategy
        self._learner_id = uuid.uuid4().hex
        self._log = LabelLog({}, classes)
        self._examples: model.Examples | None = None
        self._source = build_source(space, get_scaling_mode(scale, kernel))
        pool_prior = "pool" if target_label is None else "search"
        prior = pool_prior if isinstance(self._source, PoolSource) else "simulator"
        self._fitter = model.ModelFitter(
            self._source.rows, kernel, self._seed, noise=noise, prior=prior
        )

    @property
    def classes_(self) -> np.ndarray:
        """The columns of `predict_proba`: `classes` as given, or the observed labels, sorted."""
        return np.array(self._log.classes)

    @property
    def labelled(self) -> np.ndarray:
        """The positions or points that have a label, in the order first passed to `tell`."""
        return self._source.to_array(list(self._log.labels))

    @property
    def labels(self) -> np.ndarray:
        """The label of each of `labelled`."""
        labels = self._log.labels.items()
        return np.array([label for item, label in labels if self._source.contains_item(item)])

    @property
    def skipped(self) -> np.ndarray:
        """The positions or points that were skipped."""
        return self._source.to_array(self._log.skipped)

    def ask(self, n: int = 1, among: Any = None) -> np.ndarray:
        """Return the next `n` positions in the pool, `[n]`, or points, `[n, dim]`, chosen jointly.

        If fewer rows are left, all are returned. `among` restricts the choice to some positions.
        """
        source, log = self._source, self._log
        n, excluded = as_count("n", n, maximum=_MAX_BATCH_SIZE), set(log.latest)
        if among is not None:
            if not isinstance(source, PoolSource):
                raise ValueError("among needs a pool. In a continuous space, change the sampler.")
            excluded |= set(range(len(source.rows))) - set(source.parse_items(among))
        generator = np.random.default_rng([self._seed, len(log.latest)])
        strategy = self._strategy or (
            BAAL(self._walks) if self._walks > 1 else ExpectedErrorReduction()
        )
        horizon = self.budget - len(self.labelled)
        capacity = self._count_candidates(n)
        batch: list[Item] = []
        while len(batch) < n:
            candidates = source.sample_candidates(generator, excluded.union(batch))[:capacity]
            if len(candidates) == 0:
                break
            pending = source.to_array((log.skipped + batch)[-queries.MAX_PENDING :])
            selected = queries.select_batch(
                jax.random.key(generator.integers(2**31)),
                self._fit_model("query"),
                strategy,
                source.get_instances(candidates),
                capacity,
                source.get_instances(pending),
                horizon=max(horizon - len(batch), 1),
                count=n - len(batch),
            )
            batch += source.parse_items(candidates[selected])
        if not batch:
            raise ValueError("No unlabelled row is left: every candidate is labelled or skipped.")
        return source.to_array(batch)

    def tell(self, asked: Any, labels: Any) -> None:
        """Record one label per position or point in `asked`, which need not come from `ask`.

        A later label replaces an earlier one.
        """
        self._append_labels(self._parse_items(asked), labels)

    def add_examples(self, X: Any, y: Any) -> None:
        """Learn from the labels `y` of rows `X` that are not in the pool, but have its columns.

        They cost no budget, are saved, and can be undone, but are not among `labelled`. In a
        continuous space this is `tell`.
        """
        source = self._source
        self._append_labels(source.match_items(source.parse_examples(X), self._log.latest), y)

    def skip(self, asked: Any) -> None:
        """Exclude the positions or points in `asked` from queries. `tell` still accepts them."""
        items = self._parse_items(asked)
        for item in items:
            if item in self._log.labels:
                raise ValueError(f"{item} has a label. Correct it with tell, or undo it.")
        self._append_entry([(item, None) for item in items])

    def undo(self) -> np.ndarray:
        """Revert the last `tell`, `skip` or `add_examples`, and return its positions or points."""
        if not self._log.entries:
            raise ValueError("There is nothing to undo.")
        entries = dict(self._log.entries)
        entry_id, entry = entries.popitem()
        self._set_entries(entries, self._log.undone_ids | {entry_id})
        return self._source.to_array([item for item, _ in entry])

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each of `classes_`, `[rows, classes]`, for `[rows, dim]` X."""
        if self._is_regression:
            raise ValueError(
                "The labels are measurements, which have no class probabilities. Use "
                "predict(X, return_std=True), or give ActiveLearner task='classification'."
            )
        return self._predict_probabilities(X, "probabilities")

    @overload
    def predict(self, X: Any, return_std: Literal[False] = False) -> np.ndarray: ...
    @overload
    def predict(self, X: Any, return_std: Literal[True]) -> tuple[np.ndarray, np.ndarray]: ...
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the most probable class of each row of `X`, or its expected value, `[rows]`.

        In a regression, `return_std` adds the standard deviation of each row's label.
        """
        if not self._is_regression:
            if return_std:
                raise ValueError("return_std needs task='regression'. Use predict_proba.")
            return self.classes_[self._predict_probabilities(X, "classes").argmax(axis=1)]
        self._check_has_measurements()
        means, stds = self._fit_model().predict_values(self._source.encoder.transform(X))
        return (means, stds) if return_std else means

    @overload
    def estimate_error(self, return_interval: Literal[False] = False) -> float: ...
    @overload
    def estimate_error(
        self, return_interval: Literal[True]
    ) -> tuple[float, tuple[float, float]]: ...
    def estimate_error(self, return_interval: bool = False) -> Any:
        """Estimate the error of `predict` on new rows, without a test set.

        It is the fraction of wrong classes, or in a regression the root mean squared error.
        `return_interval` returns `(estimate, (low, high))`, with a 90% interval.
        """
        if self._is_regression:
            self._check_has_measurements()
        source = self._source
        candidates = source.sample_candidates(np.random.default_rng(self._seed), self._log.labels)
        is_pool = isinstance(source, PoolSource)
        labelled_fraction = len(self.labelled) / len(source.rows) if is_pool else 0.0
        estimate, low, high = error_estimate.estimate_error(
            self._fit_model(), source.get_instances(candidates), labelled_fraction
        )
        return (estimate, (low, high)) if return_interval else estimate

    def save(self, path: serialization.Path) -> None:
        """Write `path` atomically. A pool over 1 MiB goes in a second file beside it, once.

        Labels, skips and undos that other writers saved to `path` stay in the file. This object
        does not change: `load` the file to use them. A file of another space is backed up.
        """
        noise = self._fitter.family.noise
        settings = {
            "budget": as_count("budget", self.budget),
            "random_state": self._seed,
            "kernel": None if callable(self._kernel) else self._kernel,
            "noise": None if noise is None else float(np.asarray(noise)),
            "scale": self._scale,
            "walks": self._walks,
            "task": self._task,
            "target_label": self._target_label,
            "strategy": None if self._strategy is None else type(self._strategy).__name__,
        }
        saved = serialization.SavedLearner(self._learner_id, settings, self._log, self._source)
        self._learner_id = serialization.save_learner(path, saved)

    @classmethod
    def load(
        cls,
        path: serialization.Path,
        space: Any = None,
        kernel: Any = None,
        strategy: Strategy | None = None,
    ) -> Self:
        """Read a saved learner. Pass a continuous `space`, `kernel` or `strategy` again."""
        learner_id, settings, log, source = serialization.load_learner(path, space)
        if settings["kernel"] is None and not callable(kernel):
            raise ValueError(
                f"{path} used a custom kernel, which is not saved. Pass it: load(kernel=...)."
            )
        if settings["kernel"] is not None and kernel not in (None, settings["kernel"]):
            raise ValueError(
                f"{path} was saved with kernel={settings['kernel']!r}; got kernel={kernel!r}."
            )
        if settings["strategy"] is not None and strategy is None:
            raise ValueError(
                f"{path} used the strategy {settings['strategy']}, which is not saved. Pass it: "
                "load(strategy=...)."
            )
        settings |= {"kernel": settings["kernel"] or kernel, "strategy": strategy}
        if strategy is not None:
            settings["walks"] = 1
        learner = cls(source, classes=log.declared_classes, **settings)
        learner._learner_id = learner_id
        learner._set_entries(log.entries, log.undone_ids)
        return learner

    @property
    def _is_regression(self) -> bool:
        return self._log.resolve_task(self._task, self._target_label) == "regression"

    def _predict_probabilities(self, X: Any, purpose: model.Purpose) -> np.ndarray:
        if not self._log.classes:
            raise ValueError("No class is known yet. Call tell, or pass classes to ActiveLearner.")
        probabilities = self._fit_model(purpose).predict_probabilities(
            self._source.encoder.transform(X)
        )
        return model.restrict_to_known_classes(probabilities, len(self._log.classes))

    def _count_candidates(self, batch_size: int) -> int:
        config, count = TASK_CONFIG, self._source.candidate_count
        is_reduced = (
            len(self._log.labels) > config.many_labels and batch_size <= config.small_batch_size
        )
        if is_reduced and self._target_label is None:
            return min(count, config.reduced_candidate_count)
        return count

    def _check_has_measurements(self) -> None:
        if len(self._log.labels) < 2:
            raise ValueError("A regression needs two labels to set its scale. Call tell.")

    def _parse_items(self, asked: Any) -> list[Item]:
        return self._source.match_items(self._source.parse_items(asked), self._log.latest)

    def _append_labels(self, items: list[Item], labels: Any) -> None:
        labels, target = as_python_labels("labels", labels), self._target_label
        if len(items) != len(labels):
            raise ValueError(f"Got {len(labels)} labels for {len(items)} instances.")
        check_not_blank("labels", labels)
        for label in labels:
            if self._task == "regression" and isinstance(label, str):
                raise ValueError(f"With task='regression', labels must be numbers; got {label!r}.")
            if target is not None and isinstance(label, str) != isinstance(target, str):
                raise ValueError(f"target_label={target!r} and {label!r} mix text and numbers.")
        self._append_entry(list(zip(items, labels, strict=True)))

    def _append_entry(self, entry: LogEntry) -> None:
        if entry:
            self._set_entries(self._log.entries | {uuid.uuid4().hex: entry}, self._log.undone_ids)

    def _set_entries(self, entries: dict[str, LogEntry], undone_ids: frozenset[str]) -> None:
        """Validate before assigning, so that a call that raises changes nothing."""
        log = LabelLog(entries, self._log.declared_classes, undone_ids)
        log.check_size_limits(self._task, self._target_label)
        self._log, self._examples = log, None

    def _fit_model(self, purpose: model.Purpose = "probabilities") -> model.Model:
        if self._examples is None:
            self._examples = self._build_examples()
        return self._fitter.fit_model(self._examples, purpose)

    def _build_examples(self) -> model.Examples:
        log, target = self._log, self._target_label
        items = log.list_items(np.random.default_rng(self._seed))
        instances, labels = self._source.gather_instances(items), [log.labels[i] for i in items]
        if self._is_regression:
            return model.Examples(instances, np.array(labels, float), "regression")
        indices = {label: index for index, label in enumerate(log.classes)}
        return model.Examples(
            instances,
            np.array([indices[label] for label in labels], int),
            log.resolve_task(self._task, target),
            class_count=len(indices),
            allow_new_classes=log.declared_classes is None,
            target_index=None if target is None else indices.get(target, -1),
        )


def _check_task(task: Any, classes: list[Any] | None, target_label: Any) -> None:
    if task not in ("auto", "classification", "ordinal", "regression"):
        raise ValueError(
            f"task must be 'auto', 'classification', 'ordinal' or 'regression'; got {task!r}"
        )
    if task == "regression" and classes is not None:
        raise ValueError("task='regression' takes no classes.")
    if target_label is not None and task in ("ordinal", "regression"):
        raise ValueError(f"target_label needs task='classification'; got task={task!r}.")
    if target_label is not None and classes is not None and target_label not in classes:
        raise ValueError(f"target_label={target_label!r} is not among the classes {classes}.")


def _check_strategy(strategy: Any, walks: Any) -> None:
    if not isinstance(strategy, Strategy):
        raise TypeError(f"strategy must be an instance, such as jaxmc.BAAL(256); got {strategy!r}")
    if walks != 1:
        raise ValueError(f"Give walks or strategy, not both; got walks={walks!r}.")
    if isinstance(strategy, BAAL) and strategy.learner is not None:
        raise ValueError("strategy.learner needs a Linear family, and ActiveLearner has a Kernel.")
