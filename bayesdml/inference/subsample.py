"""The rows from which the model's units and priors are built."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.core.training import some_rows
from bayesdml.network import Activations

_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Subsample:
    """Up to `most` of a problem's rows, spread evenly and in step with no period of the data."""

    problem: Problem
    most: int

    @cached_property
    def rows(self) -> Tensor:
        n = self.problem.n
        if self.problem.absorbed is not None:
            rows = some_rows(self.problem, np.arange(n), self.most, np.random.default_rng(0))
            return torch.tensor(rows, device=self.problem.device)
        steps = torch.arange(min(n, self.most), device=self.problem.device)
        return (
            steps if n <= self.most else ((steps.double() * _GOLDEN_RATIO) % 1 * n).long().unique()
        )

    @cached_property
    def activations(self) -> Activations:
        return Activations(self.problem.inputs[:, self.rows])

    def design_effect(self, gradients: Tensor) -> float:
        """The variance of gradients (M, rows) over clusters against that over rows, on average."""
        if self.problem.cluster is None:
            return 1.0
        cluster, centred = self.problem.cluster[self.rows], gradients - gradients.mean(1, True)
        sums = centred.new_zeros(len(centred), int(cluster.max()) + 1).index_add_(
            1, cluster, centred
        )
        ratios = sums.square().sum(1) / centred.square().sum(1)
        return float(ratios.nanmean().nan_to_num(1.0).clamp(min=1))
