"""Every Python example in the manual runs and gives the right result, and every link resolves."""

import itertools
import re
import types
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.model_selection import cross_val_score

from scripts import write_reference

ROOT = Path(__file__).parent.parent
PAGES = {
    page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
EXAMPLES = {
    page.name: re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    for page, text in PAGES.items()
    if "```python" in text
}


def matches_sklearn(estimator, variables, scores):
    """Whether the score of the first mask is scikit-learn's, to within two rows."""
    X, y = variables.X[:, variables.masks[0]], variables.y
    return abs(scores[0] - cross_val_score(estimator, X, y, cv=3).mean()) < 2.1 / len(y)


def is_golomb_ruler(marks, mark_count):
    distances = [b - a for a, b in itertools.combinations(marks, 2)]
    return len(marks) == mark_count and len(set(distances)) == len(distances)


def get_agreement(variables):
    """The fraction of the pool that the Bayes point of the collected labels classifies right."""
    weights = np.array(variables.output.strip("[]\n").split(), float)
    return np.mean(np.sign(variables.pool @ weights) == variables.truth)


# One predicate per example, of its variables and of what it printed, as `output`.
CHECKS = {
    "README.md": [
        lambda v: v.pool.shape[1] <= 6 and np.mean(v.learner.predict(v.pool) != v.y) < 0.1
    ],
    "baal.md": [
        lambda v: np.count_nonzero(v.labels) == 10 and get_agreement(v) > 0.9,
        lambda v: v.runs.errors.shape == (4, 15) and v.runs.errors[:, -1].mean() < 0.05,
    ],
    "billiards.md": [
        # The body is the triangle with these corners.
        lambda v: np.allclose(
            v.samples.points.mean(axis=(0, 1)),
            np.mean([[0, 0, 1], [0, 1, 0], [2 / 3, 1 / 3, 0]], axis=0),
            atol=0.01,
        ),
        lambda v: abs(float(v.output) - (1 + 0.25) / 2) < 0.01,
        lambda v: v.corners.shape == (64, 34, 3) and np.allclose(v.more.points.sum(-1), 1),
    ],
    "feature-selection.md": [
        lambda v: v.selector.support_.sum() <= 8 and float(v.output.split()[-1]) > 0.9,
        lambda v: 0.9 < v.estimate.score < 0.99 and v.estimate.frequencies.shape == (30,),
        lambda v: v.masks.shape == (2, 30) and v.scorer(v.masks).min() > 0.94,
    ],
    "labelling.md": [
        lambda v: (
            len(v.learner.labels) == 12 and np.mean(v.learner.predict(v.pool) != v.answers) < 0.15
        )
    ],
    "nested-search.md": [
        lambda v: v.found.score == 23,  # the weak Schur number of three parts
        lambda v: v.output == f"finished {v.found.score}\n",
    ],
    "pictures.md": [
        lambda v: all(ax.has_data() for ax in (v.progress, v.columns, v.sizes)),
    ],
    "scorers.md": [
        lambda v: (
            v.scorer.backend == "device"
            and matches_sklearn(v.LinearDiscriminantAnalysis(), v, v.scorer(v.masks))
        ),
        lambda v: matches_sklearn(
            v.NearestCentroid(),
            v,
            v.jaxmc.cv_scorer(v.NearestCentroid(), v.X, v.y, backend=v.nearest_centroid)(v.masks),
        ),
    ],
    "sweeps.md": [
        lambda v: (
            v.again["cosine"] == v.table.where(noise=0.1)["cosine"][7]
            and stats.ttest_1samp(v.table["cosine"], 0.5, alternative="greater").pvalue < 1e-4
        )
    ],
    "your-own-problem.md": [
        lambda v: (
            is_golomb_ruler([0, *v.found.moves[v.found.moves >= 0].tolist()], v.found.score)
            and (v.found.score == 8 or v.found.stopped == "time_limit")
        ),
        lambda v: "there is no legal move" in v.output,
    ],
}


@pytest.mark.optimised
@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_give_expected_results(page, capsys):
    namespace = {"__name__": __name__}
    for example, is_correct in zip(EXAMPLES[page], CHECKS[page], strict=True):
        exec(example, namespace)
        output = capsys.readouterr().out
        assert is_correct(types.SimpleNamespace(**namespace, output=output)), output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([^)#:]+)#?([^):]*)\)", PAGES[page]):
        target = page.parent / path
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [title.lower().replace("'", "").replace(" ", "-") for title in titles]


def test_api_reference_is_current():
    assert PAGES[write_reference.PAGE] == write_reference.render_page(), (
        "Run scripts.write_reference"
    )
