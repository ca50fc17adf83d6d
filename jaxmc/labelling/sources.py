"""The instances that `ActiveLearner` queries: the rows of a pool, or a continuous space.

An *item* identifies an instance in plain Python, so that it is hashable and can be saved as JSON.
It is a row's position, a point's coordinates, or the scaled values of a row from outside a pool.
"""

import functools
import hashlib
import pathlib
from collections.abc import Collection, Sequence
from typing import Any

import jax
import numpy as np
from scipy.spatial.distance import cdist

from jaxmc.active import Pool, Sampled, Space
from jaxmc.active.labelled import round_up_capacity
from jaxmc.active.spaces import as_space, is_body
from jaxmc.labelling.config import TASK_CONFIG
from jaxmc.labelling.inputs import TableEncoder
from jaxmc.labelling.scaling import ColumnScaler, ScalingMode

Item = int | tuple[float, ...]
_SAMPLE_SIZE = 8192  # of a continuous space; a saved learner's digest depends on it


class PoolSource:
    """A pool. `rows` is `[rows, dim]`, already scaled."""

    def __init__(self, encoder: TableEncoder, rows: np.ndarray) -> None:
        self.encoder, self.rows = encoder, rows
        self.candidate_count = round_up_capacity(min(len(rows), TASK_CONFIG.candidate_count))
        # The size and modification time of each file of this pool, when last written or read.
        self.file_signatures: dict[pathlib.Path, tuple[int, int]] = {}

    @functools.cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(str(self.rows.shape).encode())
        digest.update(self.rows.data)
        return digest.hexdigest()[:16]

    def parse_items(self, queries: Any) -> list[Item]:
        positions = np.atleast_1d(queries)
        if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
            raise TypeError(
                "Rows must be given as integer positions in the pool; got "
                f"{positions.dtype} of shape {positions.shape}"
            )
        for position in positions[(positions < 0) | (positions >= len(self.rows))][:1]:
            raise IndexError(f"The pool has positions 0 to {len(self.rows) - 1}; got {position}")
        return positions.tolist()

    def parse_examples(self, table: Any) -> list[Item]:
        return [tuple(row) for row in self.encoder.transform(table).tolist()]

    def contains_item(self, item: Item) -> bool:
        return isinstance(item, int)

    def match_items(self, items: list[Item], known_items: Collection[Item]) -> list[Item]:
        """Return `items`, since positions are exact."""
        return items

    def to_array(self, items: Sequence[Item]) -> np.ndarray:
        """Return the positions among `items`, without the rows from outside the pool."""
        return np.array([item for item in items if self.contains_item(item)], int)

    def get_instances(self, queries: np.ndarray) -> np.ndarray:
        return self.rows[queries]

    def gather_instances(self, items: Sequence[Item]) -> np.ndarray:
        rows = [self.rows[item] if isinstance(item, int) else item for item in items]
        return np.array(rows, np.float32).reshape(-1, self.rows.shape[1])

    def sample_candidates(
        self, generator: np.random.Generator, excluded: Collection[Item]
    ) -> np.ndarray:
        """Return up to `candidate_count` positions not in `excluded`, in random order."""
        is_candidate = np.ones(len(self.rows), bool)
        is_candidate[self.to_array(list(excluded))] = False
        return generator.permutation(np.flatnonzero(is_candidate))[: self.candidate_count]


class ContinuousSource:
    """A continuous space. `rows` is a fixed sample of it, `[rows, dim]`, scaled."""

    def __init__(self, space: Any, scaling_mode: ScalingMode) -> None:
        self.space: Space = Sampled(space) if callable(space) else as_space(space)
        requested_count = getattr(self.space, "candidate_count", _SAMPLE_SIZE)
        self.candidate_count = min(requested_count, TASK_CONFIG.candidate_count)
        sample, repeated = (self._draw_points(0, _SAMPLE_SIZE) for _ in range(2))
        if not np.array_equal(sample, repeated, equal_nan=True) or (sample == sample[0]).all():
            raise ValueError(
                "The space must have more than one point, and draw(key) must take its randomness "
                "from key, with jax.random. NumPy's random numbers become constants when traced."
            )
        self.scaling_mode = scaling_mode
        scaler, self.rows = ColumnScaler.fit_transform(sample, scaling_mode)
        self.encoder = TableEncoder(scaler)
        self._column_stds = np.where(sample.std(axis=0) > 0, sample.std(axis=0), 1)

    def parse_items(self, queries: Any) -> list[Item]:
        points = np.atleast_2d(queries) if np.size(queries) else self.to_array([])
        self.get_instances(points)  # validates the shape and the values
        return [tuple(point) for point in points.astype(float).tolist()]

    def parse_examples(self, table: Any) -> list[Item]:
        return self.parse_items(table)

    def contains_item(self, item: Item) -> bool:
        return True

    def match_items(
        self, items: list[Item], known_items: Collection[Item], tolerance: float = 1e-5
    ) -> list[Item]:
        """Replace each point by a known one within `tolerance` standard deviations, if any.

        A point that was rounded in a text file therefore keeps its identity.
        """
        if not (items and (known := list(known_items))):
            return items
        scaled = (self.to_array(points) / self._column_stds for points in (items, known))
        return [
            known[distances.argmin()] if distances.min() < tolerance else item
            for item, distances in zip(items, cdist(*scaled, "chebyshev"), strict=True)
        ]

    def to_array(self, items: Sequence[Item]) -> np.ndarray:
        return np.array(items, float).reshape(-1, self.space.dim)

    def get_instances(self, queries: np.ndarray) -> np.ndarray:
        return self.encoder.transform(queries)

    def gather_instances(self, items: Sequence[Item]) -> np.ndarray:
        return self.get_instances(self.to_array(items))

    def sample_candidates(
        self, generator: np.random.Generator, excluded: Collection[Item]
    ) -> np.ndarray:
        """Draw new points, without `excluded` ones or the duplicates that a grid would give."""
        draws = self._draw_points(generator.integers(2**31), self.candidate_count)
        points = dict.fromkeys(map(tuple, draws.tolist()))
        return self.to_array([point for point in points if point not in excluded])

    def _draw_points(self, seed: Any, count: int) -> np.ndarray:
        return np.asarray(_draw_sample(jax.random.key(seed), self.space), float)[:count]


InstanceSource = PoolSource | ContinuousSource


def build_source(space: Any, scaling_mode: ScalingMode) -> InstanceSource:
    """Wrap a table, a `Space`, a body or a function `draw(key)`. A source is returned unchanged."""
    if isinstance(space, InstanceSource):
        return space
    space = space.X if isinstance(space, Pool) else space
    if isinstance(space, Space) or callable(space) or is_body(space):
        return ContinuousSource(space, scaling_mode)
    return PoolSource(*TableEncoder.fit_transform(space, scaling_mode))


@jax.jit
def _draw_sample(key: jax.Array, space: Space) -> jax.Array:
    return space.draw(key, _SAMPLE_SIZE)
