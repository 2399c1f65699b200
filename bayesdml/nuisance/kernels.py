"""Kernels for the part of a function that the grown units leave out.

Each is exp(−a‖z − z′‖²), the covariance of an infinitely wide layer of cosine units, on
coordinates z scaled so that two rows are at a mean squared distance of 1. They differ in the
inputs that they read and in their sharpness a.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from bayesdml.network import Activations, Group
from bayesdml.network.keys import Levels
from bayesdml.network.units import projected_kernel
from bayesdml.nuisance.kept import Covariates

# Over all inputs, the first matches the roughness of a random ReLU network. Fewer inputs bear more.
_BROAD, _NARROW, _RELEVANT = 2.3, 8.0, 4.0
_FEW_INPUTS = 7
# Cells along each input of a pair's histogram, and the sharpness that reaches as far as one cell.
_PAIR_GRIDS = {7: 25.0, 20: 250.0}
# Log prior odds against any pair. A sharp kernel is noisy, so one used by luck does much harm.
_PAIR_COST = 2.0
# Arbitrary budgets for the inputs whose pairs are scanned, and for the directions projected out.
_PAIR_INPUTS, _MAX_DIRECTIONS = 12, 300


@dataclass(frozen=True)
class Kernel:
    """Reads `inputs`, each times its weight or as its rank. `cost` is the log of its search."""

    inputs: tuple[int, ...]
    weights: tuple[float, ...] | None
    sharpness: float
    cost: float = 0.0

    def matrix(self, inputs: Tensor, basis: Tensor) -> Tensor:
        """PKP (m, m) in single precision, for inputs (d, m) and P = I − basis·basisᵀ."""
        z = inputs[list(self.inputs)]
        z = _ranks(z) if self.weights is None else z * z.new_tensor(self.weights)[:, None]
        z = z - z.mean(1, keepdim=True)
        z = (
            z * (self.sharpness / (2 * z.square().sum() / (len(basis) - 1)).clamp(min=2e-12)).sqrt()
        ).float()
        return projected_kernel(z, basis)[0]


def fitted_basis(inputs: Tensor, groups: Sequence[Group]) -> Tensor:
    """Orthonormal columns (m, k) that span a constant and the groups' activations."""
    activations = Activations(inputs)
    features = torch.cat(
        [inputs.new_ones(1, inputs.shape[1]), *(activations[g.unit] for g in groups)]
    )
    features = features / features.norm(dim=1, keepdim=True).clamp(min=1e-150)
    values, vectors = torch.linalg.eigh(features @ features.T)
    count = min(int((values > 1e-6).sum()), _MAX_DIRECTIONS, inputs.shape[1] // 3)
    return (features.T @ (vectors[:, -count:] * values[-count:].rsqrt())).float()


def candidate_kernels(
    covariates: Covariates, grown: Sequence[Sequence[Group]], kept: Sequence[Group]
) -> list[Kernel]:
    """Of all inputs, of those that the folds' networks use, and of a factor that is not `kept`."""
    inputs, tame = covariates.inputs, covariates.tame
    # A standardised dummy of a rare level is large, and one such would set every distance.
    ranges = (inputs.amax(1) - inputs.amin(1)).tolist()
    unit = {i: 1.0 if covariates.curved[i] else 2 / max(ranges[i], 2.0) for i in tame}

    def reading(relevance: dict[int, float], sharpness: float) -> Kernel:
        return Kernel(tuple(relevance), tuple(unit[i] * w for i, w in relevance.items()), sharpness)

    kernels = [reading(dict.fromkeys(tame, 1.0), _BROAD)]
    used = _uses(covariates, grown)
    if 0 < len(used) < len(tame) or len(set(used.values())) > 1:
        kernels.append(reading({i: count / len(grown) for i, count in used.items()}, _RELEVANT))
    if sum(covariates.curved) <= _FEW_INPUTS:
        kernels.append(reading(dict.fromkeys(tame, 1.0), _NARROW))
    keys = {group.key for group in kept}
    if loose := [levels for levels in covariates.factors if Levels(levels[0]) not in keys]:
        largest = max(loose, key=len)
        kernels.append(reading(dict.fromkeys(largest, 1.0), _NARROW))
    return kernels


def pair_kernels(
    covariates: Covariates, grown: Sequence[Sequence[Group]], rows: Tensor, u: Tensor, r: Tensor
) -> list[Kernel]:
    """A sharp kernel of the two inputs in whose cells u agrees most with itself and with r, if any.

    u and r are (m,), at the given rows.
    """
    order = [*(i for i, _ in _uses(covariates, grown).most_common()), *covariates.tame]
    among = [i for i in dict.fromkeys(order) if covariates.curved[i]][:_PAIR_INPUTS]
    if len(among) < 2:
        return []
    pairs = torch.tensor(list(combinations(range(len(among)), 2)), device=u.device)
    ranks = _ranks(covariates.inputs[:, rows][among])
    columns = torch.stack([u, r, u * u, r * r, u * r, u**4, (u * r) ** 2])
    cost = _PAIR_COST + math.log(len(pairs) * len(_PAIR_GRIDS))
    found, most = [], 2 * cost
    for size, sharpness in _PAIR_GRIDS.items():
        bins = (ranks * size).long()
        cells = (bins[pairs[:, 0]] * size + bins[pairs[:, 1]]).expand(len(columns), -1, -1)
        sums = u.new_zeros(len(columns), len(pairs), size * size)
        su, sr, uu, rr, ur, u4, ur2 = sums.scatter_add_(2, cells, columns[:, None].expand_as(cells))
        own = (su * su - uu).sum(1) / (2 * (uu * uu - u4).sum(1)).sqrt()
        cross = (su * sr - ur).sum(1) / (uu * rr - ur2).sum(1).sqrt()
        evidence, at = (own.relu().square() + cross.square()).nan_to_num(0.0, 0.0).max(0)
        if evidence > most:
            chosen = tuple(among[k] for k in pairs[at].tolist())
            found, most = [Kernel(chosen, None, sharpness, cost)], float(evidence)
    return found


def _uses(covariates: Covariates, grown: Sequence[Sequence[Group]]) -> Counter[int]:
    """In how many folds each input is singled out. A heavy tail counts for its normal scores."""
    return Counter(
        i
        for groups in grown
        for i in sorted({i + covariates.heavy[i] for group in groups for i in group.inputs})
    )


def _ranks(values: Tensor) -> Tensor:
    """Mid-ranks of each row of (d, m), in (0, 1)."""
    values = values.contiguous()
    ordered = values.sort().values
    below, up_to = (torch.searchsorted(ordered, values, right=side) for side in (False, True))
    return (below + up_to).to(values) / (2 * values.shape[1])
