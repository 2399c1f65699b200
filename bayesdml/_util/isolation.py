"""Keep torch's and Pyro's process-wide state apart from the caller's, and from other threads."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

Class = TypeVar("Class", bound=type)

# Pyro's handler stack and torch's generators belong to the process, so threads take turns.
_TURN = threading.Lock()


@dataclass(frozen=True)
class _TorchState:
    threads: int
    cpu: torch.Tensor
    gpus: list[torch.Tensor]

    @classmethod
    def now(cls) -> "_TorchState":
        # Asking would start CUDA, which a fit on the CPU should not pay for.
        gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return cls(torch.get_num_threads(), torch.get_rng_state(), gpus)

    def restore(self) -> None:
        torch.set_num_threads(self.threads)
        torch.set_rng_state(self.cpu)
        torch.cuda.set_rng_state_all(self.gpus)


class _Thread(threading.local):
    found: _TorchState | None = None  # the state when this thread's turn began


_THREAD = _Thread()


def _begin_turn() -> None:
    _TURN.acquire()
    try:
        _THREAD.found = _TorchState.now()
    except BaseException:  # such as an interrupt, after which other threads must still get a turn
        _TURN.release()
        raise


def _end_turn() -> None:
    found, _THREAD.found = _THREAD.found, None
    if found is not None:
        try:
            found.restore()
        finally:
            _TURN.release()


@contextmanager
def isolated(seed: int = 0, threads: int | None = 1) -> Iterator[None]:
    """Seed torch and set its thread count and autograd mode, restoring all three afterwards.

    One thread is faster on small tensors, and makes sums independent of the machine's core count.
    Only one Python thread is inside at a time; the others wait.
    """
    outer = None if _THREAD.found is None else _TorchState.now()
    if outer is None:
        _begin_turn()
    try:
        torch.set_num_threads(threads or torch.get_num_threads())
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        if outer is None:
            _end_turn()
        else:
            outer.restore()


@contextmanager
def waiting() -> Iterator[None]:
    """Give up the turn while workers compute, since some may be threads of this process."""
    if _THREAD.found is None:
        yield
        return
    own = _TorchState.now()
    _end_turn()
    try:
        yield
    finally:
        _begin_turn()
        own.restore()


def callers_threads() -> int:
    """torch's thread count outside `isolated`, or 1 where no such call is under way."""
    return 1 if _THREAD.found is None else _THREAD.found.threads


def lend_turn() -> Callable[[], None]:
    """What a thread calls first to work within this one's turn, and on one core as it does."""
    found = _THREAD.found

    def join() -> None:
        _THREAD.found = found
        torch.set_num_threads(1)

    return join


def isolated_methods(cls: Class) -> Class:
    """Run each public method and property of a class under `isolated`.

    A tensor that is cached under the caller's `inference_mode` would spoil every later gradient.
    """
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and name not in ("__call__", "_page"):
            continue
        if inspect.isfunction(member):
            setattr(cls, name, _isolating(member))
        elif isinstance(member, property) and member.fget is not None:
            setattr(cls, name, member.getter(_isolating(member.fget)))
    return cls


def _isolating(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with isolated():
            return function(*arguments, **keywords)

    return call
