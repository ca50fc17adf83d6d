"""The label log, against a stack of dictionaries."""

from hypothesis import given
from hypothesis import strategies as st

from jaxmc import ActiveLearner
from tests.labelling.pools import make_blobs

X, Y = make_blobs()


@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from(["a", "b", "skip", "undo"]))))
def test_latest_entry_per_row_wins(actions):
    learner, history = ActiveLearner(X), [{}]
    for row, action in actions:
        if action == "undo" and len(history) > 1:
            learner.undo(), history.pop()
        elif action in "ab" or (action == "skip" and history[-1].get(row, "skip") == "skip"):
            learner.skip(row) if action == "skip" else learner.tell(row, action)
            history.append(history[-1] | {row: action})
    recorded = dict(zip(learner.labelled, learner.labels, strict=True))
    assert recorded | dict.fromkeys(learner.skipped, "skip") == history[-1]
