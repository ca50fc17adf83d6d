import numpy as np
import pytest

from jaxmc.cli.features import detect_identifier

CONSECUTIVE = np.arange(50.0)
SCATTERED = np.random.default_rng(0).choice(5000, 50, replace=False).astype(float)


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [
        ("x", CONSECUTIVE, True),
        ("x", CONSECUTIVE[::-1], True),
        ("x", np.random.default_rng(0).permutation(CONSECUTIVE + 1), True),
        ("x", np.delete(CONSECUTIVE, [3, 4, 9, 20, 21, 22, 30]), True),
        ("Unnamed: 0", SCATTERED, True),
        ("Unnamed: 0", CONSECUTIVE % 25, True),
        ("PassengerId", SCATTERED, True),
        ("patient_id", CONSECUTIVE // 3, True),
        ("Order No.", np.sort(SCATTERED), True),
        ("x", np.array([f"P{n}" for n in SCATTERED], object), True),
        ("x", np.append(CONSECUTIVE, 49), True),
        ("x", np.random.default_rng(0).permutation(np.arange(900.0))[:200], True),
        ("x", np.sort(SCATTERED), False),
        ("x", np.sort(SCATTERED)[::-1], False),
        ("x", CONSECUTIVE * 10, False),
        ("Year", CONSECUTIVE + 1970, False),
        ("x", np.sort(SCATTERED % 40), False),
        ("amount_paid", SCATTERED, False),
        ("body_mass_index", SCATTERED, False),
        ("area_code", CONSECUTIVE % 4, False),
        ("Id", SCATTERED / 7, False),
    ],
)
def test_identifiers_are_distinguished_from_measurements(name, column, expected):
    assert bool(detect_identifier(name, column)) == expected
