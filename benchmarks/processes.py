"""Run a measurement in a fresh process, so that its peak memory is its own. Needs Linux."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def in_fresh_process(function, *arguments):
    """`function(*arguments)` and the peak resident memory of its process, in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak_memory, function, arguments).result()


def _with_peak_memory(function, arguments):
    result = function(*arguments)
    # Not getrusage: a child's figure there starts from its parent's.
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return result, int(kibibytes) * 1024 / 1e9
