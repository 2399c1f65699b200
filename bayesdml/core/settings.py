"""The choices of a fit that are plain values, checked before any work starts."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal, get_args

import torch

Over = Literal["population", "sample"]

MAX_DRAWS = 100_000


@dataclass(frozen=True)
class Settings:
    """See `bayesdml.fit` for their meaning."""

    method: str
    seed: int
    folds: int
    repeats: int
    split: str
    chains: int
    draws: int
    warmup: int
    n_jobs: int

    def __post_init__(self) -> None:
        for name, valid in ("method", ("svi", "nuts")), ("split", ("two-way", "three-way")):
            if getattr(self, name) not in valid:
                raise ValueError(
                    f"Unknown {name} {getattr(self, name)!r}. Valid values: {', '.join(valid)}."
                )
        least = {"seed": 0, "folds": 2, "repeats": 1, "chains": 1, "draws": 10, "warmup": 0}
        for name, lowest in least.items():
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Integral) or value < lowest:
                raise ValueError(f"{name} must be a whole number, {lowest} or more; got {value!r}.")
            object.__setattr__(self, name, int(value))
        if not isinstance(self.n_jobs, Integral) or self.n_jobs == 0:
            raise ValueError(
                f"n_jobs must be a number of workers, or -1 for all cores; got {self.n_jobs!r}."
            )
        if self.chains * self.draws > MAX_DRAWS:
            raise ValueError(
                f"chains × draws is {self.chains * self.draws:,}, and the limit is {MAX_DRAWS:,}. "
                "Ask for fewer draws."
            )


def resolve_device(device: str | torch.device) -> torch.device:
    """The device, if this machine has it."""
    count = torch.cuda.device_count()
    gpus = ["cuda", *(f"cuda:{number}" for number in range(count))] if count else []
    if str(device) in ("cpu", "cpu:0", *gpus):
        if str(device) in gpus:
            torch.cuda.init()  # `isolated` seeds only the generators that exist
        return torch.device(device)
    found = f"{count} CUDA device(s)" if count else "no CUDA device"
    raise ValueError(
        f"device={device!r} is not available: this torch installation sees {found}. "
        "Use device='cpu', or 'cuda' with a CUDA build of torch."
    )


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")


def check_over(over: str) -> None:
    if over not in get_args(Over):
        raise ValueError(f"over must be 'population' or 'sample'; got {over!r}.")
