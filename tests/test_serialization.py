import errno
import fcntl
import os
import re
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jaxmc._serialization import acquire_lock, load_archive, open_atomic, save_archive

HEADER = {"names": ["é", None], "best": -np.inf, "kind": "the caller's own"}
ARRAYS = {"file": np.arange(6.0).reshape(2, 3), "mask": np.array(True), "text": np.array(["ab"])}


@pytest.fixture
def path(tmp_path):
    save_archive(tmp_path / "run.state", "search", 2, HEADER, ARRAYS)
    return tmp_path / "run.state"


def assert_intact(path, version=2):
    header, arrays = load_archive(path, "search", version)
    assert header == HEADER and arrays.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)


def test_archive_is_npz_at_exact_path_and_loads_in_later_versions(path):
    assert_intact(str(path), version=3)
    assert list(path.parent.iterdir()) == [path]
    with np.load(path) as archive:
        np.testing.assert_array_equal(archive["file"], ARRAYS["file"])


def test_new_file_has_default_permissions(path):
    path.with_name("other").touch()
    assert path.stat().st_mode == path.with_name("other").stat().st_mode


def test_failed_write_keeps_old_file_and_leaves_no_temporary_file(path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(ValueError, match="Object arrays"):
        save_archive(path, "search", 2, {}, {"labels": np.array([{}])})
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        save_archive(path, "search", 2, {}, {})
    assert_intact(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("kind", "version", "cause"),
    [("learner", 2, "'search', not 'learner'"), ("search", 1, "version 2, which is newer")],
)
def test_error_names_other_kind_or_newer_version(path, kind, version, cause):
    with pytest.raises(ValueError, match=f"{re.escape(str(path))}.*{cause}"):
        load_archive(path, kind, version)


def test_error_names_truncated_or_corrupt_file(path):
    whole = path.read_bytes()
    flipped = whole.replace(ARRAYS["file"].tobytes(), (ARRAYS["file"] + 1).tobytes())
    for content in [flipped, *(whole[:size] for size in range(0, len(whole), 37))]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"run\.state is truncated, damaged"):
            load_archive(path, "search", 2)


@pytest.mark.parametrize(("array", "cause"), [([1], "no header"), ([{}], "allow_pickle=False")])
def test_foreign_archives_and_pickles_are_refused(tmp_path, array, cause):
    np.savez(tmp_path / "other.npz", x=np.array(array))
    with pytest.raises(ValueError, match=rf"other\.npz.*{cause}"):
        load_archive(tmp_path / "other.npz", "search", 2)


def test_error_names_missing_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        load_archive(tmp_path / "absent", "search", 2)
    with pytest.raises(FileNotFoundError, match="no directory"):
        save_archive(tmp_path / "absent" / "run", "search", 2, {}, {})


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o400], ids=oct)
def test_replacing_keeps_mode_from_first_byte(path, mode):
    path.chmod(mode)
    with open_atomic(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_permissions_from_applies_only_to_new_file(path):
    other = path.with_name("other")
    for mode in (0o600, 0o644):
        path.chmod(mode)
        save_archive(other, "search", 2, {}, {}, permissions_from=path)
        assert stat.S_IMODE(other.stat().st_mode) == 0o600


def test_lock_serializes_writers_and_leaves_no_file(tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")

    def increment_counter(_):
        with acquire_lock(tmp_path / "lock"):
            counter.write_text(str(int(counter.read_text()) + 1))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(increment_counter, range(200)))
    assert counter.read_text() == "200" and list(tmp_path.iterdir()) == [counter]


def test_killed_process_releases_lock(tmp_path):
    program = """
import pathlib, sys
from jaxmc._serialization import acquire_lock
with acquire_lock(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""
    lock_path = tmp_path / "lock"
    command = [sys.executable, "-c", program, lock_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(BlockingIOError), acquire_lock(lock_path, blocking=False):
            pass
        process.kill()
    with acquire_lock(lock_path, blocking=False):
        assert lock_path.exists()


def test_file_system_without_locks_warns_and_creates_no_marker(tmp_path, monkeypatch):
    def fail_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", fail_flock)
    lock_path = tmp_path / "lock"
    with (
        pytest.warns(RuntimeWarning, match="does not support locks"),
        acquire_lock(lock_path),
        acquire_lock(lock_path, blocking=False),  # a marker file would block this
    ):
        assert lock_path.read_bytes() == b""
