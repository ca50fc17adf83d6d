import errno
import json
import os
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmc
from jaxmc import _serialization
from jaxmc.experiments.chunk_store import KIND, VERSION
from tests.experiments.workloads import GRID, hash_table, iterate_logistic_maps

KEY = jax.random.key(0)


def run_sweep(out, **changes):
    arguments = {
        "experiment": iterate_logistic_maps,
        "key": KEY,
        "seeds": 10,
        "grid": GRID,
        "width": 4,
    }
    return jaxmc.sweep(**arguments | changes, out=out)


def read_files(directory):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in directory.iterdir()}


def read_chunk_files(directory):
    return {
        name: content for name, content in read_files(directory).items() if name.endswith(".npz")
    }


def test_chunk_opens_with_numpy(tmp_path):
    table = run_sweep(tmp_path, grid={"rate": [4.0]})
    with np.load(max(tmp_path.glob("*.npz"))) as chunk:
        saved = json.loads(chunk["__header__"].tobytes())
        assert chunk["seed"].tolist() == [8, 9]
        np.testing.assert_array_equal(chunk["output/end"], table["end"][8:])
    header = saved["header"]
    assert (saved["version"], header["settings"], header["width"]) == (2, {"rate": 4.0}, 4)
    assert header["key"] == {"impl": "threefry2x32", "data": [0, 0]}
    assert header["environment"]["versions"]["jax"] == jax.__version__
    assert header["environment"]["devices"] == [device.device_kind for device in jax.devices()]


def test_extension_runs_only_new_rows_and_changes_no_file(tmp_path):
    calls = []

    def logging_experiment(key, rate, size):
        jax.debug.callback(lambda rate: calls.append(rate), rate)
        return iterate_logistic_maps(key, rate, size)

    def extend_sweep(seeds, rates, sizes, out=tmp_path):
        calls.clear()
        return jaxmc.sweep(
            logging_experiment, KEY, seeds, {"rate": rates, "size": sizes}, "size", out
        )

    extend_sweep(3, [4.0], [2])
    before = read_chunk_files(tmp_path)
    extend_sweep(3, [4.0], [3])
    extended = extend_sweep(5, [3.9, 4.0], [2, 3])
    assert len(calls) == 20 - 6 and before.items() < read_chunk_files(tmp_path).items()
    assert len(extend_sweep(2, [3.9], [3])["seed"]) == 2 and not calls
    for table in extended, jaxmc.Table.load(tmp_path):
        np.testing.assert_array_equal(
            table["mean"], extend_sweep(5, [3.9, 4.0], [2, 3], None)["mean"]
        )


def test_partial_chunk_is_completed_at_saved_width(tmp_path):
    run_sweep(tmp_path, seeds=[1, 6])
    extended = run_sweep(tmp_path, width=None)
    assert extended.record["widths"] == [4]
    assert (
        hash_table(extended)
        == hash_table(run_sweep(None))
        == hash_table(jaxmc.Table.load(tmp_path))
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"key": jax.random.key(1)}, "root key"),
        ({"width": 8}, "width is 4"),
        ({"grid": {"rate": [4]}}, "'rate' as float, not int"),
        ({"static": "rate"}, "static settings"),
        ({"grid": GRID | {"size": [7]}, "static": "size"}, "its settings"),
        ({"experiment": lambda key, rate: iterate_logistic_maps(key, 0.99 * rate)}, "the code"),
        ({"experiment": lambda key, rate: iterate_logistic_maps(key, rate, 8)}, "the code"),
    ],
)
def test_different_experiment_is_refused_and_directory_is_unchanged(tmp_path, changes, cause):
    run_sweep(tmp_path)
    before = read_files(tmp_path), tmp_path.stat().st_mtime_ns
    with pytest.raises(ValueError, match=f"different experiment: .*{cause}"):
        run_sweep(tmp_path, seeds=20, **changes)
    assert (read_files(tmp_path), tmp_path.stat().st_mtime_ns) == before


