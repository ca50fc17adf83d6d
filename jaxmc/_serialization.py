"""Saved files: an .npz of arrays with a JSON header, written atomically and read without pickle."""

import contextlib
import errno
import json
import os
import pathlib
import shutil
import stat
import uuid
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import filelock
import numpy as np

_HEADER = "__header__"
# What zipfile and NumPy raise depends on which byte is wrong.
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_LOCKING_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class CorruptFileError(ValueError):
    """The bytes are not a complete archive of arrays."""


def save_archive(
    path: str | os.PathLike[str],
    kind: str,
    version: int,
    header: dict[str, Any],
    arrays: dict[str, np.ndarray],
    *,
    permissions_from: str | os.PathLike[str] | None = None,
) -> None:
    """Write `header` and `arrays` to exactly `path`, through `open_atomic`."""
    if _HEADER in arrays:
        raise ValueError(f"An array cannot be named {_HEADER!r}.")
    text = json.dumps(
        {"kind": kind, "version": version, "header": header, "arrays": sorted(arrays)}
    )
    members = {_HEADER: np.frombuffer(text.encode(), np.uint8)} | arrays
    # Not np.savez, which takes arrays named "file" or "allow_pickle" for its arguments.
    with open_atomic(path, permissions_from) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


@contextlib.contextmanager
def open_atomic(
    path: str | os.PathLike[str], permissions_from: str | os.PathLike[str] | None = None
) -> Iterator[BinaryIO]:
    """Yield a temporary file that atomically replaces `path` if the block succeeds.

    Before any byte is written, it takes the permissions of `path`, or of `permissions_from` if
    `path` does not exist. If neither exists, the umask applies.
    """
    target = resolve_output_path(path)
    template = next((p for p in (target, permissions_from) if p and os.path.exists(p)), None)
    # Not tempfile, which ignores the umask.
    temporary = target.with_name(_format_temporary_name(target.name[:16], uuid.uuid4().hex))
    initial_mode = 0o666 if template is None else 0o600
    try:
        with open(temporary, "xb", opener=lambda p, flags: os.open(p, flags, initial_mode)) as file:
            if template is not None:
                _copy_permissions(template, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def resolve_output_path(path: str | os.PathLike[str]) -> pathlib.Path:
    """Follow symbolic links, so that a write replaces the link's target and keeps the link."""
    target = pathlib.Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: there is no directory {target.parent}.")
    return target


@contextlib.contextmanager
def acquire_lock(lock_path: pathlib.Path, *, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive lock against other threads and processes during the block.

    The operating system releases the lock when its process dies, so a leftover file at
    `lock_path` blocks nobody. On a file system without locks, this warns and runs the block.

    Raises:
        BlockingIOError: `blocking` is false and the lock is held elsewhere.
    """
    # filelock's soft fallback is a marker file, which would outlive a killed process.
    # The file is empty, and every user who shares the directory must be able to open it.
    lock = filelock.FileLock(lock_path, mode=0o666, blocking=blocking, fallback_to_soft=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise BlockingIOError(errno.EAGAIN, "The lock is held", str(lock_path)) from None
    except OSError as error:
        if error.errno not in _LOCKING_UNSUPPORTED:
            raise
        warnings.warn(
            f"The file system of {lock_path.parent} does not support locks ({error.strerror}). "
            "Run only one writer at a time there.",
            RuntimeWarning,
            stacklevel=3,
        )
    try:
        yield
    finally:
        # Unlinking before the release is safe: filelock retries if it locked an unlinked file.
        with contextlib.suppress(OSError):
            lock_path.unlink()
        lock.release()


def remove_unfinished(directory: pathlib.Path, prefix: str) -> None:
    """Delete the temporary files of killed saves to `prefix*`. No save may be in progress."""
    for file in directory.glob(_format_temporary_name(f"{prefix}*", "*")):
        file.unlink(missing_ok=True)


def _format_temporary_name(name: str, tag: str) -> str:
    return f".jaxmc-{name}-{tag}.tmp"


def _copy_permissions(source: str | os.PathLike[str], destination: pathlib.Path) -> None:
    """Copy the owner, group, mode and access control list, as far as the process may."""
    status = os.stat(source)
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(destination, owner, group)
    with contextlib.suppress(OSError):  # FAT and some network file systems have fixed modes
        if destination.stat().st_gid == status.st_gid:
            shutil.copystat(source, destination)
        else:  # a different group gets only the access that all users had
            others = status.st_mode & stat.S_IRWXO
            destination.chmod(stat.S_IMODE(status.st_mode) & (~stat.S_IRWXG | others << 3))


def load_archive(
    path: str | os.PathLike[str], kind: str, version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and arrays of a file of this `kind`, in format `version` or older."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                # Checksums first, so that NumPy never parses damaged bytes.
                if (damaged := archive.testzip()) is not None:
                    raise ValueError(f"wrong checksum for {damaged}")
                names = archive.namelist()
                arrays = {n.removesuffix(".npy"): _read_array(archive, n) for n in names}
            metadata = json.loads(arrays.pop(_HEADER).tobytes()) if _HEADER in arrays else None
        except _READ_ERRORS as error:
            raise CorruptFileError(
                f"{path} is truncated, damaged or not a file that jaxmc saved: {error}"
            ) from error
    fields = {"kind": str, "version": int, "header": dict}
    if not isinstance(metadata, dict) or any(
        type(metadata.get(f)) is not fields[f] for f in fields
    ):
        raise CorruptFileError(f"{path} is not a file that jaxmc saved: it has no header")
    if metadata["kind"] != kind:
        raise ValueError(f"{path} is of kind {metadata['kind']!r}, not {kind!r}.")
    if metadata["version"] > version:
        raise ValueError(
            f"{path} has format version {metadata['version']}, which is newer than the {version} "
            "that this jaxmc reads. Upgrade jaxmc."
        )
    if metadata.get("arrays") != sorted(arrays):  # no checksum covers the archive's index
        raise CorruptFileError(f"{path} is damaged: it lacks some of its arrays")
    return metadata["header"], arrays


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        return np.lib.format.read_array(member, allow_pickle=False)
