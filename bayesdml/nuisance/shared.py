"""Confounding that θ's network and the treatment's both miss: test for it, and take it out.

ψ's bias is the mean product of θ's error e(x) and the treatment model's δ(x). Give the pair a
joint Gaussian-process prior with Cov(e(x), δ(x′)) = B·K(x, x′). The out-of-fold score u and the
treatment's residual r then have Cov(uᵢ, rⱼ) = B·Kᵢⱼ for i ≠ j, whatever the effect of T is, and
the bias is B·mean(Kᵢᵢ). So with K° the kernel less its diagonal, the prediction

    ê = c·K°u,    c = tr K / ‖K°‖²,

has the same mean product with δ as e has, though it need not be near e in any row. Expanding ψ
around θ̂ − ê removes the bias, for every target, and ψ's variance then holds the noise of ê. It is
a second-order influence function (Robins, Li, Tchetgen and van der Vaart 2008) with a kernel in
place of a basis. Any S in place of K° serves, with c = tr K / tr(S°K).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.network import Group
from bayesdml.network.factorise import cholesky
from bayesdml.nuisance.curvature import Curvature
from bayesdml.nuisance.kept import Covariates
from bayesdml.nuisance.kernels import Kernel, candidate_kernels, fitted_basis, pair_kernels

# Kernels join rows only within random blocks, which keeps time and memory linear in n.
_BLOCK_ROWS, _TESTED_BLOCKS = 2_500, 2
# The sum of two squared z-statistics, less the search's cost, past which a kernel is used. Noise
# gets there in a tenth of its tries.
_EVIDENCE = 4.0
# Past this it is not luck, and is worth a factorisation and a pass over every block.
_STRONG_EVIDENCE = 12.0
# Short of it, a kernel is used because its shift is large, and ψ's variance would understate what
# luck then does. So it may move the estimate by only this many standard errors.
_WEAK_SHIFT = 0.4
# The noise's variance over the missed part's, in the smoother. It trades bias against variance.
_NOISE_RATIO = 2.0
# The bias's prior variance, in squared standard errors: some that no test sees, and more for each
# share of u's variance that the kernel explains.
_UNSEEN_BIAS, _BIAS_PER_SHARE = 0.25, 4.0
# If neighbours predict more of r than this, T has too little variation of its own left to use.
_MOST_PREDICTED = 0.5


@dataclass(frozen=True)
class SharedError:
    """The predicted `error` ê of φ and the `score_shift` ℓ_φφ·ê that it explains, both (n, P).

    `statistic` is the z-statistic for a shared miss, before the correction. `marginal.py` adds to
    the shift.
    """

    statistic: float
    error: Tensor
    score_shift: Tensor


@dataclass(frozen=True)
class _Residuals:
    """For I intercepts and K slopes, u (n, I) and r (n, I, K), whitened by `whitener` (n, I, I)."""

    u: Tensor
    r: Tensor
    whitener: Tensor
    weights: Tensor
    cluster: Tensor | None

    def explained(self, instrument: Tensor) -> Tensor:
        """The slopes' mean error (K,), with instruments (n, I, K) for r."""
        weighted = (instrument * self.weights[:, None, None]).flatten(0, 1)
        slopes = torch.linalg.pinv(weighted.T @ self.r.flatten(0, 1), rtol=1e-8)
        return slopes @ (weighted.T @ self.u.flatten())


@dataclass(frozen=True)
class _Trial:
    """One kernel on some blocks: c·K°[u, r] (n, I, 1 + K), and sums for its tests.

    `products`, `noises` and `bases` are (I, 1 + K): of uᵀc·K°[u, r], of its variance, and of the
    variance of Σᵢ uᵢ·[u, r]ᵢ.
    """

    kernel: Kernel
    predicted: Tensor
    products: Tensor
    noises: Tensor
    bases: Tensor

    @property
    def z(self) -> Tensor:
        return (self.products / self.noises.sqrt()).nan_to_num(0.0, 0.0, 0.0)

    @property
    def cross(self) -> float:
        return float(self.z[:, 1:].abs().max())

    @property
    def evidence(self) -> float:
        own, tests = float(self.z[:, 0].max().relu()), self.z[:, 1:].numel()
        return self.cross**2 + own**2 - 2 * (self.kernel.cost + math.log(tests))

    def weight(self, total: Tensor) -> float:
        """The bias's posterior mean over its unbiased estimate. `total` is Σ u² on these rows."""
        noise = float((self.noises / self.bases)[:, 1:].nan_to_num(0.0, 0.0).max())
        share = float((self.products[:, 0] - self.noises[:, 0].sqrt()).relu().sum() / total)
        seen = max(self.cross**2 - _EVIDENCE - 2 * self.kernel.cost, 0)
        prior = _UNSEEN_BIAS + _BIAS_PER_SHARE * share + noise * seen
        weight, shift = prior / (prior + noise), self.cross * math.sqrt(noise)
        if self.evidence <= _STRONG_EVIDENCE and weight * shift > _WEAK_SHIFT:
            return _WEAK_SHIFT / shift
        return weight


