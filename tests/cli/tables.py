"""One synthetic table for every command, so that JAX compiles for one shape."""

import csv
from pathlib import Path

import numpy as np

ROWS = 75


def write_rows(path, rows, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)


def read_rows(path, **dialect):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, **dialect))


def write_parts(path="parts.csv"):
    """Faulty parts are long or red. The table is sorted by `state`, so `id` leaks it."""
    generator = np.random.default_rng(0)
    faulty = np.arange(ROWS) >= 45
    red = faulty & (np.arange(ROWS) % 2 == 0)
    length = generator.normal(size=ROWS) + 8 * (faulty & ~red)
    weight = generator.normal(size=ROWS)
    rows = [["id", "length", "colour", "weight", "state"]] + [
        [
            f"{row + 1:03}",
            f"{length[row]:.4f}",
            "red" if red[row] else ["blue", "=green"][generator.integers(2)],
            "" if row == 3 else f"{weight[row]:.4f}",
            "faulty" if faulty[row] else "good",
        ]
        for row in range(ROWS)
    ]
    write_rows(Path(path), rows)
    return rows
