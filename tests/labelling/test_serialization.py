"""Saving and loading a learner."""

import json
import stat
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmc
from jaxmc import ActiveLearner
from scripts import example_simulator
from tests.labelling.pools import label_rows, make_blobs

X, Y = make_blobs()
LARGE = np.random.default_rng(0).normal(size=(140_000, 2))


def load_labels(path):
    learner = ActiveLearner.load(path)
    return dict(zip(learner.labelled.tolist(), learner.labels.tolist(), strict=True))


def create_writers(path):
    creator = ActiveLearner(X)
    creator.tell(9, "x")
    creator.save(path)
    return creator, ActiveLearner.load(path)


def test_new_process_queries_same_rows(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b"])
    learner = label_rows(
        ActiveLearner(frame, 9, ["ö", "no"], 7, walks=1), np.array(["ö", "no"])[Y], 5
    )
    learner.skip(learner.ask())
    learner.save(tmp_path / "run")
    program = """
import sys, jax, jaxmc
jax.config.update("jax_disable_most_optimizations", True)
print(jaxmc.ActiveLearner.load(sys.argv[1]).ask(3).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "run"])
    assert json.loads(printed) == learner.ask(3).tolist()
    loaded = ActiveLearner.load(tmp_path / "run")
    probabilities = loaded.predict_proba(frame[["b", "a"]])
    np.testing.assert_array_equal(probabilities, learner.predict_proba(frame))
    assert loaded.undo() == learner.skipped


def test_large_pool_is_rewritten_only_if_corrupt(tmp_path):
    path = tmp_path / "run"
    ActiveLearner(LARGE).save(path)
    (pool,) = tmp_path.glob("jaxmc-pool-*")
    written, learner = pool.stat().st_mtime_ns, ActiveLearner.load(path)
    learner.tell(139_999, True)
    learner.save(path)
    assert pool.stat().st_mtime_ns == written and path.stat().st_size < 5000

    pool.write_bytes(pool.read_bytes()[:1000])
    with pytest.raises(ValueError, match="truncated"):
        ActiveLearner.load(path)
    pool.unlink()
    with pytest.raises(FileNotFoundError, match=pool.name):
        ActiveLearner.load(path)
    learner.save(path)
    assert ActiveLearner.load(path).labels.tolist() == [True]


def test_load_requires_custom_sampler_and_kernel(tmp_path):
    def draw(key):
        return jax.random.normal(key, (2,))

    def kernel(A, B):
        return A @ B.T

    learner, path = ActiveLearner(draw, kernel=kernel), tmp_path / "run"
    learner.tell([[0.1, 1 / 3]], [4])
    learner.save(path)
    for arguments, message in [
        ({"kernel": kernel}, r"load\(space=...\)"),
        ({"space": draw}, r"load\(kernel=...\)"),
        ({"space": jaxmc.Sphere(3), "kernel": kernel}, "has 2 dimensions"),
    ]:
        with pytest.raises(ValueError, match=message):
            ActiveLearner.load(path, **arguments)
    assert ActiveLearner.load(path, draw, kernel).labelled.tolist() == [[0.1, 1 / 3]]


def test_simulator_example_resumes(tmp_path, capsys):
    first = example_simulator.map_outcomes(tmp_path / "run", runs=2).labelled
    learner = example_simulator.map_outcomes(tmp_path / "run", runs=4)
    np.testing.assert_array_equal(learner.labelled[:2], first)
    assert len(capsys.readouterr().out.splitlines()) == 4
    assert learner.predict([[13, 0.5, 1.8], [3, 2.5, 0.3]]).tolist() == [True, False]


@given(
    st.lists(
        st.tuples(
            st.integers(0, 1),
            st.sampled_from(["x", "y", "skip", "undo", "save", "save", "load"]),
            st.integers(0, 2),
        ),
        min_size=10,
        max_size=30,
    )
)
def test_two_writers_match_sequential_log(steps):
    """The oracle is one list of calls. A save appends new calls and removes undone ones."""
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        path = Path(directory, "run")
        writers = list(create_writers(path))
        file_log = [(-1, 9, "x")]
        logs, unsaved, undone = [file_log.copy(), file_log.copy()], [[], []], [[], []]
        for number, (writer, action, row) in enumerate([*steps, (0, "save", 0), (1, "save", 0)]):
            if action == "save":
                writers[writer].save(path)
                file_log = [c for c in file_log + unsaved[writer] if c not in undone[writer]]
                unsaved[writer] = []
            elif action == "load":
                writers[writer] = ActiveLearner.load(path)
                logs[writer], unsaved[writer], undone[writer] = file_log.copy(), [], []
            elif action == "undo":
                if logs[writer]:
                    writers[writer].undo()
                    undone[writer].append(logs[writer].pop())
            elif action != "skip" or row not in writers[writer].labelled:
                writers[writer].skip(row) if action == "skip" else writers[writer].tell(row, action)
                logs[writer].append((number, row, action))
                unsaved[writer].append((number, row, action))
        expected = {row: action for _, row, action in file_log if action != "skip"}
        assert load_labels(path) == expected
        skipped = {row for _, row, _ in file_log} - expected.keys()
        assert set(ActiveLearner.load(path).skipped.tolist()) == skipped


def test_concurrent_processes_lose_no_label(tmp_path):
    program = """
import sys, jaxmc
learner = jaxmc.ActiveLearner.load(sys.argv[1])
print(flush=True)
sys.stdin.read()
for row in range(int(sys.argv[2]), 60, 2):
    learner.tell(row, row % 3)
    learner.save(sys.argv[1])
"""
    path = tmp_path / "run"
    ActiveLearner(X).save(path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", program, path, "0"], **pipes) as first,
        subprocess.Popen([sys.executable, "-c", program, path, "1"], **pipes) as second,
    ):
        for process in (first, second):
            process.stdout.readline()
        for process in (first, second):
            process.stdin.close()
    assert load_labels(path) == {row: row % 3 for row in range(60)}
    assert list(tmp_path.iterdir()) == [path]


def test_conflict_warns_and_keeps_both_labels_in_history(tmp_path):
    path = tmp_path / "run"
    first, second = create_writers(path)
    first.tell(0, "x")
    first.save(path)
    second.tell(0, "y")
    with pytest.warns(UserWarning, match="0 changes from 'x' to 'y'") as caught:
        second.save(path)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        first.save(path)
        second.save(path)
    merged = ActiveLearner.load(path)
    assert merged.labels.tolist() == ["x", "y"]
    merged.undo()
    assert merged.labels.tolist() == ["x", "x"]


def test_unmergeable_labels_leave_file_unchanged(tmp_path):
    path = tmp_path / "run"
    ActiveLearner(X).save(path)
    first, second = ActiveLearner.load(path), ActiveLearner.load(path)
    first.tell(0, "text")
    first.save(path)
    second.tell(1, 7)
    with pytest.raises(ValueError, match="mix text and numbers"):
        second.save(path)
    assert load_labels(path) == {0: "text"}


def test_new_learner_of_same_pool_merges(tmp_path):
    path = tmp_path / "run"
    create_writers(path)
    learner = ActiveLearner(X, random_state=1)
    learner.tell(0, "y")
    with pytest.warns(UserWarning, match="already held 1 label"):
        learner.save(path)
    assert load_labels(path) == {9: "x", 0: "y"} and learner.labelled.tolist() == [0]


@pytest.mark.parametrize("arguments", [{"space": X[::-1]}, {"space": X, "classes": ["y", "z"]}])
def test_unrelated_learner_is_backed_up(tmp_path, arguments):
    path, backup_path = tmp_path / "run.npz", tmp_path / "run.backup-1.npz"
    create_writers(path)
    path.chmod(0o600)
    learner = ActiveLearner(**arguments)
    learner.tell(0, "y")
    with pytest.warns(UserWarning, match=backup_path.name):
        learner.save(path)
    assert load_labels(path) == {0: "y"} and load_labels(backup_path) == {9: "x"}
    assert stat.S_IMODE(backup_path.stat().st_mode) == 0o600


def test_writers_of_continuous_space_merge_nearby_points(tmp_path):
    path = tmp_path / "run"
    ActiveLearner(jaxmc.Sphere(2)).save(path)
    first, second = ActiveLearner.load(path), ActiveLearner.load(path)
    first.tell([[0.6, 0.8]], [1])
    first.save(path)
    second.tell([[0.6 + 1e-8, 0.8], [1.0, 0.0]], [1, 2])
    second.save(path)
    assert ActiveLearner.load(path).labelled.tolist() == [[0.6, 0.8], [1.0, 0.0]]


def test_pool_file_takes_mode_of_private_learner(tmp_path):
    path = tmp_path / "run"
    path.touch(0o600)
    ActiveLearner(LARGE).save(path)
    assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()] == [0o600] * 2
