"""Rows shared among virtual devices, and among real processes on this machine."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from problems import coarse

import fsboost as fb

WORKER = Path(__file__).with_name("mesh_worker.py")


def start(job, folder, devices):
    """One process for each count of virtual devices."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    processes = []
    for number, count in enumerate(devices):
        command = map(str, [sys.executable, WORKER, job, folder, port, number, len(devices)])
        settings = os.environ | {"JAX_NUM_CPU_DEVICES": str(count)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        processes.append(subprocess.Popen(list(command), env=settings, text=True, **pipes))
    try:
        return [(process.communicate(timeout=400)[0], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


def assert_finished(outcomes):
    for output, status in outcomes:
        assert status == 0 and "finished" in output, output[-4000:]


def test_four_devices_give_the_one_device_model(tmp_path):
    assert_finished(start("devices", tmp_path, [4]))


def test_two_processes_with_uneven_rows_give_the_one_device_model(tmp_path):
    assert_finished(start("processes", tmp_path, [2, 2]))


def test_a_killed_process_is_an_error_and_the_fit_resumes_from_its_file(tmp_path):
    (output, status), (_, killed) = start("killed", tmp_path, [1, 1])
    assert killed == -9 and status != 0 and "finished" not in output
    assert_finished(start("resumed", tmp_path, [1, 1]))


def test_a_mesh_of_one_device_and_something_that_is_none():
    X, y = coarse()
    alone, meshed = (
        fb.fit(X, y, n_trees=5, depth=1, mesh=mesh) for mesh in (None, jax.make_mesh((1,), ("x",)))
    )
    np.testing.assert_allclose(meshed.predict(X), alone.predict(X), atol=1e-6)
    with pytest.raises(TypeError, match="mesh must be"):
        fb.fit(X, y, mesh=jax.devices())
