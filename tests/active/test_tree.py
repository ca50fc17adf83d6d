"""The statistics of a small tree."""

import numpy as np

from jaxmc.active.tree import ROOT, create_tree, find_most_visited_arms, get_arm_statistics


def test_root_arms_are_listed_before_deeper_arms():
    tree = create_tree(walks=16, class_count=2)
    # Arms 1 and 2 are the root's, and arm 3 belongs to state 3, a child of arm 1.
    tree = tree._replace(
        state_arms=tree.state_arms.at[ROOT].set([1, 2]).at[3, 0].set(3),
        visits=tree.visits.at[:4].set([[10, 0], [2, 7], [1, 0], [3, 3]]),
    )
    np.testing.assert_array_equal(get_arm_statistics(tree, ROOT)[0], [9, 1])
    arms, states = find_most_visited_arms(tree, 4)
    assert (arms.tolist(), states[:3].tolist()) == ([1, 2, 3, 0], [ROOT, ROOT, 3])
