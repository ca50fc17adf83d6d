"""The travelling salesman problem with time windows."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxmc._math import take_in_bounds
from jaxmc._pytree import init_fields, pytree_dataclass, static_field
from jaxmc.nested import Moves, PolicyRow

DEPOT, _MAX_NODES = 0, 1000
_VECTOR_WIDTH = 16  # tables are padded to whole vectors, with nodes that are never legal
_MAX_TICKS = 2**29  # the clock is exact, in integers: three times add up within int32
_NO_DEADLINE = np.iinfo(np.int32).max


class _TSPTWConfig(NamedTuple):
    """The weights of a move's bias, chosen by search quality on generated instances."""

    travel_bias: float = 15.0  # per longest leg
    waiting_bias: float = 4.0  # per longest leg
    slack_bias: float = 5.0  # per horizon


_CONFIG = _TSPTWConfig()


class TourState(NamedTuple):
    """A tour so far."""

    node: jax.Array
    unvisited: jax.Array  # [width] the customers not yet visited
    visit_count: jax.Array
    clock: jax.Array  # in ticks
    cost: jax.Array  # [2] the sums of the two terms of `TSPTW.costs`
    missed_count: jax.Array  # how many windows were missed before `node`


@pytree_dataclass
class TSPTW:
    """Leave node 0 at time 0, visit every customer within its window, and return in time.

    Early arrivals wait. The moves are the customers in order. A feasible tour scores minus its
    travel time, and each missed window costs more than any tour does.

    Args:
        travel: `[nodes, nodes]` times from the row's node to the column's, service included.
            Infinity forbids a leg.
        windows: `[nodes, 2]` the earliest and latest start at each node.
        prune: Whether to rule out moves that are sure to miss a window. No feasible tour is lost.
        draw: `"inverse_cdf"` or `"categorical"`.
    """

    legs: jax.Array  # [width, width] travel times, in ticks
    shortest_to: jax.Array  # [width, width] shortest paths to the row's node, in ticks
    earliest: jax.Array  # [width]
    latest: jax.Array  # [width]
    by_deadline: jax.Array  # [width] nodes in order of `latest`
    deadline_rank: jax.Array  # [width] each node's index in `by_deadline`
    costs: jax.Array  # [width * width, 2] each leg's cost, as the terms of `_split_costs`
    penalty: jax.Array  # for each missed window
    code_bias: jax.Array  # [num_codes]
    waiting_bias: jax.Array  # per tick
    slack_bias: jax.Array  # per tick
    horizon: jax.Array  # the last deadline that can be missed
    nodes: jax.Array  # [width]
    prune: bool = static_field()
    draw: str = static_field()
    max_steps: int = static_field()
    num_codes: int = static_field()

    def __init__(
        self, travel: ArrayLike, windows: ArrayLike, prune: bool = True, draw: str = "inverse_cdf"
    ) -> None:
        travel, earliest, latest = _validate_instance(travel, windows)
        # A leg that is always late, or a deadline that no tour can miss, may be a huge placeholder.
        # Neither may set the scale, which would reduce the resolution of the others.
        is_usable = np.isfinite(travel) & (travel <= latest[None])
        max_travel = np.max(travel, axis=1, where=is_usable, initial=0).sum()
        is_binding = latest < earliest.max() + max_travel
        horizon = np.max(latest, where=is_binding, initial=earliest.max()) or max_travel or 1.0
        max_leg, penalty = travel[is_usable].max() or 1.0, 2 * max_travel or 1.0
        ticks_per_unit = 10.0 ** np.floor(
            np.log10(_MAX_TICKS / horizon)
        )  # so decimal times stay exact

        def to_ticks(times: np.ndarray, round_function: np.ufunc) -> np.ndarray:
            exact = np.round(np.minimum(times * ticks_per_unit, _MAX_TICKS + 1), 5)
            return round_function(exact).astype(np.int32)

        # Rounding is conservative, so a tour reported as feasible is feasible.
        legs, by_deadline = to_ticks(travel, np.ceil), np.argsort(latest, kind="stable")
        if is_binding.any():
            _check_resolution(travel[is_usable & (travel <= horizon)], ticks_per_unit, horizon)
        width = len(legs) + -len(legs) % _VECTOR_WIDTH
        init_fields(
            self,
            legs=_pad_to_vectors(legs),
            shortest_to=_pad_to_vectors(_compute_shortest_paths(legs).T),
            earliest=_pad_to_vectors(to_ticks(earliest, np.ceil)),
            latest=_pad_to_vectors(np.where(is_binding, to_ticks(latest, np.floor), _NO_DEADLINE)),
            by_deadline=_pad_to_vectors(by_deadline),
            deadline_rank=_pad_to_vectors(np.argsort(by_deadline)),
            costs=_split_costs(np.where(is_usable, travel, penalty), penalty),
            penalty=jnp.asarray(penalty),
            code_bias=_pad_to_vectors(
                -_CONFIG.travel_bias * np.minimum(travel / max_leg, 1)
            ).ravel(),
            waiting_bias=jnp.asarray(-_CONFIG.waiting_bias / (max_leg * ticks_per_unit)),
            slack_bias=jnp.asarray(-_CONFIG.slack_bias / (horizon * ticks_per_unit)),
            horizon=jnp.asarray(to_ticks(np.array(horizon), np.floor)),
            # Stored bytes compare 32 at a time, where XLA would widen an arange to 64 bits.
            nodes=jnp.arange(width, dtype=np.min_scalar_type(width)),
            prune=bool(prune),
            draw=draw,
            max_steps=len(travel) - 1,
            num_codes=width**2,
        )

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], prune: bool = True, draw: str = "inverse_cdf"
    ) -> "TSPTW":
        """Read n, an n x n matrix of travel times, and n windows. `#` starts a comment."""
        try:
            tokens = re.sub("#.*", "", Path(path).read_text("utf-8-sig")).split()
            nodes, numbers = int(tokens[0] if tokens else ""), np.array(tokens[1:], float)
        except ValueError as error:
            raise ValueError(f"{path} is not a TSPTW instance of plain numbers: {error}") from None
        if nodes < 2 or len(numbers) != nodes * (nodes + 2):
            raise ValueError(
                f"{path} should hold a count n of at least 2, n x n travel times and n windows. "
                f"After n = {nodes} it has {len(numbers):,} numbers, not {nodes * (nodes + 2):,}."
            )
        travel, windows = np.split(numbers, [nodes**2])
        return cls(travel.reshape(nodes, nodes), windows.reshape(nodes, 2), prune, draw)

    def is_feasible(self, score: ArrayLike) -> jax.Array:
        """Return whether a tour with this `score` meets every window."""
        return jnp.greater(score, -0.75 * self.penalty)

    def root(self) -> TourState:
        customers, zero = (self.nodes != DEPOT) & (self.nodes <= self.max_steps), jnp.int32(0)
        return TourState(jnp.int32(DEPOT), customers, zero, zero, jnp.zeros(2), zero)

    def moves(self, tour: TourState) -> Moves:
        codes = PolicyRow(tour.node, len(self.legs))
        if not self.prune:
            return Moves(codes, tour.unvisited[None])
        arrival = tour.clock + take_in_bounds(self.legs, tour.node)
        start = jnp.maximum(arrival, self.earliest)
        urgent = take_in_bounds(
            self.by_deadline, jnp.where(tour.unvisited, self.deadline_rank, self.max_steps).min()
        )
        is_on_time = start <= self.latest
        keeps_urgent_feasible = start + take_in_bounds(self.shortest_to, urgent) <= take_in_bounds(
            self.latest, urgent
        )
        # The most urgent customer is always allowed, so that a tour that is late still ends.
        legal = tour.unvisited & (is_on_time & keeps_urgent_feasible | self._one_hot(urgent))
        slack = jnp.maximum(jnp.minimum(self.latest, self.horizon) - start, 0)
        bias = self.waiting_bias * (start - arrival) + self.slack_bias * slack
        return Moves(codes, legal[None], bias[None])

    def play(self, tour: TourState, actions: jax.Array) -> TourState:
        next_node = actions[0]
        leg = tour.node * len(self.legs) + next_node
        clock = jnp.maximum(
            tour.clock + take_in_bounds(self.legs.ravel(), leg),
            take_in_bounds(self.earliest, next_node),
        )
        return TourState(
            node=next_node,
            unvisited=tour.unvisited & ~self._one_hot(next_node),
            visit_count=tour.visit_count + 1,
            clock=jnp.minimum(clock, _MAX_TICKS + 1),
            cost=tour.cost + take_in_bounds(self.costs, leg),
            missed_count=self._count_missed_windows(tour),
        )

    def done(self, tour: TourState) -> jax.Array:
        return tour.visit_count == self.max_steps

    def score(self, tours: TourState) -> jax.Array:
        completed = jax.vmap(self.play, (0, None))(tours, jnp.array([DEPOT], jnp.int32))
        missed_counts = jax.vmap(self._count_missed_windows)(completed)
        return -(completed.cost.sum(axis=1) + self.penalty * missed_counts)

    def _one_hot(self, node: jax.Array) -> jax.Array:
        return self.nodes == node.astype(self.nodes.dtype)

    def _count_missed_windows(self, tour: TourState) -> jax.Array:
        return tour.missed_count + (tour.clock > take_in_bounds(self.latest, tour.node))


