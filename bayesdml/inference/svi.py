"""Stochastic variational inference on the whitened model, with any Pyro guide."""

import inspect
import math
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyro
import torch
from pyro.infer import Trace_ELBO
from pyro.infer.autoguide import AutoGuide, AutoLaplaceApproximation, AutoNormal, init_to_value
from torch import Tensor

from bayesdml.families.handlers import numbers_like
from bayesdml.inference.optimisers import Annealed, RunningMean
from bayesdml.inference.whitening import Whitened

# An autoguide class, or a function from the model to a guide.
Guide = Callable[[Callable[[], None]], Callable[[], Any]]

MAX_STEPS = 1000
# Three posterior standard deviations: a larger gradient comes from one wild particle.
_LARGEST_GRADIENT = 3.0
# Windows in a row that meet a density that is not finite, after which more steps will not help.
_MAX_SPOILT = 3


@dataclass(frozen=True)
class Approximation:
    """Draws of u (draws, F), the ELBO at each step, and whether the guide came to rest."""

    draws: Tensor
    elbo: Tensor
    converged: bool


def check_guide(guide: object, method: str) -> None:
    """Refuse a `guide=` that cannot be used, before any training."""
    if guide is None:
        return
    if not callable(guide) or isinstance(guide, AutoGuide):
        raise TypeError(
            "guide= takes a Pyro autoguide class, such as AutoMultivariateNormal, or a function "
            f"from a model to a guide; got {guide!r}."
        )
    if method != "svi":
        raise ValueError(f"guide= goes with method='svi'; got method={method!r}.")


def run_svi(
    model: Whitened, draws: int, advance: Callable[[], object], make_guide: Guide | None = None
) -> Approximation:
    """Fit the guide, which is AutoNormal started at the Laplace approximation by default."""
    with (
        pyro.get_param_store().scope(),
        pyro.poutine.block(),
        pyro.validation_enabled(False),
        numbers_like(model.origin) if make_guide else nullcontext(),
        warnings.catch_warnings(),
    ):
        # The first is reported as a failure to converge, and the second is about our own start.
        warnings.filterwarnings("ignore", "Encountered (NaN|[+-]inf)")
        warnings.filterwarnings("ignore", "The `init_loc_fn` argument")
        guide = _build(make_guide or AutoNormal, model)
        sites = pyro.poutine.trace(guide, param_only=True).get_trace().nodes.values()
        parameters = list({site["value"].unconstrained(): None for site in sites})  # type: ignore[union-attr]
        if make_guide:
            elbo, converged = _optimise(model, guide, Annealed(parameters), advance)
        else:
            steady = partial(_without_score_term, guide)
            elbo, converged = _optimise(model, steady, RunningMean(parameters), advance)
        if isinstance(guide, AutoLaplaceApproximation):
            guide = guide.laplace_approximation()
        u = _sample(guide, draws)
        if isinstance(guide, AutoNormal):
            u = u - u.mean(0) + guide.median()["u"]
    return Approximation(u, u.new_tensor(elbo), converged)


def _build(make_guide: Guide, model: Whitened) -> Any:
    """A guide class starts at N(0, I), as far as its constructor allows."""
    start = {"init_loc_fn": init_to_value(values={"u": model.origin.clone()}), "init_scale": 1.0}
    accepted = inspect.signature(make_guide).parameters if inspect.isclass(make_guide) else ()
    guide = make_guide(model, **{name: start[name] for name in start if name in accepted})
    if not callable(guide) or "u" not in pyro.poutine.trace(guide).get_trace():
        raise ValueError(
            "guide= must return a guide that samples the model's one latent site, 'u', of shape "
            f"{tuple(model.origin.shape)}, as Pyro's autoguides do; got {guide!r}."
        )
    return guide


def _optimise(
    model: Whitened, guide: Any, optimiser: RunningMean | Annealed, advance: Callable[[], object]
) -> tuple[list[float], bool]:
    objective = Trace_ELBO(optimiser.particles, max_plate_nesting=1, vectorize_particles=True)
    elbo: list[float] = []
    spoilt = 0
    while len(elbo) < MAX_STEPS and spoilt < _MAX_SPOILT:
        for _ in range(optimiser.window):
            loss = objective.differentiable_loss(model, guide)
            gradients = torch.autograd.grad(loss, optimiser.parameters, materialize_grads=True)
            finite = all(each.isfinite().all() for each in (loss, *gradients))
            if finite:
                optimiser.step([g.clamp(-_LARGEST_GRADIENT, _LARGEST_GRADIENT) for g in gradients])
            elbo.append(-float(loss.detach()) if finite else math.nan)
            advance()
        level = sum(elbo[-optimiser.window :]) / optimiser.window
        spoilt = spoilt + 1 if math.isnan(level) else 0
        if not spoilt and optimiser.at_rest(level):
            return elbo, True
    return elbo, False


def _without_score_term(guide: Any) -> None:
    """Run the guide, and cancel the part of the ELBO's gradient whose mean is zero.

    What is left has no noise where the guide is exact (Roeder, Wu and Duvenaud 2017), so the
    steps cannot spoil a good start.
    """
    site: Any = pyro.poutine.trace(guide).get_trace().nodes["u_unconstrained"]
    score = site["fn"].log_prob(site["value"].detach())
    pyro.factor("score", score.detach() - score, has_rsample=True)


@torch.no_grad()
def _sample(guide: Any, count: int) -> Tensor:
    # The model's rows take the last axis, and some guides run the model.
    with pyro.plate("draws", count, dim=-2):
        u: Any = pyro.poutine.trace(guide).get_trace().nodes["u"]["value"]
    return u.detach().expand(count, 1, -1)[:, 0].clone()
