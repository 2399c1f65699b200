"""Pyro's SVI with an AutoNormal guide on the whitened posterior."""

from collections.abc import Callable

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_value
from pyro.optim import PyroOptim
from torch import Tensor

from bayesdml.inference.whitening import Whitened

MAX_STEPS = 1000
_WINDOW = 15
_PARTICLES = 8
# Root-mean-square movement over a window, in posterior standard deviations, that counts as rest.
_AT_REST = 0.12


class _RobbinsMonro:
    """Gradient steps of size 1/k, the natural gradient's own when the posterior is whitened.

    The iterate is then a running mean of noisy optima, and settles without a tuned learning rate.
    """

    def __init__(self, parameters: list[Tensor]) -> None:
        (self.parameter,) = parameters
        self.count = 0

    @torch.no_grad()
    def step(self) -> None:
        assert self.parameter.grad is not None
        self.count += 1
        gradient = self.parameter.grad.nan_to_num(0.0).clamp(-3.0, 3.0)
        self.parameter.sub_(gradient, alpha=1.2 / (self.count + 3))


def run_svi(
    posterior: Whitened, draws: int, advance: Callable[[], object]
) -> tuple[Tensor, Tensor, bool]:
    """Draws of u (draws, F), the ELBO at each step, and whether the guide came to rest."""
    origin = posterior.root.new_zeros(len(posterior.root))

    def model() -> None:
        u = pyro.sample("u", dist.Normal(origin, 1.0).to_event(1).mask(False))
        pyro.factor("posterior", posterior.log_density(u))

    with pyro.get_param_store().scope(), pyro.poutine.block(), pyro.validation_enabled(False):
        start = init_to_value(values={"u": origin.clone()})
        guide = AutoNormal(model, init_loc_fn=start, init_scale=1.0)
        guide()
        elbo = Trace_ELBO(_PARTICLES, max_plate_nesting=0, vectorize_particles=True)
        svi = SVI(model, guide, PyroOptim(_RobbinsMonro, {}), elbo)  # type: ignore[arg-type]
        trace: list[float] = []
        before, converged = None, False
        while len(trace) < MAX_STEPS and not converged:
            for _ in range(_WINDOW):
                trace.append(-svi.step())
                advance()
            location, scale = guide.locs.u.detach(), guide.scales.u.detach()
            now = torch.cat([location / scale, scale.log()])
            if before is not None:
                # Steps shrink as 1/k, so a steady drift has to be judged against the same scale.
                movement = (now - before).square().mean().sqrt() * (len(trace) / _WINDOW / 2) ** 0.5
                converged = bool(movement < _AT_REST)
            before = now
    noise = torch.randn(draws, len(origin), dtype=origin.dtype).to(origin)
    return location + scale * (noise - noise.mean(0)), origin.new_tensor(trace), converged
