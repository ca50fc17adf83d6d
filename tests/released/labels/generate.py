"""Write this directory's files. Run it there, with commit 9e6f72a (0.1.0) on PYTHONPATH."""

import csv
import lzma
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np

import jaxmc


def run_label(arguments, typed="", time_zone="UTC"):
    program = "import sys; from jaxmc.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "label", *arguments.split()]
    subprocess.run(command, input=typed, text=True, check=True, env=os.environ | {"TZ": time_zone})


def write_learners():
    small_pool = np.random.default_rng(0).normal(size=(20, 2))
    for name, pool in {"small": small_pool, "large": np.tile(small_pool, (7000, 1))}.items():
        learner = jaxmc.ActiveLearner(pool, 9, ["x", "y"], 7, kernel="rbf", noise=0.5, walks=1)
        learner.tell([3, 1], ["x", "y"])
        learner.skip(2)
        learner.tell(3, "y")
        learner.save(f"{name}.npz")
    (pool_path,) = Path().glob("jaxmc-pool-*.npz")
    Path(f"{pool_path}.xz").write_bytes(lzma.compress(pool_path.read_bytes()))
    pool_path.unlink()
    learner = jaxmc.ActiveLearner(jaxmc.Sphere(2))
    learner.tell([[0.6, 0.8]], [True])
    learner.save("sphere.npz")


def write_stores():
    values = np.random.default_rng(0).normal(size=(16, 2)).round(3)
    rows = [[f"p{index}", *row, "é" * (index % 2)] for index, row in enumerate(values.tolist())]
    with open("table.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([["part", "a", "b", "note"], *rows])
    run_label("table.csv --ignore note --classes good,bad", "good\ns\nbad\ngood\nu\nbad\n")
    run_label(
        "table.csv --labels labels.csv --predictions all.csv --batch batch.csv --batch-size 3"
    )
    duckdb.sql(
        "SELECT part, a, b, TIMESTAMPTZ '2024-01-01 00:00:00+00' + to_hours(500 * part[2:]::INT) "
        "AS time FROM 'table.csv'"
    ).write_parquet("zoned.parquet")
    run_label("zoned.parquet", "good\nbad\n", "America/New_York")
    arguments = "zoned.parquet --labels zoned_labels.csv --batch zoned_batch.csv --batch-size 3"
    run_label(arguments, time_zone="America/New_York")


if __name__ == "__main__":
    write_learners()
    write_stores()
