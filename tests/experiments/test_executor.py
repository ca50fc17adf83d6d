"""Real processes: with several devices, connected on loopback, and killed."""

import json
import signal
import socket

import jax
import pytest

import jaxmc
from tests.experiments.workloads import (
    GRID,
    draw_integers,
    hash_table,
    start_process,
    wait_for_process,
)


def read_last_line(process):
    output, errors = wait_for_process(process)
    assert process.returncode == 0, errors
    return output.splitlines()[-1]


def start_process_pair(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        shared = *arguments, "--port", server.getsockname()[1]
    return [start_process(*shared, "--process", process, devices=2) for process in (0, 1)]


@pytest.fixture(scope="module")
def expected_hash():
    return read_last_line(start_process())


def test_sweep_killed_on_three_devices_resumes_on_two_processes(tmp_path, expected_hash):
    wait_for_process(killed := start_process("--out", tmp_path, "--kill-at", 1, devices=3))
    assert killed.returncode == -signal.SIGKILL
    assert 0 < len(jaxmc.Table.load(tmp_path)["seed"]) < 300 and list(tmp_path.glob(".*.tmp"))
    assert [read_last_line(process) for process in start_process_pair("--out", tmp_path)] == [
        expected_hash
    ] * 2
    table = jaxmc.Table.load(tmp_path)
    assert hash_table(table) == expected_hash and not list(tmp_path.glob(".*.tmp"))
    layouts = {(len(each["devices"]), each["processes"]) for each in table.record["environments"]}
    assert layouts == {(3, 1), (4, 2)}


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("scenarios")


@pytest.fixture(scope="module")
def outcomes(output_directory):
    """For each scenario, the outcomes of the first and the second process."""
    first, second = (
        json.loads(read_last_line(each))
        for each in start_process_pair("--scenarios", "--out", output_directory)
    )
    return {scenario: (first[scenario], second[scenario]) for scenario in first}


def test_chunks_are_sharded_over_accelerators_of_two_processes(output_directory, outcomes):
    assert (
        outcomes["sharded"]
        == (hash_table(jaxmc.sweep(draw_integers, jax.random.key(0), 7, GRID)),) * 2
    )
    assert jaxmc.Table.load(output_directory / "sharded").record["widths"] == [
        2
    ]  # 7 seeds over 4 devices


def test_disk_fault_in_one_process_stops_both(outcomes):
    first, second = outcomes["disk"]
    assert "Cannot write to" in first and "Another process of this sweep failed" in second


def test_error_in_one_process_stops_both(outcomes):
    first, second = outcomes["error"]
    assert "Another process of this sweep failed" in first and "ZeroDivisionError" in second


def test_processes_with_different_keys_are_refused(outcomes):
    assert all("disagree" in outcome for outcome in outcomes["keys"])


def test_thread_pool_size_changes_no_bit_and_causes_no_deadlock():
    processes = [
        start_process("--experiment", "multiply_large_matrices", devices=count) for count in (1, 6)
    ]
    assert len({read_last_line(process) for process in processes}) == 1
