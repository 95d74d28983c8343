"""Time and peak memory at 1M and 10M rows, beside XGBoost. Each fit has a process of its own."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from libraries import LIBRARIES
from tasks import Rows, Task, simulated


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(library, rows, n_trees):
    task = simulated(rows, 28, "logistic").using(n_trees=n_trees)
    few = Task(task.family, Rows(task.train.X[:999], task.train.y[:999]), None, None)
    LIBRARIES[library](few.using(n_trees=1))  # loads the library's own code
    Path("/proc/self/clear_refs").write_text("5")  # Linux forgets the peak so far
    before = megabytes("VmRSS")
    LIBRARIES[library](task.using(n_trees=3))  # compiles
    began = time.perf_counter()
    LIBRARIES[library](task)
    return time.perf_counter() - began, megabytes("VmHWM") - before


if __name__ == "__main__":
    print("| library | rows | trees | seconds | peak MiB beyond the input |\n" + "|---" * 5 + "|")
    cases = [
        ("fsboost", 10**6, 50),
        ("fsboost", 10**6, 500),
        ("fsboost", 10**7, 50),
        ("XGBoost", 10**7, 50),
    ]
    for library, rows, n_trees in cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak = pool.submit(measure, library, rows, n_trees).result()
        print(f"| {library} | {rows:,} | {n_trees} | {seconds:.1f} | {peak:,.0f} |", flush=True)