def shared_error(
    problem: Problem,
    score: Tensor,
    hessian: Tensor,
    curvature: Curvature,
    grown: Sequence[Sequence[Group]],
    cluster: Tensor | None,
    rng: np.random.Generator,
) -> SharedError | None:
    """The correction, or None where no kernel finds anything.

    Args:
        score: Out-of-fold scores, (n, P).
        hessian: The varying parameters' rows of each observed Hessian, (n, V, P).
        grown: Each fold's hidden groups.
        cluster: Rows that share a code are not used to predict each other.
    """
    wiring, (intercepts, slopes) = problem.wiring, intercepts_and_slopes(problem)
    if not slopes or not intercepts:
        return None
    found = _residuals(problem, score, hessian, curvature, intercepts, slopes, cluster)
    covariates = Covariates(problem.inputs, wiring.curved, wiring.heavy)
    live = rng.permutation(np.flatnonzero(problem.weights.cpu().numpy() > 0))
    blocks = torch.tensor(live, device=problem.device).tensor_split(-(-len(live) // _BLOCK_ROWS))
    tested = torch.cat(blocks[:_TESTED_BLOCKS])
    kept = covariates.kept(grown[0], len(live))

    # The slopes' own error puts a multiple of r into u, which is not confounding.
    u = found.u - found.r @ found.explained(found.r)
    values = torch.cat([u[..., None], found.r], -1)
    kernels = candidate_kernels(covariates, grown, kept)
    kernels += pair_kernels(covariates, grown, tested, u[tested, 0], found.r[tested, 0, 0])
    trials = _try(kernels, blocks[:_TESTED_BLOCKS], problem.inputs, kept, found, values)
    strongest = max(trials, key=lambda trial: trial.evidence)
    if strongest.evidence > _STRONG_EVIDENCE:
        tested = torch.cat(blocks)
        trials = _try([strongest.kernel], blocks, problem.inputs, kept, found, values, smooth=True)
    elif strongest.evidence > _EVIDENCE and len(blocks) <= _TESTED_BLOCKS:
        trials = [trial for trial in trials if trial.evidence > _EVIDENCE]
    else:
        return None

    total = found.weights[tested] @ u[tested].square().sum(1)
    odds = u.new_tensor([trial.evidence / 2 for trial in trials]).softmax(0).tolist()
    parts = [t.predicted * (odd * t.weight(total)) for t, odd in zip(trials, odds, strict=True)]
    error = torch.zeros_like(score)
    error[:, intercepts] = _intercept_error(found, torch.stack(parts).sum(0))
    score_shift = (error[:, None, wiring.varying] @ hessian)[:, 0]
    return SharedError(max(trial.cross for trial in trials), error, score_shift)


def intercepts_and_slopes(problem: Problem) -> tuple[list[int], list[int]]:
    """The varying terms that a confounder can move, and the free terms that it then biases."""
    likelihood, wiring = problem.likelihood, problem.wiring
    terms = (p for p in wiring.varying if p < len(likelihood.terms))
    slopes = [p for p in likelihood.slopes if p not in wiring.fixed]
    return [p for p in terms if p not in likelihood.slopes], slopes


def _residuals(
    problem: Problem,
    score: Tensor,
    hessian: Tensor,
    curvature: Curvature,
    intercepts: list[int],
    slopes: list[int],
    cluster: Tensor | None,
) -> _Residuals:
    """r is the Hessian between intercepts and slopes, less its regression on that of intercepts.

    For one index that is T less its fitted mean, times the row's information.
    """
    wiring = problem.wiring
    at = [wiring.varying.index(p) for p in intercepts]
    used = torch.cholesky_inverse(cholesky(curvature.inverse))[:, at]
    expected = used.new_zeros(problem.n, len(at), score.shape[1])
    expected[..., wiring.varying], expected[..., wiring.constant] = used, used @ curvature.coupling
    own, observed = expected[..., intercepts], hessian[:, at]
    means = torch.cholesky_solve(expected[..., slopes], cholesky(own))
    r = observed[..., slopes] - observed[..., intercepts] @ means
    # Rows with next to no information would otherwise be given huge errors.
    root = cholesky(own + 0.03 * own.diagonal(0, 1, 2).median(0).values.diag())
    whitener = torch.linalg.solve_triangular(root, torch.eye(len(at)).to(root), upper=False)
    u, r = (whitener @ score[:, intercepts, None])[..., 0], whitener @ r
    r = r / r.square().mean((0, 1)).sqrt().clamp(min=1e-150)
    return _Residuals(u, r, whitener, problem.weights, cluster)


def _try(
    kernels: Sequence[Kernel],
    blocks: Sequence[Tensor],
    inputs: Tensor,
    kept: Sequence[Group],
    found: _Residuals,
    values: Tensor,
    smooth: bool = False,
) -> list[_Trial]:
    """Each kernel's predictions of `values` [u, r], (n, I, 1 + K), on the rows of the blocks."""
    size = values[..., 0].square().mean().sqrt().clamp(min=1e-150)
    sums = values.new_zeros(len(kernels), 3, *values.shape[1:])
    predictions = values.new_zeros(len(kernels), *values.shape)
    for rows in blocks:
        here, weights = inputs[:, rows], found.weights[rows].float()
        basis = fitted_basis(here, kept)
        cluster = (
            None if found.cluster is None else found.cluster[rows].unique(return_inverse=True)[1]
        )
        # Single precision needs values near 1, and u has the outcome's units under a loss.
        units = torch.ones_like(values[0, 0]).index_fill_(0, rows.new_zeros(1), size)
        own = (values[rows] / units).float()
        # Projection takes a share k/m of a rough error from these rows, while fitting k weights
        # adds a share k/n to that of a held-out row.
        lost = (1 + basis.shape[1] / len(values)) / (1 - basis.shape[1] / len(rows))
        for k, kernel in enumerate(kernels):
            predicted, block_sums = _predict(
                kernel.matrix(here, basis), own, weights, cluster, smooth
            )
            predictions[k, rows] = predicted * units * lost
            sums[k] += block_sums * (size * units) ** units.new_tensor([1, 2, 2])[:, None, None]
    return [_Trial(kernel, predictions[k], *sums[k]) for k, kernel in enumerate(kernels)]


def _predict(
    kernel: Tensor, values: Tensor, weights: Tensor, cluster: Tensor | None, smooth: bool = False
) -> tuple[Tensor, Tensor]:
    """c·K°[u, r] on one block, and the three sums of a _Trial. `kernel` is overwritten."""
    trace, prior = weights @ kernel.diagonal(), kernel
    if smooth:
        kernel = _smoother(prior)
    kernel.fill_diagonal_(0.0)
    if cluster is not None:
        kernel.masked_fill_(cluster[:, None] == cluster, 0.0)
    weighted = values * weights[:, None, None]
    u = weighted[..., :1]
    predicted = _times(kernel, weighted)
    # In place where the kernel itself has no further use.
    squared = kernel.square_() if cluster is None and not smooth else kernel.square()
    norm = weights @ (kernel * prior if smooth else squared) @ weights
    if cluster is None:
        squares = _times(squared, weighted.square())
        noise, base = (u.square() * squares).sum(0), (u * values).square().sum(0)
    else:
        pairs = zip(u.expand_as(values).flatten(1).T, weighted.flatten(1).T, strict=True)
        cells = (_totals(_totals(a[:, None] * kernel * b, cluster).T, cluster) for a, b in pairs)
        noise = torch.stack([each.square().sum() for each in cells]).view_as(values[0])
        base = _totals(u * values, cluster).square().sum(0)
    # Each pair of rows appears twice in uᵀK°u.
    noise[:, 0] *= 2
    # Where the grown units span the kernel, what is left of it is rounding error.
    inflation = float(trace / norm) if trace > 1e-3 * weights.sum() and norm > 0 else 0.0
    predicted *= inflation
    return predicted, torch.stack([(u * predicted).sum(0), noise * inflation**2, base])


def _times(symmetric: Tensor, values: Tensor) -> Tensor:
    """The product along the values' first axis. A few rows multiply faster than a few columns."""
    return (values.flatten(1).T.contiguous() @ symmetric).T.reshape(values.shape)


def _smoother(kernel: Tensor) -> Tensor:
    """K(K + λ)⁻¹ off its diagonal, which is all that is used of it.

    K itself leans on its few smoothest directions, and those are the ones that some fold's
    networks have fitted. This weighs all directions that stand out of the noise alike.
    """
    ridge = _NOISE_RATIO * float(kernel.diagonal().mean().clamp(min=1e-3))
    noisy = kernel.clone()
    noisy.diagonal().add_(ridge)
    return torch.cholesky_inverse(cholesky(noisy)).mul_(-ridge)


def _totals(values: Tensor, cluster: Tensor) -> Tensor:
    sums = values.new_zeros(int(cluster.max()) + 1, *values.shape[1:])
    return sums.index_add_(0, cluster, values)


def _intercept_error(found: _Residuals, predicted: Tensor) -> Tensor:
    """ê (n, I) from the predictions of [u, r], once the slopes' error is taken out of u anew.

    Least squares found that error under the confounding. The part of r that neighbours do not
    predict is an instrument that is free of it.
    """
    weighted = found.r * found.weights[:, None, None]
    share = (weighted * predicted[..., 1:]).sum((0, 1)) / (weighted * found.r).sum((0, 1))
    predicted = predicted / (share.nan_to_num(0.0).max() / _MOST_PREDICTED).clamp(min=1)
    change = found.explained(found.r - predicted[..., 1:]) - found.explained(found.r)
    error = predicted[..., 0] - predicted[..., 1:] @ change
    return (error[:, None] @ found.whitener)[:, 0]
