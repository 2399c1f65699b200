"""How SVI steps, and when it has come to rest: for the default guide, and for any other."""

import math

import torch
from torch import Tensor


class RunningMean:
    """Steps of size 1/k, the natural gradient's own for a normal guide on the whitened posterior.

    The iterate is then a running mean of noisy optima, and settles without a tuned learning rate.
    """

    particles, window = 8, 10
    # Movement over a window that counts as rest, in posterior standard deviations: the root mean
    # square over the parameters, and the largest.
    _AT_REST, _MOST_MOVEMENT = 0.12, 0.5

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters, self.count = parameters, 0
        self.before = torch.cat(parameters).detach()

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        self.count += 1
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.sub_(gradient, alpha=1.2 / (self.count + 3))

    def at_rest(self, elbo: float) -> bool:
        before, self.before = self.before, torch.cat(self.parameters).detach()
        # Steps shrink as 1/k, so a steady drift has to be judged against the same scale.
        squares = (self.before - before).square() * max(self.count / self.window / 2, 1)
        return bool(squares.mean() < self._AT_REST**2 and squares.max() < self._MOST_MOVEMENT**2)


class Annealed:
    """Adam, whose rate is cut whenever the ELBO stops rising. It assumes nothing of the guide."""

    particles, window = 16, 25
    # A customary first rate. After three cuts the steps' own noise is small.
    _RATE, _CUT, _CUTS = 0.03, 0.3, 3
    # A tenth of a nat is what an error of half a standard deviation in one coordinate costs.
    _GAIN = 0.1

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters, self.best, self.cuts = parameters, -math.inf, 0
        # So large an ε keeps the steps small where a whitened gradient is only noise.
        self.adam = torch.optim.Adam(parameters, self._RATE, betas=(0.9, 0.99), eps=0.3)

    def step(self, gradients: list[Tensor]) -> None:
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        self.adam.step()

    def at_rest(self, elbo: float) -> bool:
        if elbo < self.best + self._GAIN:
            self.cuts += 1
            self.adam.param_groups[0]["lr"] *= self._CUT
        self.best = elbo
        return self.cuts > self._CUTS
