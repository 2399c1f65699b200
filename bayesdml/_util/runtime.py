"""Threads, random state, workers and progress: what every long computation runs inside."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch

Result = TypeVar("Result")

# Elements per temporary tensor: small enough to stay in cache, large enough to hide dispatch.
CHUNK_ELEMENTS = 400_000


@contextmanager
def isolated(seed: int = 0, threads: int | None = 1) -> Iterator[None]:
    """Seed torch and set its thread count and autograd mode, restoring all three afterwards.

    One thread is faster on small tensors, and makes sums independent of the machine's core count.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(before)


def chunks(n: int, width: int = 1) -> Iterator[slice]:
    """Slices of `range(n)` that hold about CHUNK_ELEMENTS when each row takes `width`."""
    step = max(CHUNK_ELEMENTS // max(width, 1), 16)
    return (slice(start, min(start + step, n)) for start in range(0, n, step))


def _run_isolated(function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    with isolated():
        return function(*arguments)


def run_tasks(
    function: Callable[..., Result], argument_tuples: Iterable[tuple[Any, ...]], n_jobs: int
) -> Iterator[Result]:
    """Yield `function(*arguments)` in order, from joblib's active backend.

    Each task runs on one thread, so results do not depend on the number of workers. Workers
    must be processes: Pyro's handler stack is shared between threads.
    """
    if n_jobs == 1:
        return (_run_isolated(function, arguments) for arguments in argument_tuples)
    from joblib import Parallel, delayed
    from joblib.parallel import get_active_backend

    streams = get_active_backend()[0].supports_return_generator
    parallel = Parallel(n_jobs=n_jobs, return_as="generator" if streams else "list")
    return iter(parallel(delayed(_run_isolated)(function, each) for each in argument_tuples))


@contextmanager
def stage(name: str, total: int | None, show: bool) -> Iterator[Callable[[], object]]:
    """A progress bar for one stage; yields the function that advances it."""
    if not show:
        yield lambda: None
        return
    from tqdm import tqdm

    with tqdm(total=total, desc=name, leave=False) as bar:
        yield bar.update


def frozen(values: torch.Tensor) -> np.ndarray:
    """A read-only NumPy view."""
    array = values.detach().cpu().numpy()
    array.flags.writeable = False
    return array


def make_contiguous(record: Any) -> None:
    """Lay a frozen dataclass's tensors out as a file does, since strides set the order of sums."""
    for name, value in vars(record).items():
        if isinstance(value, torch.Tensor):
            object.__setattr__(record, name, value.contiguous())
