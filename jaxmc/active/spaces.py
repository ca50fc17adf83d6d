"""Instance spaces: the source of candidates, and the distribution under which error is measured."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._math import normalize
from jaxmc._pytree import init_fields, pytree_dataclass, static_field
from jaxmc._tracing import TracedFunction, as_default_key
from jaxmc._validation import as_count, as_instances, as_labels, as_masked_labels, is_traced
from jaxmc.active.config import UCT_CONFIG
from jaxmc.active.families import Candidates
from jaxmc.active.labelled import MAX_LABELS, Labelled, round_up_capacity
from jaxmc.active.linear import Linear
from jaxmc.billiards import Polytope, Region, billiard
from jaxmc.status import check

_BODY_SAMPLE_SHAPE = 64, 1000  # rays and draws, as `billiard`'s defaults


class Space(abc.ABC):
    """A source of instances. Register a subclass as a pytree.

    Attributes:
        dim: The number of columns of an instance.
        isotropic: Whether directions are uniformly distributed, so that error is an angle.
    """

    dim: int
    isotropic: bool = False

    @abc.abstractmethod
    def draw(self, key: jax.Array, count: int) -> jax.Array:
        """Sample `[count, dim]` instances. A finite space with fewer returns all of them."""

    @abc.abstractmethod
    def candidates(self, key: jax.Array, labelled: Labelled) -> Candidates:
        """Return the instances that a query chooses from, in random order."""

    def error(
        self, key: jax.Array, family: Linear, hypothesis: jax.Array, target: jax.Array
    ) -> jax.Array:
        """Return the fraction of instances on which `hypothesis` and `target`, `[dim]`, differ."""
        if self.isotropic:
            return family.isotropic_error(hypothesis, target)
        probes = self.draw(key, UCT_CONFIG.error_probes)
        is_different = family.predict(hypothesis, probes) != family.predict(target, probes)
        return is_different.sum(dtype=jnp.int32) / len(probes)


@pytree_dataclass
class Pool(Space):
    """The rows of `X`, `[rows, dim]`, each of which can be labelled once.

    A plain array is accepted wherever a `Pool` is. Set `isotropic` if the rows' directions were
    drawn uniformly, to measure error as an angle.
    """

    X: jax.Array  # [rows, dim]
    dim: int = static_field()
    isotropic: bool = static_field()

    def __init__(self, X: Any, isotropic: bool = False) -> None:
        X = as_instances("the pool", X)
        if len(X) == 0:
            raise ValueError(f"The pool has no rows; got shape {X.shape}.")
        init_fields(self, X=X, dim=X.shape[1], isotropic=isotropic)

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        return self.X if len(self.X) <= count else jax.random.choice(key, self.X, (count,))

    def candidates(self, key: jax.Array, labelled: Labelled) -> Candidates:
        is_labeled = self.is_labelled(labelled)
        order = jnp.lexsort((jax.random.bits(key, is_labeled.shape), is_labeled)).astype(jnp.int32)
        return Candidates(self.X[order], order, jnp.sum(~is_labeled, dtype=jnp.int32))

    def is_labelled(self, labelled: Labelled) -> jax.Array:
        """Return which rows are in `labelled`, `[rows]`: by index, or failing that by value."""
        row_count = len(self.X)
        has_index = labelled.mask & (labelled.indices >= 0)
        rows = jnp.where(has_index, labelled.indices, row_count)

        def match_next_slot(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            row_mask, is_unmatched = state
            slot = jnp.argmax(is_unmatched)
            is_equal = jnp.equal(self.X, labelled.instances[slot][None]).all(axis=1) & ~row_mask
            row_mask = row_mask.at[jnp.argmax(is_equal)].max(is_equal.any())
            return row_mask, is_unmatched.at[slot].set(False)

        row_mask = jnp.zeros(row_count, bool).at[rows].set(True, mode="drop")
        initial = row_mask, labelled.mask & ~has_index
        return jax.lax.while_loop(lambda state: state[1].any(), match_next_slot, initial)[0]


@pytree_dataclass
class _ContinuousSpace(Space):
    dim: int = static_field()
    candidate_count: int = static_field()

    def candidates(self, key: jax.Array, labelled: Labelled) -> Candidates:
        count = self.candidate_count
        return Candidates(self.draw(key, count), jnp.full(count, -1, jnp.int32), jnp.int32(count))


@pytree_dataclass
class Sphere(_ContinuousSpace):
    """Uniform unit vectors of shape `[dim]`. Each query chooses among `candidates` new draws."""

    isotropic = True

    def __init__(self, dim: int, candidates: int = 10_000) -> None:
        dim = as_count("dim", dim, minimum=2)
        init_fields(self, dim=dim, candidate_count=as_count("candidates", candidates))

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        return normalize(jax.random.normal(key, (count, self.dim)))


@pytree_dataclass
class Sampled(_ContinuousSpace):
    """A continuous space defined by a JAX function `draw(key)` that returns one instance, `[dim]`.

    Each query chooses among `candidates` new draws.
    """

    draw_instance: TracedFunction

    def __init__(self, draw: Callable[[jax.Array], jax.Array], candidates: int = 10_000) -> None:
        shape = jax.eval_shape(lambda: jnp.asarray(draw(jax.random.key(0)))).shape
        if len(shape) != 1:
            raise ValueError(f"draw(key) must return one instance, of shape [dim]; got {shape}")
        init_fields(
            self,
            dim=shape[0],
            candidate_count=as_count("candidates", candidates),
            draw_instance=TracedFunction(draw, jax.ShapeDtypeStruct((), jax.random.key_dtype())),
        )

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        keys = jax.random.split(as_default_key(key), count)
        return jax.vmap(lambda key: jnp.asarray(self.draw_instance(key), float))(keys)


def _sample_uniform_space(body: Polytope | Region) -> Sampled:
    """Return a space that draws among fixed uniform points of `body`, sampled once by billiard."""
    samples = billiard(jax.random.key(0), body, *_BODY_SAMPLE_SHAPE)
    if not is_traced(samples.status):  # under jit, a failure's NaN gives NOT_FINITE
        check(samples.status)
    points = samples.points.reshape(-1, samples.points.shape[-1])
    return Sampled(lambda key: points[jax.random.randint(key, (), 0, len(points))])


def is_body(space: Any) -> bool:
    """Whether `space` is a `Polytope` or a `Region`."""
    return isinstance(space, Polytope | Region)


def as_space(space: Any) -> Space:
    """Return `space`, a `Pool` of an array, or the uniform law on a `Polytope` or a `Region`."""
    if is_body(space):
        return _sample_uniform_space(space)
    return space if isinstance(space, Space) else Pool(space)


def as_labelled(space: Space, labelled: Any, free_slots: int = 0, mask: Any = None) -> Labelled:
    """Convert `None`, a `Labelled` or one label per pool row, with at least `free_slots` free."""
    if mask is not None and (labelled is None or isinstance(labelled, Labelled)):
        raise TypeError("mask applies to one label per pool row. Labelled takes its own mask.")
    if labelled is None:
        labelled = Labelled.empty(space.dim)
    elif isinstance(labelled, Labelled):
        _check_matches_space(space, labelled)
    elif isinstance(space, Pool) and not isinstance(labelled, tuple):
        labelled = _gather_labeled_rows(space, labelled, mask)
    else:
        raise TypeError(
            "The labels must be jaxmc.Labelled(instances, labels), None, or for a pool an array "
            f"with one label per row; got {type(labelled).__name__}."
        )
    as_count("the number of slots for labels", labelled.slots, minimum=0, maximum=MAX_LABELS)
    if is_traced(labelled.labels):
        return labelled.padded(free_slots)
    required_slots = np.count_nonzero(np.asarray(labelled.labels)) + free_slots
    if required_slots <= labelled.slots:
        return labelled
    return labelled.padded(round_up_capacity(int(required_slots)) - labelled.slots)


def _check_matches_space(space: Space, labelled: Labelled) -> None:
    if (dim := labelled.instances.shape[1]) != space.dim:
        raise ValueError(f"Labelled.instances has {dim} columns; the space has {space.dim}")
    if isinstance(space, Pool) and not is_traced(labelled.indices):
        max_index = np.asarray(labelled.indices).max(initial=-1)
        if max_index >= len(space.X):
            raise ValueError(
                f"Labelled.indices contains {max_index}, but the pool has {len(space.X)} rows."
            )


def _gather_labeled_rows(pool: Pool, row_labels: Any, mask: Any) -> Labelled:
    if mask is None:  # 0 is unlabelled even beside only +1, as after a query loop's first answer
        labels = as_labels("the pool's labels", row_labels, len(pool.X))
    else:
        with jax.ensure_compile_time_eval():
            labels = as_masked_labels("the pool's labels", row_labels, len(pool.X), mask)
    if is_traced(row_labels, mask):
        return Labelled(pool.X, labels, np.arange(len(labels)), mask=labels != 0)
    host_labels = np.asarray(row_labels if mask is None else labels, float)
    rows = np.flatnonzero(host_labels)
    # Indexing on the device would compile for each number of labels.
    X = pool.X if is_traced(pool.X) else np.asarray(pool.X)
    return Labelled(X[rows], host_labels[rows], rows)
