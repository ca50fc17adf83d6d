"""Learners that commit 9e6f72a (0.1.0) saved, by running tests/released/labels/generate.py."""

import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest

from jaxmc import ActiveLearner, _serialization


@pytest.fixture
def directory(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released/labels", tmp_path, dirs_exist_ok=True)
    (compressed,) = tmp_path.glob("jaxmc-pool-*.npz.xz")
    compressed.with_suffix("").write_bytes(lzma.decompress(compressed.read_bytes()))
    return tmp_path


def get_state(learner):
    return [array.tolist() for array in (learner.labelled, learner.labels, learner.skipped)]


@pytest.mark.parametrize("name", ["small.npz", "large.npz"])
def test_learner_keeps_settings_pool_and_undo_history(directory, name):
    ActiveLearner.load(directory / name).save(directory / "copy.npz")
    (old_header, old_arrays), (header, arrays) = (
        _serialization.load_archive(directory / each, "active learner", 2)
        for each in (name, "copy.npz")
    )
    assert old_header.pop("space").items() <= header["space"].items()
    assert old_header.items() <= header.items()
    np.testing.assert_equal(arrays, old_arrays)
    learner = ActiveLearner.load(directory / name)
    assert get_state(learner) == [[3, 1], ["y", "y"], [2]]
    assert [learner.undo().tolist() for _ in range(2)] == [[3], [2]]
    assert get_state(learner) == [[3, 1], ["x", "y"], []]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["small.npz", "large.npz"])
def test_two_writers_merge(directory, name):
    first, second = (ActiveLearner.load(directory / name) for _ in range(2))
    first.undo()
    first.save(directory / name)
    second.tell(5, "x")
    second.save(directory / name)
    assert get_state(ActiveLearner.load(directory / name)) == [[3, 1, 5], ["x", "y", "x"], [2]]


def test_continuous_space_loads_and_saves(directory):
    learner = ActiveLearner.load(directory / "sphere.npz")
    learner.tell([[1.0, 0.0]], [False])
    learner.save(directory / "sphere.npz")
    expected = [[[0.6, 0.8], [1.0, 0.0]], [True, False], []]
    assert get_state(ActiveLearner.load(directory / "sphere.npz")) == expected
