"""Spread a computation over the cores that are there, with the same result for any number.

The threads take turns, so Pyro's handlers, torch's settings and a user's functions see one thread
at a time. Only a function marked `@overlapping` lets the others run meanwhile. Such a function must
be plain arithmetic on tensors, and a task must draw no random numbers.
"""

import functools
import multiprocessing
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import ParamSpec, TypeVar

from bayesdml._util.isolation import callers_threads, lend_turn

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds its own temporaries, and more of them would mostly wait for their turn.
_MOST_THREADS = 8


@dataclass
class _Crew:
    turn: threading.Lock = field(default_factory=threading.Lock)
    stopped: bool = False


class _Thread(threading.local):
    crew: _Crew | None = None
    has_turn = False


_THREAD = _Thread()


def cores() -> int:
    """As many as the caller lets torch use; one in a worker process or in one of these threads."""
    allowed = min(callers_threads(), _MOST_THREADS)
    if allowed == 1 or _THREAD.crew or multiprocessing.current_process().name != "MainProcess":
        return 1
    return min(allowed, _quota())


@functools.cache
def _quota() -> int:
    """torch counts the machine's cores, of which a container may have been given only a few."""
    from joblib import cpu_count

    return cpu_count()


def overlapping(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let other threads run during this function."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        crew = _THREAD.crew
        if crew is None or not _THREAD.has_turn:
            return function(*arguments, **keywords)
        if crew.stopped:
            raise CancelledError
        _THREAD.has_turn = False
        crew.turn.release()
        try:
            return function(*arguments, **keywords)
        finally:
            crew.turn.acquire()
            _THREAD.has_turn = True

    return call


def in_threads(
    task: Callable[[Item], Result],
    items: Sequence[Item],
    receive: Callable[[Result], object],
    worthwhile: bool = True,
) -> None:
    """Give `receive` the result of `task` for each item, in order and in the calling thread.

    Small tensors are not `worthwhile`, since threads then spend more on Python's lock than they
    gain. An error or an interrupt stops the other tasks at their next overlapping function.
    """
    count = min(cores(), len(items)) if worthwhile else 1
    if count <= 1:
        for item in items:
            receive(task(item))
        return
    crew = _Crew()

    def in_turn(item: Item) -> Result:
        with crew.turn:
            _THREAD.crew, _THREAD.has_turn = crew, True
            return task(item)

    pool = ThreadPoolExecutor(count, "bayesdml", lend_turn())
    try:
        futures = [pool.submit(in_turn, item) for item in items][::-1]
        while futures:
            result = futures.pop().result()
            with crew.turn:
                receive(result)
    finally:
        crew.stopped = True
        pool.shutdown(cancel_futures=True)
