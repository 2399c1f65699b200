"""Workers and chunks: how a long computation is divided."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from bayesdml._util.isolation import isolated as isolated
from bayesdml._util.isolation import waiting
from bayesdml._util.progress import stage as stage

Result = TypeVar("Result")

# Elements per temporary tensor: small enough to stay in cache, large enough to hide dispatch.
CHUNK_ELEMENTS = 400_000


class _Thread(threading.local):
    in_task = False


_THREAD = _Thread()


def chunks(n: int, width: int = 1) -> Iterator[slice]:
    """Slices of `range(n)` that hold about CHUNK_ELEMENTS when each row takes `width`."""
    step = max(CHUNK_ELEMENTS // max(width, 1), 16)
    return (slice(start, min(start + step, n)) for start in range(0, n, step))


def _run_isolated(function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    before, _THREAD.in_task = _THREAD.in_task, True
    try:
        with isolated():
            return function(*arguments)
    finally:
        _THREAD.in_task = before


def run_tasks(
    function: Callable[..., Result], argument_tuples: Iterable[tuple[Any, ...]], n_jobs: int
) -> Iterator[Result]:
    """Yield `function(*arguments)` in order, from joblib's active backend.

    Each task runs on one thread, so results do not depend on the number of workers. Tasks run
    in the calling thread if it is inside a task already, or if the backend's workers are threads,
    which could only take turns.
    """
    if n_jobs != 1 and not _THREAD.in_task:
        from joblib.parallel import get_active_backend

        backend = get_active_backend()[0]
        if not getattr(backend, "uses_threads", False):
            return _in_workers(function, argument_tuples, n_jobs, backend.supports_return_generator)
    return (_run_isolated(function, arguments) for arguments in argument_tuples)


def _in_workers(
    function: Callable[..., Result],
    argument_tuples: Iterable[tuple[Any, ...]],
    n_jobs: int,
    streams: bool,
) -> Iterator[Result]:
    from joblib import Parallel, delayed

    parallel = Parallel(n_jobs=n_jobs, return_as="generator" if streams else "list")
    tasks = [delayed(_run_isolated)(function, each) for each in argument_tuples]
    with waiting():
        results = iter(parallel(tasks))
    for _ in tasks:
        with waiting():
            result = next(results)
        yield result
    next(results, None)  # joblib lets go of its workers only at the end


def on_host(values: torch.Tensor) -> np.ndarray:
    """For arithmetic on a few numbers, where a call costs more than its work."""
    return values.cpu().numpy()


def take_rows(values: torch.Tensor, index: Sequence[int] | np.ndarray) -> torch.Tensor:
    """`values[index]`, which copies an element at a time where this copies a row."""
    return values.index_select(0, torch.as_tensor(index, dtype=torch.long, device=values.device))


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