def test_changed_code_is_refused_without_common_static_value(tmp_path):
    jaxmc.sweep(lambda key, size: {"y": jnp.ones(size)}, KEY, 1, {"size": [1]}, "size", tmp_path)
    with pytest.raises(ValueError, match="different experiment"):
        jaxmc.sweep(
            lambda key, size: {"y": -jnp.ones(size)}, KEY, 1, {"size": [2]}, "size", tmp_path
        )


@pytest.mark.parametrize("kept_fraction", [0, 0.5, 0.99])
def test_truncated_chunk_is_reported_and_recomputed(tmp_path, kept_fraction):
    expected, file = hash_table(run_sweep(tmp_path)), min(tmp_path.glob("*.npz"))
    os.truncate(file, int(kept_fraction * file.stat().st_size))
    others = {
        name: content for name, content in read_chunk_files(tmp_path).items() if name != file.name
    }
    with pytest.warns(UserWarning, match=f"{file.name} is truncated"):
        assert len(jaxmc.Table.load(tmp_path)["seed"]) == 16
    with pytest.warns(UserWarning, match=f"{file.name} is truncated"):
        assert hash_table(run_sweep(tmp_path)) == expected
    assert others.items() < read_chunk_files(tmp_path).items()
    assert hash_table(jaxmc.Table.load(tmp_path)) == expected


def test_newer_format_is_not_treated_as_corrupt(tmp_path):
    _serialization.save_archive(
        file := tmp_path / f"chunk-{0:016}-{0:010}.npz", KIND, VERSION + 1, {}, {}
    )
    with pytest.raises(ValueError, match="Upgrade jaxmc"):
        run_sweep(tmp_path)
    assert list(read_files(tmp_path)) == [file.name]


def inject_at_write(monkeypatch, count, action):
    remaining, fsync = iter(range(count + 1)), os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda fd: action() if next(remaining, 0) == count else fsync(fd)
    )


def test_full_disk_keeps_saved_chunks(tmp_path, monkeypatch):
    def raise_disk_full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    inject_at_write(monkeypatch, 2, raise_disk_full)
    with pytest.raises(OSError, match=r"No space left.*run the sweep again") as caught:
        run_sweep(tmp_path, n_jobs=1)
    assert caught.value.errno == errno.ENOSPC and not list(tmp_path.glob(".*.tmp"))
    assert len(jaxmc.Table.load(tmp_path)["seed"]) == 8
    assert hash_table(run_sweep(tmp_path)) == hash_table(run_sweep(None))


@pytest.mark.usefixtures("default_interrupt_handler")
def test_ctrl_c_saves_running_chunk(tmp_path, monkeypatch):
    inject_at_write(
        monkeypatch, 2, lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        run_sweep(tmp_path, seeds=4000, n_jobs=1)
    assert 12 <= len(jaxmc.Table.load(tmp_path)["seed"]) < 8000


def test_write_lock_excludes_writers_and_allows_readers(tmp_path, monkeypatch):
    loaded_seeds = []

    def start_second_sweep():
        with pytest.raises(RuntimeError, match="Another sweep is writing"):
            run_sweep(tmp_path)
        loaded_seeds.extend(run_sweep(tmp_path, seeds=8, grid={"rate": [3.9]})["seed"])

    inject_at_write(monkeypatch, 2, start_second_sweep)
    assert hash_table(run_sweep(tmp_path, n_jobs=1)) == hash_table(jaxmc.Table.load(tmp_path))
    assert loaded_seeds == list(range(8))


def test_invalid_directory_raises(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(NotADirectoryError, match="is a file"):
        run_sweep(tmp_path / "notes")
    with pytest.raises(FileNotFoundError, match="no saved chunks"):
        jaxmc.Table.load(tmp_path)


def test_lock_file_of_killed_sweep_blocks_no_writer(tmp_path):
    (tmp_path / ".lock").write_text("12345")
    assert hash_table(run_sweep(tmp_path)) == hash_table(jaxmc.Table.load(tmp_path))
