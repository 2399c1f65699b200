"""Run a family's Pyro function in isolation, and leave torch's and Pyro's state as it was."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import Distribution, Transform
from torch.distributions.transforms import _InverseTransform


class AnswerSamples(Messenger):
    """Answer each `pyro.sample` with `answer(name, prior)`, unseen by outer handlers."""

    def __init__(self, answer: Callable[[str, Any], Tensor]) -> None:
        super().__init__()
        self.answer = answer

    def _pyro_sample(self, msg: Any) -> None:
        msg["stop"] = True
        if msg["infer"].get("_deterministic"):
            return
        if msg["is_observed"]:
            raise ValueError(
                f"The family observes the site '{msg['name']}'. It should only sample its global "
                "parameters and return the outcome's distribution."
            )
        msg.update(value=self.answer(msg["name"], msg["fn"]), done=True)

    def _pyro_param(self, msg: Any) -> None:
        raise ValueError(
            f"The family calls pyro.param('{msg['name']}'), which would never be trained: every "
            f"parameter here has a posterior. Write pyro.sample('{msg['name']}', prior), with a "
            "prior such as dist.LogNormal(0., 2.) or dist.Normal(0., 10.)."
        )


@contextmanager
def unvalidated() -> Iterator[None]:
    """Skip torch's argument checks: they are slow, and refuse a quasi-likelihood's outcomes."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)


@contextmanager
def numbers_like(data: Tensor) -> Iterator[None]:
    """Give priors written with plain numbers the data's precision and device."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(data.dtype)
    try:
        with data.device:
            yield
    finally:
        torch.set_default_dtype(before)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Draw from `seed` and restore the generators afterwards; distributions take none."""
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


def own_copy(prior: Any, like: Tensor) -> Any:
    """A prior with new tensors, on `like`'s device and as precise.

    Those made under `inference_mode` allow no gradient.
    """
    if isinstance(prior, Tensor):
        dtype = like.dtype if prior.is_floating_point() else prior.dtype
        return prior.detach().to(like.device, dtype, copy=True)
    if isinstance(prior, list):
        return [own_copy(part, like) for part in prior]
    if not isinstance(prior, Distribution | Transform):
        return prior
    twin = copy.copy(prior)
    if isinstance(twin, Transform) and not isinstance(twin, _InverseTransform):
        # Its cached inverse refers back to it.
        twin._inv = None
    vars(twin).update({name: own_copy(part, like) for name, part in vars(twin).items()})
    return twin
