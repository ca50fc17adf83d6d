"""A sweep's output directory: one immutable, self-describing file per chunk."""

import contextlib
import hashlib
import os
import pathlib
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxmc import _serialization
from jaxmc.experiments.grid import GridPoint, encode_point, normalize_value

KIND, VERSION = "sweep chunk", 2
_FILE_PATTERN = f"chunk-{'[0-9a-f]' * 16}-{'[0-9]' * 10}.npz"
_OUTPUT_PREFIX = "output/"  # separates the experiment's output names from the file's own members


class ChunkMetadata(NamedTuple):
    """What determines a row, apart from its seed and the environment. The fields are stored."""

    key: dict[str, Any]  # the root key's implementation and data
    settings: GridPoint
    static: list[str]  # the names of the static settings
    width: int
    program: str  # the program's digest
    version: str | int | None  # the argument of `sweep`


class Chunk(NamedTuple):
    """Computed rows of one grid point."""

    metadata: ChunkMetadata
    environment: dict[str, Any]
    seeds: np.ndarray  # [rows]
    outputs: dict[str, np.ndarray]  # each [rows, ...]
    format_version: int = VERSION


class ChunkStore:
    """A directory of chunks, with any number of readers and one writer at a time."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = pathlib.Path(path)
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"A sweep is saved in a directory, but {self.path} is a file.")
        self._seen_names: set[str] = set()
        self._corrupt_paths: list[pathlib.Path] = []

    def read_new_chunks(self) -> Iterator[Chunk]:
        """Yield the chunks that this object has not read. Skip a corrupt file, with a warning."""
        names = {path.name for path in self.path.glob(_FILE_PATTERN)}
        for name in sorted(names - self._seen_names):
            self._seen_names.add(name)
            try:
                yield _read_chunk(self.path / name)
            except _serialization.CorruptFileError as error:
                self._corrupt_paths.append(self.path / name)
                warnings.warn(
                    f"{error}. Its rows are omitted until a sweep recomputes them.", stacklevel=2
                )

    @contextlib.contextmanager
    def acquire_write_lock(self) -> Iterator[None]:
        """Become the only writer, then rename corrupt files and delete temporary ones."""
        with contextlib.ExitStack() as stack:
            with self._explain_write_errors():
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(
                        _serialization.acquire_lock(self.path / ".lock", blocking=False)
                    )
                except BlockingIOError:
                    raise RuntimeError(
                        f"Another sweep is writing to out={self.path}, so this one did not start. "
                        "Run it again when that one has finished, or give another out."
                    ) from None
                for path in self._corrupt_paths:
                    path.replace(path.with_suffix(".damaged"))
                _serialization.remove_unfinished(self.path, "chunk-")
            yield

    def write_chunk(self, chunk: Chunk) -> None:
        """Write the chunk's file atomically. The caller holds the write lock."""
        point_hash = hashlib.sha256(encode_point(chunk.metadata.settings).encode()).hexdigest()
        path = self.path / f"chunk-{point_hash[:16]}-{chunk.seeds[0]:010}.npz"
        header = chunk.metadata._asdict() | {"environment": chunk.environment}
        outputs = {_OUTPUT_PREFIX + name: rows for name, rows in chunk.outputs.items()}
        with self._explain_write_errors():
            _serialization.save_archive(
                path, KIND, VERSION, header, {"seed": chunk.seeds} | outputs
            )

    @contextlib.contextmanager
    def _explain_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot write to out={self.path}: {error.strerror or error}. The saved chunks are "
                "intact. Fix the cause, then run the sweep again to resume from them.",
            ) from error


def _read_chunk(path: pathlib.Path) -> Chunk:
    header, arrays = _serialization.load_archive(path, KIND, VERSION)
    format_version = VERSION if "version" in header else 1
    header.setdefault("version", None)
    header["settings"] = {name: normalize_value(v) for name, v in header["settings"].items()}
    metadata = ChunkMetadata(*(header[field] for field in ChunkMetadata._fields))
    seeds = arrays.pop("seed")
    outputs = {name.removeprefix(_OUTPUT_PREFIX): rows for name, rows in arrays.items()}
    return Chunk(metadata, header["environment"], seeds, outputs, format_version)