def _check_resolution(legs: np.ndarray, ticks_per_unit: float, horizon: float) -> None:
    rounding = np.ceil(np.round(legs * ticks_per_unit, 5)) / ticks_per_unit - legs
    if rounding.max() > 1e-3 * np.median(legs[legs > 0] if legs.any() else 1):
        raise ValueError(
            f"The windows reach {horizon:g}, too far to count legs this short. Measure times from "
            "the tour's start, and give infinity for a forbidden leg or a window with no end."
        )


def _pad_to_vectors(table: np.ndarray) -> jax.Array:
    kind = float if table.dtype.kind == "f" else jnp.int32
    return jnp.asarray(np.pad(table, (0, -len(table) % _VECTOR_WIDTH)), kind)


def _split_costs(costs: np.ndarray, max_total: float) -> jax.Array:
    """Split each cost into a term whose sums up to `max_total` are exact, and a small remainder.

    A tour's score is then rounded once, so it equals a `target` given as the tour's exact cost.
    """
    spacing = float(np.spacing(np.array(max_total, jnp.result_type(float))))
    leading = np.round(costs / spacing) * spacing
    return jnp.stack([_pad_to_vectors(term).ravel() for term in (leading, costs - leading)], axis=1)


def _compute_shortest_paths(legs: np.ndarray) -> np.ndarray:
    """Shortest paths, by Floyd and Warshall: the triangle inequality may not hold."""
    shortest = np.where(np.eye(len(legs), dtype=bool), 0, legs)
    for via in range(len(legs)):
        shortest = np.minimum(shortest, shortest[:, via, None] + shortest[via])
    return shortest


def _validate_instance(
    travel: ArrayLike, windows: ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    travel, windows = np.array(travel, float), np.asarray(windows, float)
    nodes = len(windows) if windows.ndim else 0
    if nodes < 2 or windows.shape != (nodes, 2) or travel.shape != (nodes, nodes):
        raise ValueError(
            "travel must have shape [nodes, nodes] and windows [nodes, 2], for at least 2 nodes; "
            f"got {travel.shape} and {windows.shape}."
        )
    if nodes > _MAX_NODES:
        raise ValueError(f"TSPTW takes at most {_MAX_NODES:,} nodes; got {nodes:,}.")
    np.fill_diagonal(travel, 0)
    if not np.all(travel >= 0):
        raise ValueError("Travel times must not be negative or NaN.")
    earliest, latest = windows.T
    if (
        invalid := np.flatnonzero(~((earliest >= 0) & (earliest <= latest) & (earliest < np.inf)))
    ).size:
        raise ValueError(
            "A window needs 0 <= earliest <= latest, "
            f"but node {invalid[0]} has {windows[invalid[0]]}."
        )
    return travel, earliest, latest
