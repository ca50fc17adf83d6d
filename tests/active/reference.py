"""BAAL as the paper describes it: in NumPy, one walk at a time, on a tree of objects."""

import dataclasses
import math

import numpy as np


@dataclasses.dataclass
class ReferenceNode:
    """A state, whose children are arms by candidate, or an arm, whose children are by label."""

    visits: int = 0
    error: float = 0.0
    children: dict = dataclasses.field(default_factory=dict)


def run_search(
    surrogates,
    horizon,
    candidate_count,
    propose_arm,
    query_oracle,
    compute_final_error,
    exploration=1.0,
):
    """Return the root after one walk per surrogate. A path is a list of (candidate, label)."""
    root, squared_error_sum = ReferenceNode(), 0.0
    for surrogate in surrogates:
        variance = (
            squared_error_sum / root.visits - (root.error / root.visits) ** 2 if root.visits else 0
        )
        constant = exploration * math.sqrt(variance if variance > 0 else 1)
        state, path, visited_nodes = root, [], [root]
        while len(path) < horizon and (state is root or state.visits):
            arms, visits = state.children, state.visits + 1
            if len(arms) < min(math.isqrt(math.isqrt(visits)), candidate_count - len(path)):
                candidate = propose_arm(path, list(arms))
                arms[candidate] = ReferenceNode()
            else:
                bonus = constant * math.sqrt(math.log(visits))
                scores = [bonus / arm.visits**0.5 - arm.error / arm.visits for arm in arms.values()]
                candidate = list(arms)[scores.index(max(scores))]
            path.append((candidate, query_oracle(surrogate, candidate)))
            state = arms[candidate].children.setdefault(path[-1][1], ReferenceNode())
            visited_nodes += [arms[candidate], state]
        error = compute_final_error(surrogate, path)
        squared_error_sum += error**2
        for node in visited_nodes:
            node.visits, node.error = node.visits + 1, node.error + error
    return root


def find_most_visited(root):
    return max(root.children, key=lambda c: (root.children[c].visits, -root.children[c].error))


def sample_by_rejection(generator, walls, start):
    while True:
        points = generator.normal(size=(256, len(start)))
        if len(inside := points[(points @ walls.T >= 0).all(axis=1)]):
            return inside[0] / np.linalg.norm(inside[0])


def sample_by_billiard(generator, walls, start, bounces=24):
    """A uniform point on a trajectory from `start`. The walls have unit length."""
    point, velocity = start, generator.normal(size=len(start))
    velocity -= (velocity @ point) * point
    velocity /= np.linalg.norm(velocity)
    if not len(walls):
        return velocity
    chords = []
    for _ in range(bounces):
        distances = np.arctan2(np.maximum(walls @ point, 1e-12), -(walls @ velocity))
        wall = distances.argmin()
        chords.append((point, velocity, distances[wall]))
        cos, sin = math.cos(distances[wall]), math.sin(distances[wall])
        point, velocity = cos * point + sin * velocity, cos * velocity - sin * point
        velocity -= 2 * (velocity @ walls[wall]) * walls[wall]
    ends = np.cumsum([length for _, _, length in chords])
    point, velocity, length = chords[ends.searchsorted(generator.uniform(0, ends[-1]))]
    distance = generator.uniform(0, length)
    return math.cos(distance) * point + math.sin(distance) * velocity


def run_baal(generator, pool, walls, interior_point, horizon, walks, sample):
    """Random arms and the Gibbs learner on a pool of unit rows, none of them labelled.

    `walls` are the labelled instances times their labels, and `interior_point` satisfies them.
    """

    def generate_surrogates(point):
        for _ in range(walks):
            yield (point := sample(generator, walls, point))

    def sample_unused_rows(used, count):
        rows = generator.choice(len(pool), len(used) + count, replace=False).tolist()
        return [row for row in rows if row not in used][:count]

    def propose_arm(path, siblings):
        return sample_unused_rows([row for row, _ in path] + siblings, 1)[0]

    def compute_final_error(surrogate, path):
        rows = [row for row, _ in path]
        instances = pool[rows + sample_unused_rows(rows, horizon - len(rows))]
        final = np.vstack([walls, instances * np.sign(instances @ surrogate)[:, None]])
        weights = sample(generator, final, surrogate)
        return np.mean((pool @ weights >= 0) != (pool @ surrogate >= 0))

    def query_oracle(surrogate, row):
        return pool[row] @ surrogate >= 0

    return run_search(
        generate_surrogates(interior_point),
        horizon,
        len(pool),
        propose_arm,
        query_oracle,
        compute_final_error,
    )
