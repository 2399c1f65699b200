"""Stochastic variational inference on the whitened model, with any Pyro guide."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro.infer import Trace_ELBO
from pyro.infer.autoguide import AutoGuide, AutoLaplaceApproximation, AutoNormal, init_to_value
from torch import Tensor
from torch.distributions import TransformedDistribution

from bayesdml._util.runtime import isolated
from bayesdml.inference.whitening import Whitened

# An autoguide class, or a function from the model to a guide.
Guide = Callable[[Callable[[], None]], Callable[[], Any]]

MAX_STEPS = 1000
_PARTICLES, _PROBES = 8, 16
# Root-mean-square movement of the guide's draws over a window, in posterior standard deviations,
# that counts as rest. A single coordinate may move by the second figure.
_AT_REST, _MOST_MOVEMENT = 0.12, 0.5
# Three posterior standard deviations: a larger gradient comes from one wild particle.
_LARGEST_GRADIENT = 3.0
# Windows in a row that meet a density that is not finite, after which more steps will not help.
_MAX_SPOILT = 3


@dataclass(frozen=True)
class _Schedule:
    """Gradient steps of size rate/(k + delay), with a check for rest after every `window`."""

    rate: float
    delay: int
    window: int


# In whitened coordinates 1/k is the natural gradient's own step for a normal guide: the iterate is
# a running mean of noisy optima. Other guides may start far off, or be less well conditioned.
_NATURAL, _CAUTIOUS = _Schedule(1.2, 3, 12), _Schedule(6.0, 60, 50)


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
    with pyro.get_param_store().scope(), pyro.poutine.block(), pyro.validation_enabled(False):
        guide = _build(make_guide or AutoNormal, model)
        elbo, converged = _optimise(model, guide, _CAUTIOUS if make_guide else _NATURAL, advance)
        if isinstance(guide, AutoLaplaceApproximation):
            guide = guide.laplace_approximation()
        u = _sample(guide, draws)
        if isinstance(guide, AutoNormal):
            u = u - u.mean(0) + guide.median()["u"]
    return Approximation(u, u.new_tensor(elbo), converged)


def _build(make_guide: Guide, model: Whitened) -> Any:
    """A guide class starts at N(0, I), as far as its constructor allows."""
    start = {"init_loc_fn": init_to_value(values={"u": model.origin}), "init_scale": 1.0}
    accepted = inspect.signature(make_guide).parameters if inspect.isclass(make_guide) else ()
    guide = make_guide(model, **{name: start[name] for name in start if name in accepted})
    if not callable(guide) or "u" not in pyro.poutine.trace(guide).get_trace():
        raise ValueError(
            "guide= must return a guide that samples the model's one latent site, 'u', of shape "
            f"{tuple(model.origin.shape)}, as Pyro's autoguides do; got {guide!r}."
        )
    # A flow builds its layers in torch's default precision.
    return guide.to(model.origin) if isinstance(guide, torch.nn.Module) else guide


def _optimise(
    model: Whitened, guide: Any, schedule: _Schedule, advance: Callable[[], object]
) -> tuple[list[float], bool]:
    objective = Trace_ELBO(_PARTICLES, max_plate_nesting=1, vectorize_particles=True)
    sites = pyro.poutine.trace(guide, param_only=True).get_trace().nodes.values()
    parameters = [site["value"].unconstrained() for site in sites]  # type: ignore[union-attr]
    elbo: list[float] = []
    before, spoilt = None, 0
    while len(elbo) < MAX_STEPS and spoilt < _MAX_SPOILT:
        finite = True
        for _ in range(schedule.window):
            loss = objective.differentiable_loss(model, lambda: _without_score_term(guide))
            elbo.append(-float(loss.detach()))
            finite &= _descend(loss, parameters, schedule.rate / (len(elbo) + schedule.delay))
            advance()
        spoilt = 0 if finite else spoilt + 1
        # The same noise each time, so that the draws move only if the guide does.
        with isolated():
            now = _sample(guide, _PROBES)
        if before is not None and finite:
            # Steps shrink as 1/k, so a steady drift has to be judged against the same scale.
            movement = (now - before).square().mean(0) * len(elbo) / schedule.window / 2
            if movement.mean() < _AT_REST**2 and movement.max() < _MOST_MOVEMENT**2:
                return elbo, True
        before = now
    return elbo, False


def _descend(loss: Tensor, parameters: list[Tensor], step: float) -> bool:
    """Take a gradient step, unless the loss or its gradient is not finite."""
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True) if parameters else ()
    if not all(each.isfinite().all() for each in (loss, *gradients)):
        return False
    with torch.no_grad():
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.sub_(gradient.clamp(-_LARGEST_GRADIENT, _LARGEST_GRADIENT), alpha=step)
    return True


def _without_score_term(guide: Any) -> None:
    """Run the guide, and cancel the part of the ELBO's gradient whose mean is zero.

    What is left has no noise where the guide is exact (Roeder, Wu and Duvenaud 2017), so the
    steps cannot spoil a good start. A flow is left alone, since this would invert it.
    """
    for name, site in pyro.poutine.trace(guide).get_trace().iter_stochastic_nodes():
        law: Any = site["fn"]
        plain = not isinstance(law, TransformedDistribution | pyro.distributions.Delta)
        if plain and getattr(law, "has_rsample", False):
            score = law.log_prob(site["value"].detach())  # type: ignore[union-attr]
            pyro.factor(f"{name} score", score.detach() - score, has_rsample=True)


@torch.no_grad()
def _sample(guide: Any, count: int) -> Tensor:
    with pyro.plate("draws", count, dim=-1):
        u: Any = pyro.poutine.trace(guide).get_trace().nodes["u"]["value"]
    return u.detach().expand(count, -1).clone()
