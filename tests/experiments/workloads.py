"""Small experiments, and a command that sweeps them in a process of its own."""

import argparse
import hashlib
import json
import os
import resource
import signal
import subprocess
import sys
import traceback
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp

import jaxmc
from jaxmc.experiments import executor

GRID = {"rate": [3.9, 4.0]}


def iterate_logistic_maps(key, rate, size=7):
    """Coupled logistic maps, which amplify any difference in rounding."""
    start_key, mixing_key = jax.random.split(key)
    mixing = jax.nn.softmax(9 * jnp.eye(size) + jax.random.normal(mixing_key, (size, size)))
    start = jax.random.uniform(start_key, (size,))
    end = jax.lax.fori_loop(0, 100, lambda _, x: mixing @ (rate * x * (1 - x)), start)
    return {"end": end, "mean": end.mean()}


def multiply_large_matrices(key, rate):
    """Factorizations, products and sums that are large enough for XLA's thread pool."""
    X = jax.random.normal(key, (8, 200, 200))
    factors = jnp.linalg.cholesky(X + X.mT + 100 * rate * jnp.eye(200)[None])
    tall = X.reshape(2, -1, 16)
    parts = factors[:, -1], tall.mT @ tall, tall.sum(axis=(0, 1))
    return {"end": jnp.concatenate([part.ravel() for part in parts])}


def draw_integers(key, rate):
    """Integers, which are equal on all hardware."""
    return {"end": jax.random.bits(key, (2,)) + (10 * rate).astype(jnp.uint32)}


def fail_in_second_process(key, rate):
    def check_process(rate):
        if jax.process_index() == 1:
            raise ZeroDivisionError
        return rate

    return {"end": jax.pure_callback(check_process, rate, rate)}


def hash_table(table):
    return hashlib.sha256(table["end"].tobytes()).hexdigest()


def start_process(*arguments, devices=1):
    return subprocess.Popen(
        [sys.executable, "-m", __name__, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_process(process):
    try:
        return process.communicate(timeout=120)
    finally:
        process.kill()


def _kill_at_write(count):
    """Kill this process after a chunk's temporary file is written, and before it is renamed."""
    remaining, replace = iter(range(count)), os.replace

    def replace_or_kill(*paths):
        if next(remaining, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        replace(*paths)

    os.replace = replace_or_kill


def _run_sweep(experiment, key=0, out=None):
    seeds = 150 if experiment is iterate_logistic_maps else 7
    return hash_table(jaxmc.sweep(experiment, jax.random.key(key), seeds, GRID, out=out))


def _run_scenarios(out):
    """Return the result or traceback of several sweeps, which share one pair of processes."""

    def run_sharded():
        with mock.patch.object(executor, "_is_cpu", return_value=False):
            return _run_sweep(draw_integers, out=out / "sharded")

    def run_with_disk_fault():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        return _run_sweep(draw_integers, out=out / "faulty")

    def capture_outcome(scenario):
        try:
            return scenario()
        except Exception:
            return traceback.format_exc()

    return {
        "sharded": capture_outcome(run_sharded),
        "keys": capture_outcome(lambda: _run_sweep(draw_integers, key=jax.process_index())),
        "error": capture_outcome(lambda: _run_sweep(fail_in_second_process)),
        "disk": capture_outcome(run_with_disk_fault),  # last, as the limit persists
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--experiment", default="iterate_logistic_maps")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--scenarios", action="store_true")
    for option in "--port", "--process", "--kill-at":
        parser.add_argument(option, type=int)
    options = parser.parse_args()
    if options.port:
        address = f"127.0.0.1:{options.port}"
        jax.distributed.initialize(
            address,
            2,
            options.process,
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    if options.kill_at is not None:
        _kill_at_write(options.kill_at)
    if options.scenarios:
        jax.config.update("jax_disable_most_optimizations", True)
        print(json.dumps(_run_scenarios(options.out)))
    else:
        print(_run_sweep(globals()[options.experiment], out=options.out))
