"""Collective operations among the processes that `jax.distributed` has connected."""

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


class ProcessGroup:
    """The processes that own `devices`. All must call the same methods in the same order."""

    def __init__(self, devices: Sequence[Any]) -> None:
        device_by_process = {device.process_index: device for device in devices}
        if jax.process_index() not in device_by_process:
            raise ValueError(f"devices must include a device of this process; got {devices}")
        indices = sorted(device_by_process)
        self.count, self.rank = len(indices), indices.index(jax.process_index())
        mesh = Mesh([device_by_process[index] for index in indices], "processes")
        self._sharded = NamedSharding(mesh, PartitionSpec("processes"))
        self._replicated = NamedSharding(mesh, PartitionSpec())

    def gather_arrays[T](self, arrays: T) -> T:
        """Concatenate each array of a pytree across the processes, along its first axis."""
        if self.count == 1:
            return arrays
        shards = jax.make_array_from_process_local_data(self._sharded, arrays)
        return jax.device_get(jax.jit(_identity, out_shardings=self._replicated)(shards))

    def reduce_min(self, value: int) -> int:
        """Return the minimum of `value` across the processes."""
        return int(self.gather_arrays(np.array([value], np.uint32)).min())

    def is_replicated(self, data: bytes) -> bool:
        """Return whether `data` has the same checksum in every process."""
        return len(set(self.gather_arrays(np.array([zlib.crc32(data)], np.uint32)))) == 1

    @contextlib.contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Raise in every process if the block raises in one, so that none blocks indefinitely."""
        try:
            yield
        except BaseException:
            self.reduce_min(0)
            raise
        if not self.reduce_min(1):
            raise RuntimeError("Another process of this sweep failed. Its error gives the cause.")


def _identity[T](value: T) -> T:
    return value
